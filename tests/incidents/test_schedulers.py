"""Job schedulers and legacy repeatable jobs of each BullMQ, read from a real Redis."""

import asyncio
import json
from contextlib import closing

import pytest
from bullmq import Queue as PythonQueue

from collector.core.clock import DAY, MINUTE, SECOND, now_ms
from collector.core.settings import load
from collector.incidents.limits import Limits
from collector.incidents.metrics import WatchMetrics
from collector.incidents.schedulers import Schedulers
from collector.model.queues import QueueNames
from collector.model.record import Batch
from collector.sources.connect import connect
from collector.sources.redis import schedulers as reading
from collector.store.database import open_for_writing, tables
from collector.store.write import store
from collector.tracking.status import StreamStatus
from collector.tracking.stream import Poll
from tests.support import RedisServer, acl
from tests.support.history import finish, sweep

MONTHLY = {"pattern": "0 3 1 * *", "tz": "Europe/Oslo"}
KINDS = [("4", "legacy"), ("5.12", "legacy"), ("5", "legacy"), ("5", "new"), ("6", "new")]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


class Watched:
    def __init__(self, server, path, cleanup):
        server.client.flushall()
        settings = load(acl.least_privilege(server))
        self.operations = []
        self.db = cleanup.enter_context(closing(open_for_writing(path)))
        self._names, self.ahead = QueueNames(settings), 0
        self._polls = cleanup.enter_context(closing(connect(settings, self._names)))
        source = connect(settings, self._names, lambda name, *_: self.operations.append(name))
        cleanup.enter_context(closing(source))
        self._table = Schedulers(self.db, source, Limits(), lambda _: False)

    def rows(self, later=5 * MINUTE, queues=("cron",)):
        """The rows by name, after a look that is so much later than the last."""
        self.ahead += later
        polled = self._polls.depths(list(map(self._names.from_label, queues)))
        streams = {q: StreamStatus(b"", False, True, Poll(d, 0)) for q, d in polled.items()}
        self._table.refresh(streams, now_ms() + self.ahead)
        return {row["name"]: row for row in tables(self.db).table("schedulers").rows}

    def statuses(self, *arguments):
        return {name: (r["status"], r["problem"]) for name, r in self.rows(*arguments).items()}


@pytest.fixture
def watched(server, tmp_path, cleanup):
    yield Watched(server, tmp_path / "history.db", cleanup)
    assert acl.denials(server) == []


def schedule(bullmq, style, name, repeat):
    """Returns the first job's id."""
    if style == "new":
        return bullmq.queue(
            "cron", "upsertJobScheduler", f"a:b:c:d:{name}", repeat, {"name": name}
        )["id"]
    return bullmq.queue("cron", "add", name, {}, {"repeat": repeat})["id"]


@pytest.mark.parametrize(("version", "style"), KINDS)
def test_every_status(watched, server, start_bullmq, version, style):
    bullmq = start_bullmq(server, version)
    schedule(bullmq, style, "twice", {"every": 100, "limit": 2})
    bullmq.work("cron")
    ran = bullmq.finishes(2)
    bullmq.stop_working()
    records = [finish(job["id"], job["finished_at"], queue="cron") for job in ran]
    store.commit(watched.db, Batch(records))
    monthly = schedule(bullmq, style, "report:monthly", MONTHLY)
    lost = schedule(bullmq, style, "lost", MONTHLY)
    schedule(bullmq, style, "late", {"every": 30_000})
    schedule(bullmq, style, "gone", MONTHLY)

    rows = watched.rows(0)
    row = rows["report:monthly"]
    assert (row["pattern"], row["every_ms"], row["tz"]) == ("0 3 1 * *", None, "Europe/Oslo")
    assert (row["next_job_id"], row["last_run_at"]) == (monthly, None)
    assert row["next_run_at"] == pytest.approx(int(monthly.rpartition(":")[2]), abs=SECOND)
    assert row["scheduler_id"] == server.client.hget(f"bull:cron:{monthly}", "rjk")
    assert (rows["late"]["pattern"], rows["late"]["every_ms"]) == (None, 30_000)
    runs = json.loads(rows["twice"]["recent_runs"])
    assert [run["id"] for run in runs] == [job["id"] for job in reversed(ran)]
    assert rows["twice"]["last_state"] == "Completed"

    server.client.zrem("bull:cron:delayed", lost)
    server.client.delete(f"bull:cron:{lost}")
    removal = "removeJobScheduler" if style == "new" else "removeRepeatableByKey"
    bullmq.queue("cron", removal, rows["gone"]["scheduler_id"])
    assert watched.statuses()["lost"] == ("ok", "")  # One miss may be a worker in mid-step.
    assert watched.statuses(15 * SECOND) == {
        "report:monthly": ("ok", ""),
        "twice": ("ended", ""),
        "lost": ("overdue", "job_missing"),
        "late": ("overdue", "late"),
        "gone": ("removed", ""),
    }


