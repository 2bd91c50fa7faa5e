"""A Redis full of finished jobs that nobody has recorded, and the time that it takes to drain."""

import functools
import pickle
import shutil
import sqlite3
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from benchmarks import rig, workload
from benchmarks.baseline import store
from benchmarks.cache import cached
from benchmarks.load import Load, Outcome
from benchmarks.report import check
from collector.core.clock import HOUR, now_ms
from tests.support import ROOT, Process, RedisServer, program

# Durations differ by design: a baseline's come from the worker's clock, ours from Redis's. The
# Node listener has error groups of its own.
_COMPARED = store.COLUMNS.replace(" duration_ms, wait_ms,", "").replace(" error_group,", "")
_PATIENCE_SECONDS = 300
_made_in_this_run: set[int] = set()


class Drain(NamedTuple):
    rate: float
    megabytes: float
    cpu_seconds: float  # Of all its processes, for each job.
    rows: set[tuple[object, ...]]


class Backlog(NamedTuple):
    redis: RedisServer
    outcome: Outcome

    def drain(self, folder: Path, url: str, **settings: object) -> Drain:
        """Both designs are told the queues, as a restart knows them: a paced SCAN is no drain."""
        queues = ",".join(workload.QUEUES)
        app = rig.hoofprint(folder, "collect", REDIS_URL=url, QUEUE_INCLUDE=queues, **settings)
        before = _count(app.db_path, rig.finishes_seen)
        try:
            timed = self._time(
                app,
                functools.partial(app.start, wait=False),
                lambda: _count(app.db_path, rig.finishes_seen) - before,
            )
            kept = rig.check_recorded(app, self.outcome.finishes)
            check(kept == len(self.outcome.finishes), f"Only {kept:,} rows have their payload.")
        finally:
            app.close()
        return Drain(*timed, set() if before else _rows(app.db_path, "job_records"))

    def drain_by_baseline(self, folder: Path, url: str, seconds: float) -> Drain:
        """Stops after so many seconds, and gives the rate up to its last commit."""
        path = folder / "baseline.db"
        command = [sys.executable, "-m", "benchmarks.baseline.collect", url, path]
        return self._drain_by(Process(command, folder, {"PYTHONPATH": str(ROOT)}), path, seconds)

    def drain_by_node(self, folder: Path, url: str, seconds: float) -> Drain:
        path = folder / "node.db"
        script = Path(store.__file__).with_name("listener.js")
        process = Process([program("node"), script, url, path, *workload.QUEUES], folder)
        store.create(path).close()
        return self._drain_by(process, path, seconds)

    def _drain_by(self, process: Process, path: Path, seconds: float) -> Drain:
        def count(db: sqlite3.Connection) -> int:
            return db.execute("select max(rowid) from jobs").fetchone()[0] or 0

        try:
            timed = self._time(process, process.start, lambda: _count(path, count), seconds)
        finally:
            process.close()
        return Drain(*timed, _rows(path, "jobs"))

    def _time(
        self,
        process: Process,
        start: Callable[[], object],
        count: Callable[[], int],
        seconds: float = _PATIENCE_SECONDS,
    ) -> tuple[float, float, float]:
        """Jobs a second from the first connection to Redis, which leaves out Python's start-up."""
        client, total = self.redis.client, len(self.outcome.finishes)
        connections = client.info("stats")["total_connections_received"]
        start()
        while process.running and client.info("stats")["total_connections_received"] == connections:
            time.sleep(0.003)
        check(process.running, f"The collector ended:\n{process.log}")
        started, cpu_before = time.monotonic(), rig.process_seconds(process.pid)
        done, rate, megabytes = 0, 0.0, 0.0
        while done < total and time.monotonic() < started + seconds:
            time.sleep(0.01 + 0.1 * (1 - done / total))  # Look closely only near the end.
            check(process.running, f"The collector ended:\n{process.log}")
            megabytes = max(megabytes, rig.megabytes(process.pid))
            if (counted := count()) > done:
                done, rate = counted, counted / (time.monotonic() - started)
        check(done, f"Nothing was stored:\n{process.log}")
        return rate, megabytes, (rig.process_seconds(process.pid) - cpu_before) / done


@contextmanager
def backlog(bench: rig.Bench) -> Iterator[Backlog]:
    """Made once a run, or with --reuse once in twelve hours, since jobs expire after a day."""
    jobs = bench.size(100_000, 3000)

    def build(path: Path) -> None:
        with RedisServer(bench.folder / "backlog", "--rdbcompression", "no") as redis:
            outcome = Load(redis, jobs, keep_events=True).run()
            redis.client.save()
        path.write_bytes(pickle.dumps((outcome, (redis.directory / "dump.rdb").read_bytes())))
        shutil.rmtree(redis.directory)

    afresh = not bench.reuse and jobs not in _made_in_this_run
    path = cached(f"backlog-{jobs}", now_ms() // (12 * HOUR), build, afresh=afresh)
    _made_in_this_run.add(jobs)
    outcome, snapshot = pickle.loads(path.read_bytes())
    folder = bench.folder / "redis"
    folder.mkdir()
    (folder / "dump.rdb").write_bytes(snapshot)
    with RedisServer(folder) as redis:
        yield Backlog(redis, outcome)


def _count(path: Path, count: Callable[[sqlite3.Connection], int]) -> int:
    try:
        with rig.reader(path) as db:
            return count(db)
    except sqlite3.OperationalError:
        return 0  # The file is still being created.


def _rows(path: Path, table: str) -> set[tuple[object, ...]]:
    with rig.reader(path) as db:
        return set(db.execute(f"select {_COMPARED} from {table}"))
