"""Jobs that have not finished, or never will, on real BullMQ. One collector serves most tests."""

import json
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from collector.core.clock import HOUR
from tests.support import BullMQ, Hoofprint, RedisServer, wait_for
from tests.support.acl import denials, least_privilege
from tests.support.bulk import keep_events
from tests.support.checks import suspended, wait_until_read

VERSIONS = ("4", "5", "6")
REFUSED = "connect ECONNREFUSED 10.0.0.7:5432"


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """Everything is staged at once, so that the two seconds before a job is stored pass once."""
    directory = tmp_path_factory.mktemp("fates")
    with ExitStack() as stack:
        server = stack.enter_context(RedisServer(directory))
        bullmqs = {version: stack.enter_context(BullMQ(server, version)) for version in VERSIONS}
        for version, bullmq in bullmqs.items():
            for queue in (f"before{version}", f"drained{version}"):
                keep_events(bullmq, server.client, queue, 0)
                bullmq.add(queue, "plain", {"n": "{n}"}, count=3)
                bullmq.add(queue, "urgent", priority=1)
                bullmq.add(queue, "later", delay=HOUR)
            server.client.xtrim(f"bull:before{version}:events", 0, approximate=False)
        hoofprint = stack.enter_context(Hoofprint(directory, "collect", **least_privilege(server)))
        for version, bullmq in bullmqs.items():
            bullmq.work(f"storm{version}", f"stuck{version}", name="pod-a")
            backoff = {"type": "fixed", "delay": HOUR}
            bullmq.add(f"storm{version}", "sync", {"fail": REFUSED}, attempts=25, backoff=backoff)
            bullmq.add(f"stuck{version}", "export", {"sleep_ms": HOUR, "apiKey": "zqsecret"})
            bullmq.run(f"quick{version}", count=20)
        yield SimpleNamespace(**locals())
        assert denials(server) == []


@pytest.fixture(params=VERSIONS)
def version(request):
    return request.param


def test_a_retrying_job_is_seen_with_its_attempt(shop, version, open_jobs):
    queue, hoofprint = f"storm{version}", shop.hoofprint
    row = wait_for(lambda: open_jobs(hoofprint, queue))["1"]
    assert (row["status"], row["attempts"], row["max_attempts"]) == ("retrying", 1, 25)
    assert row["due_at"] == pytest.approx(row["status_since"] + HOUR, abs=1000)
    [attempt] = hoofprint.rows("select * from failed_attempts where queue = ?", queue)
    assert (attempt["name"], attempt["attempt"], attempt["error"]) == ("sync", 1, REFUSED)
    assert (attempt["error_group"], row["last_error"]) == (row["error_group"], REFUSED)
    assert attempt["worker"] == ("" if version == "4" else "pod-a")
    assert hoofprint.metric("bullmq_job_attempts_failed_total", queue=queue, name="sync") == 1


def test_an_error_is_first_seen_when_it_is_thrown(shop):
    sql = "select min(ended_at) as first, max(ended_at) as last, count(*) as n from attempts"
    [thrown] = wait_for(lambda: [r for r in shop.hoofprint.rows(sql) if r["n"] >= len(VERSIONS)])
    [group] = shop.hoofprint.rows("select * from error_groups where sample = ?", REFUSED)
    assert (group["first_seen"], group["last_seen"]) == (thrown["first"], thrown["last"])


def test_a_long_run_is_stored_redacted_with_its_worker(shop, version, open_jobs):
    queue = f"stuck{version}"
    row = wait_for(lambda: open_jobs(shop.hoofprint, queue))["1"]
    assert (row["status"], row["worker"]) == ("active", "" if version == "4" else "pod-a")
    assert json.loads(row["data"]) == {"sleep_ms": HOUR, "apiKey": "[redacted]"}
    wait_for(lambda: shop.hoofprint.metric("bullmq_queue_oldest_active_age_seconds", queue=queue))


def test_jobs_from_before_the_first_start_are_read_from_redis(shop, version, open_jobs, in_redis):
    queue = f"before{version}"
    wait_for(lambda: len(open_jobs(shop.hoofprint, queue)) == 5)
    rows = open_jobs(shop.hoofprint, queue)
    assert {id: row["status"] for id, row in rows.items()} == in_redis(shop.server, queue)
    assert json.loads(rows["2"]["data"]) == {"n": "1"}
    assert rows["5"]["due_at"] == pytest.approx(rows["5"]["created_at"] + HOUR, abs=1)
    sql = "select problem from unfinished_coverage where queue = ?"
    wait_for(lambda: shop.hoofprint.rows(sql, queue) == [{"problem": None}])