def test_a_scheduler_of_the_python_library(watched, server):
    async def add():
        queue = PythonQueue("cron", {"connection": server.url})
        await queue.upsertJobScheduler("monthly", MONTHLY, "report")
        await queue.close()

    asyncio.run(add())
    watched.rows()
    row = watched.rows()["report"]
    assert (row["scheduler_id"], row["status"], row["tz"]) == ("monthly", "ok", "Europe/Oslo")
    assert now_ms() < row["next_run_at"] < now_ms() + 32 * DAY


def test_one_with_an_end_date_has_ended_after_its_last_time(watched, server, start_bullmq):
    bullmq = start_bullmq(server)
    ends = {"pattern": "0 0 29 2 *", "immediately": True, "endDate": now_ms() + 20 * MINUTE}
    schedule(bullmq, "new", "once", ends)
    bullmq.work("cron")
    bullmq.finishes(1)
    assert watched.statuses(0) == {"once": ("ended", "")}


@pytest.mark.parametrize(("version", "pattern"), [("4", "0 3 * * *"), ("5", "RRULE:COUNT=1")])
def test_one_whose_own_strategy_stops_has_ended(watched, server, start_bullmq, version, pattern):
    bullmq = start_bullmq(server, version)
    bullmq.call("repeatOnce", queue="cron", pattern=pattern)
    [job] = bullmq.finishes(1)
    watched.statuses(0)
    assert watched.statuses() == {"once": ("ended", "")}, job


def test_the_last_run_outlives_its_row_and_a_flushed_redis(watched, server, start_bullmq, tmp_path):
    stem = schedule(start_bullmq(server), "new", "report", MONTHLY).rpartition(":")[0]
    at = now_ms() - 20 * DAY
    others = [finish(f"{stem}:{at}", at + 5), finish(f"{stem}:1:{at}", at + 9, queue="cron")]
    run = finish(f"{stem}:{at}", at, queue="cron", state="Failed", last_error="No")
    store.commit(watched.db, Batch([run, *others]))
    watched.rows()
    assert sweep(tmp_path / "history.db", now_ms()) == 3
    server.client.flushall()
    row = watched.rows(queues=())["report"]
    assert (row["status"], row["last_run_at"], row["last_state"]) == ("removed", at, "Failed")


def test_an_idle_queue_is_read_every_five_minutes(watched, server, start_bullmq):
    schedule(start_bullmq(server), "new", "report", MONTHLY)
    watched.rows(0)
    watched.rows(15 * SECOND)
    watched.operations.clear()
    for _ in range(120):
        watched.rows(5 * SECOND)
    assert len(watched.operations) == 2 * 3


def test_past_the_limit_none_is_taken_for_removed(watched, server, start_bullmq, monkeypatch):
    bullmq = start_bullmq(server)
    for name in "abc":
        schedule(bullmq, "new", name, MONTHLY)
    watched.rows()
    monkeypatch.setattr(reading, "_PAGE", 1)
    monkeypatch.setattr(reading, "MAX_SCHEDULERS", 2)
    assert watched.statuses() == dict.fromkeys("abc", ("ok", ""))


def test_schedulers_beyond_the_limit_on_names_share_a_series():
    metrics = WatchMetrics(load({"WORKLOAD_METRICS_MAX_JOB_NAMES_PER_QUEUE": "1"}))
    metrics.set_schedulers([("q", "a", 0), ("q", "b", 300), ("q", "c", 200), ("r", "d", 0)])
    [family] = [each for each in metrics.collect() if "scheduler" in each.name]
    found = {sample.labels["scheduler"]: sample.value for sample in family.samples}
    assert found == {"a": 0, "__other__": 300, "d": 0}
