"""2,000 jobs a second for a minute, on Hoofprint's and BullMQ's defaults, lose nothing."""

from collections.abc import Iterator

from benchmarks import rig
from benchmarks.load import Load
from benchmarks.report import Row, at_most

_RATE = 2000


def run(bench: rig.Bench) -> Iterator[Row]:
    count = _RATE * bench.size(60, 2)
    with rig.redis_with_queues(bench.folder) as redis, rig.following(redis, bench.folder) as app:
        with Load(redis, count, _RATE) as load:
            megabytes = max(rig.megabytes(app.pid) for _ in rig.ticks(load, 0.25))
            outcome = load.outcome()
        yield outcome.reached(_RATE, "Full load")
        kept = rig.check_recorded(app, outcome.finishes)
    detail = f"of {count:,}; no drop and no gap"
    yield at_most("Full load: finishes without a row or a payload", count - kept, 0, "", detail)
    yield at_most("Collector's memory at full load", megabytes, 120, " MB")