def test_drained_jobs_are_marked_and_keep_their_payloads(shop, open_jobs):
    for version, bullmq in shop.bullmqs.items():
        wait_for(lambda queue=f"drained{version}": len(open_jobs(shop.hoofprint, queue)) == 5)
        bullmq.queue(f"drained{version}", "drain", False)
    sql = "select name, status, payload from unfinished_jobs where queue = ? order by id"
    for queue in (f"drained{version}" for version in VERSIONS):
        wait_for(lambda queue=queue: len(open_jobs(shop.hoofprint, queue)) == 1)
        assert [tuple(row.values()) for row in shop.hoofprint.rows(sql, queue)] == [
            *[("plain", "vanished", "full")] * 3,
            ("urgent", "vanished", "full"),
            ("later", "delayed", "full"),
        ]


def test_a_flood_of_repeats_folds_into_one_row(shop):
    shop.bullmqs["5"].add("flood", "sync", count=300, deduplication={"id": "tenant-7"})
    sql = "select * from unfinished_jobs where queue = 'flood' and status = 'deduplicated'"
    wait_for(lambda: sum(row["count"] for row in shop.hoofprint.rows(sql)) >= 299)
    [row] = shop.hoofprint.rows(sql)
    assert (row["count"], row["kept_id"], row["deduplication_id"]) == (299, "1", "tenant-7")


def test_each_throw_is_blamed_on_the_worker_that_threw(shop):
    hoofprint, good, bad = shop.hoofprint, shop.bullmqs["5"], shop.bullmqs["6"]
    good.run("pods", "first")
    wait_until_read(hoofprint, shop.server.client, "pods")
    bad.work("pods", name="pod-c", behaviour={"fail": "bad disk", "sleep_ms": 50})
    while not hoofprint.rows("select 1 from attempts where queue = 'pods' and worker != ''"):
        ids = good.add("pods", data={"sleep_ms": 100}, count=30, attempts=2)
        wait_for(lambda ids=ids: hoofprint.count("queue = 'pods'") == int(ids[-1]))
    blamed = hoofprint.rows("select worker, error from attempts where queue = 'pods'")
    assert {tuple(row.values()) for row in blamed} <= {("pod-c", "bad disk"), ("", "bad disk")}


def test_a_manual_retry_leaves_last_seen_and_resolves_the_failure(shop):
    hoofprint, bullmq = shop.hoofprint, shop.bullmqs["5"]
    bullmq.run("fixed", data={"fail": "bad deploy", "fail_times": 1}, count=5)
    wait_for(lambda: hoofprint.count("queue = 'fixed'") == 5)
    seen = "select first_seen, last_seen from error_groups where sample = 'bad deploy'"
    before = hoofprint.rows(seen)
    for id in ("1", "2"):
        bullmq.job("fixed", id, "retry")
    wait_for(lambda: hoofprint.count("queue = 'fixed'") == 7)
    assert hoofprint.rows(seen) == before
    assert hoofprint.count("queue = 'fixed' and state = 'Failed' and resolved_at is null") == 3


def test_quick_jobs_never_touch_the_table(shop):
    wait_for(lambda: shop.hoofprint.count("queue like 'quick%'") == 60)
    assert shop.hoofprint.rows("select * from unfinished_totals where queue like 'quick%'") == []


@pytest.mark.parametrize("stop", ["stop", "kill"])
def test_payloads_outlive_a_restart_in_which_their_jobs_finish(
    redis_server, bullmq, start_hoofprint, open_jobs, stop
):
    hoofprint = start_hoofprint("collect")
    removed = {"removeOnComplete": True, "removeOnFail": True, "delay": HOUR}
    bullmq.add("q", "remind", {"n": "{n}"}, count=50, **removed)
    bullmq.add("q", "leaky", {"token": "zqsecret", "fail": "401"}, **removed)
    bullmq.add("q", "echo", {"token": "zqsecret", "result": "sent zqsecret"}, **removed)
    wait_until_read(hoofprint, redis_server.client, "q")
    if stop == "kill":
        wait_for(lambda: len(open_jobs(hoofprint, "q")) == 52)
    getattr(hoofprint, stop)()
    bullmq.job("q", "51", "updateData", {"fail": "401 for zqsecret"})
    bullmq.queue("q", "promoteJobs")
    bullmq.work("q")
    bullmq.finishes(52)
    hoofprint.start()
    wait_for(lambda: hoofprint.count() == 52)
    rows = hoofprint.rows("select * from job_records where name = 'remind'")
    assert {(row["id"], row["data"]) for row in rows} == {
        (str(n + 1), f'{{"n":"{n}"}}') for n in range(50)
    }
    [failure] = hoofprint.rows("select * from failures")
    assert failure["last_error"].startswith("[withheld")
    assert hoofprint.rows("select * from unfinished") == []
    written = b"".join(path.read_bytes() for path in hoofprint.directory.glob("history.db*"))
    assert b"zqsecret" not in written


