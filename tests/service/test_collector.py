"""The collector's metrics and privacy settings, on real traffic."""

import json
import re
from importlib.util import find_spec

import pytest

from tests.support import wait_for

FINISHED = "bullmq_jobs_finished_total"
OLDEST = "bullmq_queue_oldest_waiting_age_seconds"


def test_depths_pause_and_oldest_waiting_job(start_hoofprint, start_bullmq, redis_server):
    hoofprint = start_hoofprint("collect")
    for version in ("4", "5", "6"):
        bullmq = start_bullmq(redis_server, version=version)
        queue = f"v{version}"
        bullmq.add(queue, delay=3_600_000)  # In version 4, this puts a marker in the list.
        bullmq.add(queue, count=3, timestamp=1000)
        bullmq.add(queue, count=2, priority=5)
        bullmq.add_flow(
            {"name": "p", "queueName": queue, "children": [{"name": "c", "queueName": "x"}]}
        )

        def depths(queue=queue):
            states = (
                "waiting",
                "prioritized",
                "delayed",
                "waiting_children",
                "active",
                "is_paused",
            )
            return [hoofprint.metric(f"bullmq_queue_{state}", queue=queue) for state in states]

        wait_for(lambda: depths() == [3, 2, 1, 1, 0, 0])
        # The jobs claim to be from 1970; the stream knows better.
        wait_for(lambda queue=queue: 0 < hoofprint.metric(OLDEST, queue=queue) < 200)
        assert hoofprint.metric("hoofprint_stream_window_seconds", queue=queue) > 0
        bullmq.queue(queue, "pause")
        wait_for(lambda: depths()[-1] == 1)
        paused = hoofprint.metric("bullmq_queue_paused", queue=queue)
        assert (depths()[0], paused) == ((3, 0) if version == "6" else (0, 3))
    assert hoofprint.metric("hoofprint_redis_up") == 1


def test_names_beyond_the_cap_count_as_other(start_hoofprint, bullmq):
    hoofprint = start_hoofprint("collect", WORKLOAD_METRICS_MAX_JOB_NAMES_PER_QUEUE=3)
    bullmq.work("q", concurrency=1)  # Names are admitted in the order of their finishes.
    bullmq.run("q", "name-{n}", {"sleep_ms": 6}, count=10)
    wait_for(lambda: hoofprint.metric("bullderdash_store_writes_total") == 10)
    counts = {
        sample.labels["name"]: sample.value
        for sample in hoofprint.samples()
        if sample.name == FINISHED and sample.labels["result"] == "completed"
    }
    assert counts == {"name-0": 1, "name-1": 1, "name-2": 1, "__other__": 7}
    assert hoofprint.count("name like 'name-%'") == 10
    seconds = "bullmq_job_completion_duration_seconds"
    (stored,) = hoofprint.rows("select sum(duration_ms) as ms from jobs")
    assert round(hoofprint.metric(f"{seconds}_sum") * 1000) == stored["ms"]
    assert hoofprint.metric(f"{seconds}_bucket", le="300.0") == 10
    assert hoofprint.metric("bullmq_job_wait_duration_seconds_count", queue="q") == 10
    assert hoofprint.metric("bullmq_workload_events_read_total", event="completed") == 10
    assert hoofprint.metric("bullmq_workload_event_lag_seconds", queue="q") == 0


def test_a_metric_has_one_heading_however_many_queues_it_covers(start_hoofprint, bullmq):
    hoofprint = start_hoofprint("collect")
    bullmq.run("a")
    bullmq.run("b")
    wait_for(lambda: hoofprint.metric("bullmq_job_completion_duration_seconds_count") == 2)
    text = hoofprint.http.get(f"{hoofprint.metrics_url}/metrics").text
    headings = re.findall("^# .*", text, re.MULTILINE)
    assert len(headings) == len(set(headings))


def test_a_job_whose_name_was_never_seen_counts_as_unknown(start_hoofprint, bullmq, redis_server):
    hoofprint = start_hoofprint("collect")
    bullmq.run("q")
    wait_for(lambda: hoofprint.count() == 1)
    hoofprint.stop()
    bullmq.run("q", removeOnComplete=True)
    (added, _), *_ = (e for e in redis_server.client.xrevrange("bull:q:events") if "name" in e[1])
    redis_server.client.xdel("bull:q:events", added)
    hoofprint.start()
    wait_for(lambda: hoofprint.metric(FINISHED, name="__unknown__") == 1)
    wait_for(lambda: hoofprint.count("name = '' and payload = 'missed'") == 1)
    wait_for(lambda: hoofprint.metric("hoofprint_history_payloads_missed_total") == 1)


def test_a_restart_remembers_the_names_of_waiting_jobs(start_hoofprint, bullmq):
    hoofprint = start_hoofprint("collect")
    bullmq.add("q", "added-before", removeOnComplete=True)
    wait_for(lambda: hoofprint.rows("select 1 from streams where anchored"))
    hoofprint.stop()
    bullmq.work("q")
    bullmq.finishes(1)
    hoofprint.start()
    assert wait_for(lambda: hoofprint.rows("select name from jobs")) == [{"name": "added-before"}]


