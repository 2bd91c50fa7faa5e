"""Plays every scenario on every BullMQ once, and keeps what workers and collectors made of it."""

import asyncio
import contextlib
import functools
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from urllib.parse import quote

from tests.sources.scenarios import python_scenarios
from tests.support import VERSIONS, BullMQ, Console, Hoofprint, RedisServer, wait_for
from tests.support.history import make_history
from tests.support.postgres import PostgresServer

ON_REDIS = (*VERSIONS, "python")
# BullMQ 6 plays once on PostgreSQL, where some collectors poll and others decode a slot.
ON_POSTGRES = ("polling", "slot")
LIBRARIES = (*ON_REDIS, *ON_POSTGRES)
# One follows the jobs as they run. The other starts afterwards, on what Redis has left.
COLLECTORS = ("live", "late")

_SETTINGS = {
    "QUEUE_PREFIX": "bull,shop:{eu}",
    "STORE_TRACE_KEYS": "requestId",
    # There are some 250 queues, which the harness's quick polls would make a load.
    "WORKLOAD_METRICS_POLL_SECONDS": 0.5,
    "METRICS_POLL_SECONDS": None,
}

_REMOVAL = "select 1 from unfinished_jobs where queue like 'other_events%' and status != 'waiting'"


@dataclass
class History:
    """What one collector serves: its jobs by queue, oldest first, and its metrics."""

    jobs: dict
    gaps: list
    samples: list
    rows_after_stop: int
    tables: dict  # The rows of the public views.


@dataclass
class Recording:
    reports: dict  # By library, then by scenario.
    histories: dict  # By collector.
    has_slot: bool = False

    def finishes(self, collector):
        """Every finish that this collector could see."""
        reports = (report for played in self.reports.values() for report in played.values())
        return [finish for report in reports for finish in self.visible(report, collector)]

    def has_seen_all(self, collector):
        return collector == "live" or self.has_slot

    def visible(self, report, collector):
        """Obliterating a queue takes its events along."""
        return report["finishes"][0 if self.has_seen_all(collector) else report.get("erased", 0) :]


def queue_of(finish):
    """The name that Hoofprint should give the queue of a finish."""
    return finish["key"].removesuffix(f":{finish['id']}").removeprefix("bull:")


@contextlib.contextmanager
def _running(folder, **settings):
    """A collector, with its `console`."""
    folder.mkdir(parents=True)
    make_history(folder / "history.db")
    with (
        Hoofprint(folder, "collect", **_SETTINGS | settings) as hoofprint,
        Console(folder, **_SETTINGS | settings) as hoofprint.console,
    ):
        yield hoofprint


def record(folder):
    with RedisServer(folder / "redis", encoding_errors="replace") as server:
        with _running(folder / "live", REDIS_URL=server.url) as live:
            with ThreadPoolExecutor() as pool:
                url = live.console.url
                reports = pool.map(lambda library: _play(library, server, url), ON_REDIS)
                recording = Recording(dict(zip(ON_REDIS, reports, strict=True)), {})
            recording.histories["live"] = _read(live, len(recording.finishes("live")))
        with _running(folder / "late", REDIS_URL=server.url) as late:
            recording.histories["late"] = _read(late, len(recording.finishes("late")))
    return recording


def record_on_postgres(folder):
    """A recording for each of ON_POSTGRES."""

    def start(library, collector):
        slot = collector if library == "slot" else None
        settings = {"POSTGRES_URL": server.url(), "POSTGRES_SLOT": slot}
        return stack.enter_context(_running(folder / library / collector, **settings))

    with contextlib.ExitStack() as stack:
        server = PostgresServer(wal_level="logical", max_slot_wal_keep_size="1GB")
        bullmq = stack.enter_context(BullMQ(stack.enter_context(server)))
        server.add_reader()
        for collector in COLLECTORS:
            server.create_slot(collector)
        live = {library: start(library, "live") for library in ON_POSTGRES}
        reports = bullmq.call("scenarios", liveUrls=[each.console.url for each in live.values()])
        recordings = {each: Recording({each: reports}, {}, each == "slot") for each in ON_POSTGRES}
        late = {library: start(library, "late") for library in ON_POSTGRES}
        for collector, started in zip(COLLECTORS, (live, late), strict=True):
            for library, recording in recordings.items():
                hoofprint, expected = started[library], len(recording.finishes(collector))
                # Polling learns of a removal from a scan, a few seconds later.
                with contextlib.suppress(AssertionError):
                    wait_for(functools.partial(hoofprint.rows, _REMOVAL))
                recording.histories[collector] = _read(hoofprint, expected)
    return recordings


def _play(library, server, live_url):
    if library == "python":
        return asyncio.run(python_scenarios.play(server, live_url))
    with BullMQ(server, library) as bullmq:
        return bullmq.call("scenarios", liveUrls=[live_url])


def _read(hoofprint, expected):
    with contextlib.suppress(AssertionError):  # The tests then say which rows are missing.
        wait_for(lambda: hoofprint.count() >= expected)
    jobs = defaultdict(list)
    for row in reversed(hoofprint.console.json("/v1/search", since_ms=86_400_000, limit=1000)):
        job = hoofprint.console.json(f"/v1/jobs/{quote(row['id'], safe='')}", record=row["record"])
        assert row.items() <= job.items(), "A job has its search row's fields."
        jobs[row["queue"]].append(job)
    gaps, samples = hoofprint.console.json("/v1/gaps"), hoofprint.samples()
    assert hoofprint.stop() == 0
    views = ("job_records", "failed_attempts", "unfinished_jobs")
    tables = {view: hoofprint.rows(f"select * from {view} order by seq") for view in views}
    return History(jobs, gaps, samples, hoofprint.count(), tables)