def test_a_backlog_beyond_memory_and_the_stream_keeps_every_payload(
    redis_server, bullmq, start_hoofprint, open_jobs
):
    """27 MB of payloads, whose `added` events are trimmed before they are read."""
    hoofprint = start_hoofprint("collect")
    bullmq.run("q", "first")
    bullmq.stop_working()
    wait_until_read(hoofprint, redis_server.client, "q")
    with suspended(hoofprint):
        data = {"n": "{n}", "text": "lorem " * 3500}
        bullmq.add("q", "big", data, count=1300, removeOnComplete=True)
        redis_server.client.xtrim("bull:q:events", 10, approximate=False)
    wait_for(lambda: hoofprint.rows("select 1 from unfinished_totals where jobs = 1300"))
    with suspended(hoofprint):
        bullmq.work("q", concurrency=100)
        wait_for(lambda: not redis_server.client.exists("bull:q:wait", "bull:q:active"))
    wait_for(lambda: hoofprint.count() == 1301)
    sql = "select id, data ->> 'n' as n from job_records where name = 'big'"
    assert {int(row["id"]) - int(row["n"] or 0) for row in hoofprint.rows(sql)} == {2}
    assert hoofprint.count("payload = 'full'") == 1301
    assert hoofprint.rows("select * from unfinished") == []


def test_a_full_table_keeps_the_next_to_run_and_says_so(bullmq, start_hoofprint, open_jobs):
    bullmq.add("q", count=40)
    hoofprint = start_hoofprint("collect", STORE_MAX_UNFINISHED=10, WORKLOAD_METRICS_START_ID="$")
    problem = "select problem from unfinished_coverage"
    wait_for(lambda: hoofprint.rows(problem) == [{"problem": "left_out"}])
    assert list(open_jobs(hoofprint, "q")) == [str(n) for n in range(1, 10)]
    bullmq.work("q")
    wait_for(lambda: hoofprint.rows(problem) == [{"problem": None}])


def test_turned_off_it_keeps_finishes_only(bullmq, start_hoofprint, redis_server):
    hoofprint = start_hoofprint("collect", STORE_UNFINISHED="false")
    bullmq.add("q", delay=HOUR)
    bullmq.run("q", data={"fail": "no"}, attempts=2)
    wait_for(hoofprint.count)
    assert hoofprint.metric("bullmq_job_attempts_failed_total") == 2
    hoofprint.stop()
    assert hoofprint.rows("select seq from unfinished union select seq from attempts") == []
    assert hoofprint.rows("select problem from unfinished_coverage") == [{"problem": "off"}]


def test_purge_erases_unfinished_jobs_and_attempts_for_good(bullmq, start_hoofprint, open_jobs):
    hoofprint = start_hoofprint("collect", STORE_SKIP_PAYLOAD_QUEUES="private")
    retry = {"attempts": 2, "backoff": HOUR}
    bullmq.work("q")
    bullmq.add("q", data={"fail": "no card of zqann"}, **retry)
    bullmq.add("q", data={"fail": "no card of bob"}, **retry)
    bullmq.add("private", data={"patient": "zqcarl"})
    wait_for(lambda: len(open_jobs(hoofprint, "q")) == 2 and open_jobs(hoofprint, "private"))
    assert "1 unfinished job" in hoofprint.call("purge", "zqann", "--yes").stdout
    bullmq.queue("q", "promoteJobs")
    bullmq.finishes(2)
    bullmq.run("q", "last")
    wait_for(lambda: hoofprint.count("name = 'last'"))
    assert {row["id"] for row in hoofprint.rows("select id from attempts")} == {"2"}
    written = b"".join(path.read_bytes() for path in hoofprint.directory.glob("history.db*"))
    assert (b"bob" in written, b"zqann" in written, b"zqcarl" in written) == (True, False, False)
