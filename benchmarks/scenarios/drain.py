"""Draining a backlog into searchable rows, over loopback and with 1 ms round trips.

The backlog is what BullMQ left in Redis after running the workload with long event streams.
"""

import pickle
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import redis

from benchmarks import proxy
from benchmarks.backlog import Backlog, Drain, backlog
from benchmarks.cache import cached
from benchmarks.report import Row, at_least, at_most, check, number
from benchmarks.rig import Bench
from tests.support import Process, free_port

_DELAY_MS = 0.8  # The proxy's own work makes up the rest. The table shows the measured time.
_SLOW_BASELINE_SECONDS = 15  # It would need minutes for the whole backlog.


def run(bench: Bench) -> Iterator[Row]:
    with backlog(bench) as jobs:
        ours = jobs.drain(bench.folder / "near", jobs.redis.url)
        cost = jobs.outcome.redis_seconds_per_job
        detail = f"{number(ours.rate)} jobs/s; BullMQ took {number(cost * 1e6)} µs of Redis a job"
        yield at_least("Drain, against one Redis core", ours.rate * cost, 1.25, " ×", detail)
        yield at_most("Collector's memory while draining", ours.megabytes, 120, " MB")
        for name, drain, rival, target in (
            ("near", jobs.drain_by_baseline, "the baseline", 2.5),
            ("node", jobs.drain_by_node, "a tuned Node listener", 2),
        ):
            plain = _baseline(bench, jobs, name, partial(drain, url=jobs.redis.url, seconds=300))
            check(ours.rows == plain.rows, _difference(ours, plain))
            yield _compared(f"Drain, against {rival}", ours, plain, target)

        with _delayed(bench, jobs.redis.port) as (url, round_trip_ms):
            ours = jobs.drain(bench.folder / "far", url)
            far = partial(jobs.drain_by_baseline, url=url, seconds=_SLOW_BASELINE_SECONDS)
            plain = _baseline(bench, jobs, "far", far)
        check(ours.rows >= plain.rows, _difference(ours, plain))
        yield _compared(f"Drain with {round_trip_ms:.2f} ms round trips", ours, plain, 8)


def _baseline(bench: Bench, jobs: Backlog, name: str, drain: Callable[[Path], Drain]) -> Drain:
    def build(path: Path) -> None:
        path.write_bytes(pickle.dumps(drain(bench.folder / name)))

    label = f"baseline-drain-{name}-{len(jobs.outcome.finishes)}"
    path = cached(label, jobs.outcome.seconds, build, afresh=not bench.reuse)
    return pickle.loads(path.read_bytes())


def _difference(ours: Drain, plain: Drain) -> str:
    theirs = min(plain.rows - ours.rows, default=())
    mine = [row for row in ours.rows if row[:2] == theirs[:2]]
    return f"Our {len(ours.rows):,} rows differ from its {len(plain.rows):,}:\n{mine}\n{theirs}"


def _compared(measure: str, ours: Drain, plain: Drain, target: float) -> Row:
    detail = f"{number(ours.rate)} against {number(plain.rate)} jobs/s"
    detail += (
        f", {ours.cpu_seconds * 1e6:.0f} against {plain.cpu_seconds * 1e6:.0f} µs of CPU a job"
    )
    return at_least(measure, ours.rate / plain.rate, target, " ×", detail)


@contextmanager
def _delayed(bench: Bench, target: int) -> Iterator[tuple[str, float]]:
    port = free_port()
    command = [sys.executable, "-P", proxy.__file__, port, target, _DELAY_MS]
    with Process(command, bench.folder) as process, redis.Redis("127.0.0.1", port) as client:
        process.wait_until(client.ping, ignoring=redis.ConnectionError)
        times = []
        for _ in range(200):
            started = time.perf_counter()
            client.ping()
            times.append(time.perf_counter() - started)
        yield f"redis://127.0.0.1:{port}", statistics.median(times) * 1000
