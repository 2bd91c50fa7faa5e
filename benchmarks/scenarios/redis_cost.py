"""Redis CPU spent on the collector under live load, as a share of what BullMQ spends.

The same load runs in turns without and with a collector. The figure is the difference in the CPU
time of the Redis process, user and system, so it includes parsing, replies and system calls.
"""

from collections.abc import Iterator
from statistics import fmean

from benchmarks import rig
from benchmarks.load import Load
from benchmarks.report import Row, at_most, number

_RATE = 1000


def run(bench: rig.Bench) -> Iterator[Row]:
    count = _RATE * bench.size(4, 1)
    for kind, auto_remove in (("retained", False), ("auto-removed", True)):
        alone, watched = [], []
        with rig.redis_with_queues(bench.folder / kind) as redis:
            for turn in range(bench.size(4, 1)):
                alone.append(Load(redis, count, _RATE, auto_remove=auto_remove).run())
                with rig.following(redis, bench.folder / kind / str(turn)) as app:
                    watched.append(Load(redis, count, _RATE, auto_remove=auto_remove).run())
                    rig.check_recorded(app, watched[-1].finishes)
        bullmq, both = (
            [outcome.redis_seconds / count * 1e6 for outcome in outcomes]
            for outcomes in (alone, watched)
        )
        ours = [total - part for total, part in zip(both, bullmq, strict=True)]
        detail = (
            f"{number(fmean(ours))} µs a job, from {min(ours):.0f} to {max(ours):.0f} by turn,"
            f" on BullMQ's {number(fmean(bullmq))} µs;"
            f" {number(fmean(outcome.rate for outcome in watched))} jobs/s"
        )
        share = 100 * fmean(ours) / fmean(bullmq)
        yield at_most(f"Redis CPU spent on us, {kind} jobs", share, 15, "%", detail)
