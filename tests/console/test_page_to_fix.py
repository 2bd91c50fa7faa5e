"""The demo's bad deploy, followed on a phone from its notice to "resolved"."""

import json
import re
import shlex
import subprocess
import sys

from playwright.sync_api import expect

from collector.incidents.limits import SPEED_VARIABLE
from tests.incidents.receiver import Receiver
from tests.support import free_port, wait_for


def test_a_bad_deploy_is_followed_from_its_notice_to_resolved(
    page, redis_server, start_hoofprint, start_console, cleanup
):
    pager, port = cleanup.enter_context(Receiver()), free_port()
    start_hoofprint(
        "collect",
        CONSOLE_PUBLIC_URL=f"http://127.0.0.1:{port}",
        NOTIFY_ROUTES=f"failure_spike:webhooks={pager.url}",
        **{SPEED_VARIABLE: 10},
    )
    hoofprint = start_console(REDIS_URL=redis_server.url, SERVER_PORT=port)
    command = [sys.executable, "-m", "collector.cli.shop", redis_server.url]
    shop = subprocess.Popen([*command, "--history", hoofprint.db_path], env={SPEED_VARIABLE: "10"})
    cleanup.enter_context(shop)
    cleanup.callback(shop.kill)

    notice = wait_for(lambda: pager.notices)[0]
    assert "Cannot sign" in notice["message"] and "4.2.0" in notice["message"]
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(re.search(r"http://\S+", notice["message"])[0])
    page.get_by_label("Note").fill("Rolling back")
    page.get_by_role("button", name="Add a note").click()
    timeline = page.get_by_label("Timeline")
    expect(timeline).to_contain_text(re.compile("Deploy 4.2.0.*localhost.*Rolling back", re.S))

    wait_for(lambda: [each for each in pager.notices if each["type"] == "success"])
    page.reload()
    expect(timeline).to_contain_text("Back to 4.1.9")
    page.get_by_text("Run the unresolved failures again").click()
    _, *replay = shlex.split(page.locator(".replay code").inner_text())
    done = hoofprint.call(*replay, "--yes", "--json")
    replayed = [json.loads(line) for line in done.stdout.splitlines()]
    assert {job["outcome"] for job in replayed} == {"retried"}, done.stderr
    again = {"queue": "webhooks", "state": "Completed"}
    wait_for(
        lambda: (
            sum(bool(hoofprint.json("/v1/search", id=job["id"], **again)) for job in replayed[:10])
            >= 5
        )
    )

    page.get_by_role("link", name="The error").click()
    status = page.get_by_label("Status")
    expect(status).to_contain_text("Came with deploy 4.2.0")
    status.get_by_role("button", name="Resolve").click()
    expect(status).to_contain_text(re.compile(r"Resolved\s+by localhost"))
    [error] = hoofprint.json("/v1/errors", status="resolved")
    assert "Cannot sign" in error["pattern"]