@pytest.mark.parametrize(("version", "job_id"), [("4", "9042"), ("5", "0042"), ("5", "x42")])
def test_a_reused_id_keeps_its_payloads_apart_despite_a_slow_clock(
    start_hoofprint, start_bullmq, redis_server, version, job_id
):
    bullmq = start_bullmq(redis_server, version=version)
    bullmq.run("q", data="first", jobId=job_id)
    bullmq.job("q", job_id, "remove")
    bullmq.run("q", count=60)  # Puts the second job beyond the first read.
    bullmq.run("q", data="second", jobId=job_id)
    for field in ("timestamp", "processedOn", "finishedOn"):
        redis_server.client.hincrby(f"bull:q:{job_id}", field, -10_000)
    hoofprint = start_hoofprint("collect")
    wait_for(lambda: hoofprint.count() == 62)
    sql = "select data from jobs join job_details using (seq) where id = ? order by stream_id"
    assert [row["data"] for row in hoofprint.rows(sql, job_id)] == ["", '"second"']


def test_finishes_before_the_first_start_go_to_history_only(start_hoofprint, bullmq):
    bullmq.run("q", count=2)
    hoofprint = start_hoofprint("collect")
    bullmq.run("q")
    wait_for(lambda: hoofprint.count() == 3)
    assert hoofprint.metric(FINISHED) == 1


def test_start_id_dollar_skips_the_past(start_hoofprint, bullmq):
    bullmq.run("q", "past")
    hoofprint = start_hoofprint("collect", WORKLOAD_METRICS_START_ID="$")
    bullmq.run("q", "present")
    assert wait_for(lambda: hoofprint.rows("select name from jobs")) == [{"name": "present"}]


def test_workload_metrics_off_keeps_history_and_depths(start_hoofprint, bullmq):
    hoofprint = start_hoofprint("collect", WORKLOAD_METRICS_ENABLED="false")
    bullmq.run("q")
    wait_for(lambda: hoofprint.count() == 1 and hoofprint.metric("bullmq_queue_completed") == 1)
    assert not [sample for sample in hoofprint.samples() if "name" in sample.labels]


def test_secrets_and_skipped_payloads_never_reach_the_disk(start_hoofprint, bullmq):
    hoofprint = start_hoofprint(
        "collect", STORE_SKIP_PAYLOAD_QUEUES="private-*", STORE_MAX_FIELD_BYTES="2KiB"
    )
    bullmq.work("failing", behaviour={"fail": "401 for zqsecret1"})
    bullmq.run("failing", "leaky", {"apiKey": "zqsecret1"})
    bullmq.run("q", "returns", {"result": {"token": "zqsecret2"}})
    bullmq.run("q", "long", {"text": "word " * 1000 + "zqtail"})
    bullmq.run("private-eu", "skipped", {"patient": "zqname", "result": "zqresult"})
    wait_for(lambda: hoofprint.count() == 4)
    written = b"".join(path.read_bytes() for path in hoofprint.directory.glob("history.db*"))
    assert b"leaky" in written
    assert not re.findall(b"zq(?:secret|tail|name|result)", written)
    rows = {row["name"]: row for row in hoofprint.rows("select * from job_records")}
    assert rows["leaky"]["last_error"] == "401 for [redacted]"
    assert json.loads(rows["returns"]["result"]) == {"token": "[redacted]"}
    assert rows["long"]["payload"] == "cut"
    assert json.loads(rows["long"]["data"])["_hoofprint_bytes"] == 5017
    assert [rows["skipped"][key] for key in ("payload", "data", "result")] == [
        "skipped",
        None,
        None,
    ]


def test_retention_runs_beside_ingest(start_hoofprint, bullmq):
    hoofprint = start_hoofprint("collect", STORE_MAX_ROWS=5, STORE_SWEEP_SECONDS=0.1)
    bullmq.run("q", count=40)
    wait_for(lambda: hoofprint.metric("bullderdash_store_sweep_deleted_total") == 35)
    assert [row["id"] for row in hoofprint.rows("select id from jobs")] == [
        *("36", "37", "38", "39", "40")
    ]


def loaded(log):
    """The modules in the output of PYTHONPROFILEIMPORTTIME, which also lists failed imports."""
    return set(re.findall(r"(?m)^import time:.*\| +(\S+)$", log))


def test_collecting_loads_neither_the_query_parser_nor_the_read_side(start_hoofprint, bullmq):
    hoofprint = start_hoofprint("collect", PYTHONPROFILEIMPORTTIME=1, STORE_SWEEP_SECONDS=0.1)
    bullmq.run("q", data={"fail": "declined"}, attempts=2)
    wait_for(lambda: hoofprint.count() == 1)
    supervisor = loaded(hoofprint.call("run", "--help").stderr)
    collector = loaded(hoofprint.log)
    assert "collector.core.lifetime" in supervisor and "collector.store.write.store" in collector
    # The watch shares a few topics of `history`, such as mutes and incidents.
    read_side = {"lark", "yaml", "datasette", "collector.store.read", "collector.history.finishes"}
    assert not (supervisor | collector) & read_side


def test_neither_side_loads_numpy_or_pandas_although_they_are_installed(start_hoofprint):
    assert find_spec("numpy") and find_spec("pandas")
    modules = loaded(start_hoofprint(PYTHONPROFILEIMPORTTIME=1).log)
    assert {"datasette.app", "collector.store.write.store"} <= modules
    assert not [name for name in modules if name.startswith(("numpy.", "pandas."))]
