"""The built wheel works on its own: outside the checkout, with no extra installed."""

import re
import shlex
import subprocess
import sys

import pytest

from tests.support import ROOT, wait_for

pytestmark = pytest.mark.timeout(600)  # The first test downloads and installs every dependency.


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The `hoofprint` command of a fresh environment."""
    folder = tmp_path_factory.mktemp("wheel")
    # This builds the source distribution, and the wheel from that.
    run(sys.executable, "-m", "build", "--outdir", folder, ROOT)
    [wheel] = folder.glob("*.whl")
    run(sys.executable, "-m", "venv", "--without-pip", folder / "venv")
    run(sys.executable, "-m", "pip", "--python", folder / "venv", "install", "--no-compile", wheel)
    return folder / "venv/bin/hoofprint"


def test_a_finished_job_becomes_history_and_metrics(installed, start_hoofprint, bullmq):
    hoofprint = start_hoofprint(executable=installed)

    [finish] = bullmq.run("orders", "charge", {"email": "zoe@example.com", "dessert": "Crème"})

    [row] = wait_for(lambda: hoofprint.json("/v1/search", q="zoe@example.com creme"))
    assert (row["id"], row["name"], row["state"]) == (finish["id"], "charge", "Completed")
    assert hoofprint.metric("bullmq_jobs_finished_total", queue="orders") == 1
    assert hoofprint.stop() == 0


def test_the_console_has_its_templates_and_static_files(installed, start_hoofprint):
    hoofprint = start_hoofprint(executable=installed, _HOOFPRINT_TEMPLATE_CACHE=None)
    page = hoofprint.http.get("/console", follow_redirects=True)
    assert page.status_code == 200
    assets = re.findall(r'(?:src|href)="(/[^"]+\.(?:css|js))\b', page.text)
    assert assets
    assert {hoofprint.get(asset).status_code for asset in assets} == {200}


def advice(message):
    """The extra that a message names, and its command without the bounds of versions."""
    extra, command = re.search(r"needs the extra `(\w+)`\. Run: (.+)", message).groups()
    return extra, [re.split("[<>]", word)[0] for word in shlex.split(command)]


@pytest.mark.parametrize(
    ("command", "settings", "extra", "packages"),
    [
        ("demo", {}, "demo", ["bullmq"]),
        ("collect", {"NOTIFY_URLS": "json://127.0.0.1"}, "notify", ["apprise", "requests"]),
        ("ship", {"CLICKHOUSE_URL": "chdb:///unused"}, "chdb", ["chdb", "clickhouse-connect"]),
    ],
)
def test_a_command_says_how_to_install_its_extra(
    installed, make_hoofprint, command, settings, extra, packages
):
    result = make_hoofprint(executable=installed).call(command, **settings)
    assert result.returncode == 1
    installer = [str(installed.with_name("python")), "-m", "pip", "install"]
    assert advice(result.stderr) == (extra, installer + packages)
    assert "Traceback" not in result.stderr


def test_the_route_for_assistants_says_how_to_install_its_extra(installed, make_hoofprint):
    reply = make_hoofprint("serve", executable=installed).start().http.post("/-/mcp", json={})
    assert reply.status_code == 501
    extra, command = advice(reply.json()["error"])
    assert (extra, command[-2:]) == ("mcp", ["mcp", "pydantic"])
