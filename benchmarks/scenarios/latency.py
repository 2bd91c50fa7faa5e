"""From a job's finish to the first search that finds it, and the time that a write takes.

A reader looks every 5 ms for a new commit, and then searches for a word in every payload.
"""

import itertools
import time
from collections.abc import Iterator

from benchmarks import rig, workload
from benchmarks.load import Load
from benchmarks.report import Row, at_most, check, number, percentile
from collector.core.clock import SECOND, now_ms
from collector.model.keys import SEQ_BITS
from collector.query.filters import Filters
from collector.store.search import search
from tests.support import Hoofprint

_RATE = 1000
_HORIZON_MS = 5 * SECOND  # A job that takes longer counts as never found.
_BATCH_SECONDS = "bullderdash_store_write_batch_duration_seconds"


def run(bench: rig.Bench) -> Iterator[Row]:
    count = _RATE * bench.size(20, 2)
    with rig.redis_with_queues(bench.folder) as redis, rig.following(redis, bench.folder) as app:
        with Load(redis, count, _RATE) as load:
            delays = _watch(app, load, count)
            outcome = load.outcome()
        rig.check_recorded(app, outcome.finishes)
        yield outcome.reached(_RATE, "Finish to searchable")
        detail = f"median {number(percentile(delays, 50))} ms, most {number(max(delays))} ms"
        yield at_most("Finish to searchable, p99", percentile(delays, 99), 1000, " ms", detail)
        yield _write_batches(app, count)


def _watch(app: Hoofprint, load: Load, count: int) -> list[float]:
    delays: dict[int, float] = {}
    version, loaded_at = None, now_ms()
    with rig.reader(app.db_path) as db:
        while len(delays) < count and now_ms() < loaded_at + _HORIZON_MS:
            time.sleep(0.005)
            if load.running:
                loaded_at = now_ms()
            if version != (version := db.execute("pragma data_version").fetchone()):
                recent = Filters(q=workload.IN_EVERY_PAYLOAD, since_ms=now_ms() - _HORIZON_MS)
                found = search.newest(db, recent, count)
                now = now_ms()
                for seq in found:
                    delays.setdefault(seq, now - (seq >> SEQ_BITS))
    return [*delays.values(), *[float("inf")] * (count - len(delays))]


def _write_batches(app: Hoofprint, rows: int) -> Row:
    """The median as Prometheus would estimate it from the collector's own histogram."""
    batches, seconds = app.metric(f"{_BATCH_SECONDS}_count"), app.metric(f"{_BATCH_SECONDS}_sum")
    check(batches, f"{_BATCH_SECONDS} is empty.")
    buckets = [
        (float(sample.labels["le"]), sample.value)
        for sample in app.samples()
        if sample.name == f"{_BATCH_SECONDS}_bucket"
    ]
    median = next(
        low + (high - low) * (batches / 2 - below) / (within - below)
        for (low, below), (high, within) in itertools.pairwise([(0, 0), *buckets])
        if within >= batches / 2
    )
    detail = (
        f"from buckets; mean {number(1000 * seconds / batches)} ms for {rows / batches:.0f} rows"
    )
    return Row("Write batch, median", f"{number(1000 * median)} ms ({detail})")
