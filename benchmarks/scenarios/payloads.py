"""The share of auto-removed jobs whose payload is kept, by how long their handler takes."""

from collections.abc import Iterator

from benchmarks import rig
from benchmarks.load import Load
from benchmarks.report import Row, number

_RATE = 500
_TARGET_MS = 50
_TARGET_SHARE = 0.999


def run(bench: rig.Bench) -> Iterator[Row]:
    with rig.redis_with_queues(bench.folder) as redis:
        for handler_ms in bench.size((_TARGET_MS, 20, 10, 5, 2, 0), (_TARGET_MS, 0)):
            has_target = handler_ms == _TARGET_MS
            count = _RATE * bench.size(20 if has_target else 4, 1)
            with rig.following(redis, bench.folder / str(handler_ms)) as app:
                outcome = Load(redis, count, _RATE, handler_ms=handler_ms, auto_remove=True).run()
                kept = rig.check_recorded(app, outcome.finishes)
            row = Row(
                f"Payloads kept of auto-removed jobs, {handler_ms} ms handlers",
                f"{kept / count:.2%} ({kept:,} of {count:,} at {number(outcome.rate)} jobs/s)",
            )
            if has_target:
                row = row._replace(
                    target=f"≥ {_TARGET_SHARE:.1%}", met=kept / count >= _TARGET_SHARE
                )
            yield row
