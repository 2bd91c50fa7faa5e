"""Hoofprint as users run it, and the check that it recorded what the workers saw."""

import sqlite3
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

import psutil
from redis import Redis

from benchmarks import synthetic, workload
from benchmarks.load import Finish, Load
from benchmarks.report import check
from collector.core.clock import HOUR
from tests.support import Hoofprint, RedisServer, wait_for
from tests.support.checks import memory

T = TypeVar("T")
MB = 10**6

# The test harness hurries these.
_DEFAULTS = dict.fromkeys(
    (
        *("STORE_FLUSH_MILLIS", "WORKLOAD_METRICS_POLL_SECONDS", "METRICS_POLL_SECONDS"),
        "_HOOFPRINT_TEMPLATE_CACHE",
    )
)


class Bench(NamedTuple):
    """What a scenario is given."""

    folder: Path
    quick: bool
    reuse: bool

    def size(self, full: T, quick: T) -> T:
        return quick if self.quick else full

    @property
    def rows(self) -> int:
        """The size of the large history."""
        return self.size(1_000_000, 10_000)


def hoofprint(folder: Path, command: str, **settings: object) -> Hoofprint:
    """On default settings, but without the rate limit, since one client makes every request."""
    return Hoofprint(folder, command, **_DEFAULTS | {"RATE_LIMIT_PER_SECOND": 0} | settings)


@contextmanager
def redis_with_queues(folder: Path) -> Iterator[RedisServer]:
    """A Redis whose queues exist, with no jobs in them, so that no load precedes discovery."""
    with RedisServer(folder / "redis") as redis:
        Load(redis, 200, auto_remove=True).run()
        yield redis


@contextmanager
def following(
    redis: RedisServer, folder: Path, command: str = "collect", **settings: object
) -> Iterator[Hoofprint]:
    """Hoofprint, waiting for the jobs that come from now on."""
    given = {"REDIS_URL": redis.url, "WORKLOAD_METRICS_START_ID": "$"} | settings
    with hoofprint(folder, command, **given) as app:
        app.wait_until(lambda: _queues_followed(app) == len(workload.QUEUES))
        yield app


def _queues_followed(app: Hoofprint) -> int:
    return len(app.samples("bullmq_workload_event_lag_seconds"))


def reader(path: Path) -> closing[sqlite3.Connection]:
    return closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, timeout=60))


def finishes_seen(db: sqlite3.Connection) -> int:
    """Cheap enough to poll on a large file, and it counts expired rows too."""
    sql = "select total(seen) from totals where split = 'error' and span = ?"
    return int(db.execute(sql, (HOUR,)).fetchone()[0])


def check_recorded(app: Hoofprint, finishes: list[Finish]) -> int:
    """Check that each finish has one row, with its own payload or none. Returns the payloads."""
    with suppress(AssertionError):
        wait_for(lambda: (app.metric("bullderdash_store_writes_total") or 0) >= len(finishes), 30)
    with reader(app.db_path) as db:
        rows = db.execute(
            "select queue, id, state, data from job_records where worker not glob ?",
            (f"{synthetic.WORKER}*",),
        ).fetchall()
    wanted, stored = Counter(finish[:3] for finish in finishes), Counter(row[:3] for row in rows)
    lost, extra = (wanted - stored).total(), (stored - wanted).total()
    check(wanted == stored, f"Of {len(finishes):,} finishes {lost:,} are lost, {extra:,} extra.")
    with_payload = {row for row in rows if row[3] is not None}
    check(with_payload <= set(finishes), "A row has a payload that is not its job's.")
    check_no_gaps(app)
    return len(with_payload)


def check_no_gaps(app: Hoofprint) -> None:
    """Repair would hide a loss from a count of the rows."""
    dropped = app.metric("bullderdash_store_writes_dropped_total")
    check(dropped == 0, f"Dropped finishes: {dropped}.")
    gaps = app.rows("select queue, reason, events_lost from gaps")
    check(not gaps, f"There are gaps: {gaps}.")


def cpu_seconds(redis: Redis) -> float:
    info = redis.info("cpu")
    return info["used_cpu_sys"] + info["used_cpu_user"]


def process_seconds(pid: int) -> float:
    """CPU time, with that of the writer's process."""
    main = psutil.Process(pid)
    return float(sum(sum(each.cpu_times()[:2]) for each in (main, *main.children())))


def megabytes(pid: int) -> float:
    """Resident memory, with the writer's process. Pages that the two share count once."""
    return float(memory(pid) / MB)


def proportional_megabytes(pid: int) -> float:
    """PSS, which divides a page among all the processes that use it. Only Linux tells it."""
    if not psutil.LINUX:
        return megabytes(pid)
    main = psutil.Process(pid)
    return float(sum(each.memory_full_info().pss for each in (main, *main.children())) / MB)


def ticks(load: Load, seconds: float) -> Iterator[None]:
    """Paces a loop that lasts as long as the load."""
    while load.running:
        yield
        time.sleep(seconds)
