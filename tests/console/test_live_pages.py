"""The live pages, with no history at all."""

import html
import os
import re
import signal
import time

import pytest
from playwright.sync_api import expect

from collector.core.clock import HOUR
from tests.support import BullMQ, Console, RedisServer, wait_for

SECRET = "hunter22"


@pytest.fixture(scope="module")
def redis(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as redis, BullMQ(redis) as bullmq:
        bullmq.add("mail", "send", {"n": "{n}", "password": SECRET}, count=30)
        bullmq.add("mail", "later", jobId="later", delay=HOUR)
        bullmq.add("mail", "urgent", jobId="urgent", priority=7)
        bullmq.work("broken", behaviour={"fail": f"Bad token {SECRET}"})
        bullmq.run("broken", data={"token": SECRET}, jobId="bad")
        bullmq.work("done", behaviour={"result": {"apiKey": SECRET, "big": 7}})
        bullmq.run("done", jobId="good")
        bullmq.work("busy")
        bullmq.add("busy", data={"sleep_ms": HOUR}, jobId="running")
        for queue in ("private", "hidden", "jobs", "a/b é"):
            bullmq.add(queue, data={"note": "confidential"})
        bullmq.add("huge", data={"text": "x" * 5_000_000})
        bullmq.add("huge", data={"text": "x" * 3_000_000}, count=4)
        wait_for(lambda: redis.client.llen("bull:busy:active"))
        for queue, id in (("broken", "bad"), ("private", "1")):
            bullmq.job(queue, id, "log", f"<b>confidential</b> {SECRET}")
            bullmq.job(queue, id, "updateProgress", {"step": "confidential", "token": SECRET})
        bullmq.job("busy", "running", "updateProgress", 40)
        for number in range(120):
            bullmq.job("busy", "running", "log", f"line {number}")
        yield redis


@pytest.fixture(scope="module")
def live(redis, tmp_path_factory):
    settings = {"STORE_SKIP_PAYLOAD_QUEUES": "private", "QUEUE_EXCLUDE": "hidden"}
    folder = tmp_path_factory.mktemp("live")
    with Console(folder, REDIS_URL=redis.url, STORE_ENABLED=False, **settings) as live:
        yield live
        assert not live.db_path.exists()


def listed(reply):
    assert reply.status_code == 200
    return [html.unescape(text) for text in re.findall("data-row [^>]*>([^<]*)", reply.text)]


def test_the_front_page_leads_to_the_wanted_queues(live):
    assert live.get("/").headers["location"] == "/queues"
    expected = ["a/b é", "broken", "busy", "done", "huge", "jobs", "mail", "private"]
    wait_for(lambda: listed(live.get("/queues")) == expected)
    assert '"/console' not in live.get("/queues").text


def test_jobs_are_paged_in_the_order_in_which_they_will_run(live):
    pages = [listed(live.get("/queue/jobs", queue="mail", state="waiting", page=n)) for n in (1, 2)]
    assert pages == [[str(n) for n in range(1, 26)], [str(n) for n in range(26, 31)]]
    assert listed(live.get("/queue/mail")) == pages[0]
    assert listed(live.get("/queue/a%2Fb%20%C3%A9")) == listed(live.get("/queue/jobs")) == ["1"]


@pytest.mark.parametrize(
    ("queue", "id", "state"),
    [
        ("mail", "later", "delayed"),
        ("mail", "urgent", "prioritized"),
        ("busy", "running", "active"),
        ("broken", "bad", "failed"),
        ("done", "good", "completed"),
        ("mail", "3", "waiting"),
    ],
)
def test_a_job_is_shown_in_its_state_and_redacted(live, queue, id, state):
    listing = live.get("/queue/jobs", queue=queue, state=state)
    detail, page = (live.get(path, queue=queue, id=id) for path in ("/job/detail", "/job/live"))
    assert id in listed(listing)
    assert detail.json()["state"] == state
    assert f'class="badge {state}"' in page.text
    assert SECRET not in listing.text + detail.text + page.text


def test_the_json_of_a_job(live):
    failed = live.json("/job/detail", queue="broken", id="bad")
    assert failed["failedReason"] == "Bad token [redacted]"
    assert (failed["attemptsMade"], len(failed["stacktrace"])) == (1, 1)
    completed = live.json("/job/detail", queue="done", id="good")
    assert completed["returnvalue"] == {"apiKey": "[redacted]", "big": 7}
    assert live.json("/job/detail", queue="huge", id="1")["data"]["_hoofprint"] == "withheld"


def test_a_job_shows_its_newest_log_lines_and_its_progress(live, page):
    failed = live.json("/job/detail", queue="broken", id="bad")
    assert failed["logs"] == ["<b>confidential</b> [redacted]"]
    assert failed["progress"] == {"step": "confidential", "token": "[redacted]"}
    page.goto(f"{live.url}/job/live?queue=broken&id=bad")
    expect(page.get_by_role("region", name="Logs")).to_contain_text(failed["logs"][0])

    page.goto(f"{live.url}/job/live?queue=busy&id=running")
    expected = ["[earlier lines are left out]", *(f"line {n}" for n in range(20, 120))]
    expect(page.get_by_role("region", name="Logs").locator("pre")).to_have_text(expected)
    expect(page.get_by_role("region", name="Progress")).to_contain_text("40%")


def test_the_addresses_of_bull_der_dash(live):
    pages = [listed(live.get("/queue/jobs", queue="mail", state="all", page=n)) for n in (1, 2)]
    assert pages[0] + pages[1] == [*map(str, range(1, 31)), "urgent", "later"]
    assert listed(live.get("/queue/summary", queue="done")) == ["good"]
    assert "not narrowed" in live.get("/queue/jobs", queue="mail", state="all", q="x").text
    assert live.get("/search", q="a b").headers["location"] == "/console?q=a+b"


def test_names_and_ids_may_be_typed_loosely(live, page):
    wait_for(lambda: listed(live.get("/queues", contains=" B E ")) == ["a/b é"])
    assert "No waiting-children jobs" in live.get("/queue/mail", state="Waiting children").text
    page.goto(f"{live.url}/queue/mail")
    page.get_by_label("Open a job by its id").fill("30 ")
    page.keyboard.press("Enter")
    expect(page.get_by_role("region", name="Payload")).to_contain_text('n: "29"')


def test_queues_keep_their_recorded_names_when_prefixes_are_reordered(
    start_hoofprint, start_console, start_bullmq, redis_server, bullmq
):
    bullmq.add("private", data={"note": "confidential"})
    start_bullmq(redis_server, prefix="shop").add("mail")
    collector = start_hoofprint("collect", QUEUE_PREFIX="bull,shop")
    wait_for(lambda: collector.rows("select 1 from streams where anchored"))

    live = start_console(
        REDIS_URL=redis_server.url, QUEUE_PREFIX="shop,bull", STORE_SKIP_PAYLOAD_QUEUES="private"
    )

    wait_for(lambda: listed(live.get("/queues")) == ["private", "shop:mail"])
    assert live.json("/job/detail", queue="private", id="1")["payload"] == "skipped"
    assert "confidential" not in live.get("/job/detail", queue="bull:private", id="1").text


def test_a_waiting_parent_leads_to_its_finished_children(
    start_hoofprint, start_console, redis_server, bullmq, page
):
    start_hoofprint("collect")
    hoofprint = start_console(REDIS_URL=redis_server.url)
    children = [{"name": queue, "queueName": queue} for queue in ("quick", "stuck")]
    id = bullmq.add_flow({"name": "top", "queueName": "tops", "children": children})
    bullmq.run("quick", "unrelated")
    wait_for(lambda: hoofprint.count() == 2)
    page.goto(f"{hoofprint.url}/job/live?queue=tops&id={id}")
    page.get_by_role("link", name="Its finished children").click()
    expect(page.locator("tbody td:nth-child(4)")).to_have_text(["quick"])


def test_a_page_of_large_jobs_stops_reading(live):
    reply = live.get("/queue/huge")
    assert listed(reply) == ["1", "2", "3", "4", "5"]
    assert reply.text.count("not read") == 1


def test_skipped_payloads_and_excluded_queues_stay_unseen(live):
    for queue, status in (("private", 200), ("hidden", 404)):
        for path in ("/queue/jobs", "/job/live", "/job/detail"):
            reply = live.get(path, queue=queue, id="1")
            assert reply.status_code == status
            assert "confidential" not in reply.text


@pytest.mark.parametrize(
    ("url", "status"),
    [
        ("/queue/nowhere", 404),
        ("/queue/mail?state=lost", 400),
        ("/job/detail?queue=mail", 400),
        ("/job/detail?queue=mail&id=meta", 404),
        ("/job/live?queue=mail&id=wait", 404),
    ],
)
def test_what_is_not_there_is_refused(live, url, status):
    assert live.get(url).status_code == status


def test_reloading_shares_reads_and_writes_nothing(start_console, redis_server, bullmq):
    # A Redis without workers, whose scripts would send HMGET and write too.
    bullmq.add("mail", "send", count=9)
    live = start_console(REDIS_URL=redis_server.url, STORE_ENABLED=False)
    redis_server.client.config_resetstat()
    changes = redis_server.client.info()["rdb_changes_since_last_save"]
    started = time.monotonic()
    for _ in range(40):
        assert live.get("/job/detail", queue="mail", id="9").is_success
    most = 1 + (time.monotonic() - started) / 2  # One read every two seconds.
    assert redis_server.client.info("commandstats")["cmdstat_hmget"]["calls"] <= most
    assert redis_server.client.info()["rdb_changes_since_last_save"] == changes


def test_a_list_of_queues_that_is_still_growing_says_so_and_fills_in(
    start_console, redis_server, bullmq, page
):
    bullmq.add("mail")
    live = start_console(REDIS_URL=redis_server.url, STORE_ENABLED=False)
    held = []
    page.route("**/*_wait=1", lambda route: held.append(route))
    os.kill(redis_server.pid, signal.SIGSTOP)
    try:
        with page.expect_request("**/*_wait=1"):
            page.goto(f"{live.url}/queues")
    finally:
        os.kill(redis_server.pid, signal.SIGCONT)
    expect(page.get_by_text("Still searching Redis")).to_be_visible()
    wait_for(lambda: listed(live.get("/queues")) == ["mail"])
    held[0].continue_()
    expect(page.locator("a[data-row]")).to_have_text(["mail"])
    expect(page.get_by_text("Still searching Redis")).to_have_count(0)


def test_redis_going_down_is_said_plainly_and_survived(live, redis):
    redis.client.save()
    redis.stop()
    for path in ("/queues", "/queue/mail", "/job/live?queue=mail&id=1"):
        wait_for(lambda path=path: "Redis cannot be read" in live.get(path).text)
    reply = live.get("/job/detail", queue="mail", id="2")
    assert (reply.status_code, redis.address in reply.json()["error"]) == (503, True)
    redis.start()
    wait_for(lambda: live.get("/queues").is_success)
