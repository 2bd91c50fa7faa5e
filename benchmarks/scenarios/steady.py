"""Ingest at 2,000 jobs a second while retention deletes as fast and readers are busy.

Rows are kept for 15 s and swept every 3 s, so that the file turns over six times. A size has
levelled off if its peak in the last third of the run is within 10% of the peak before that.
"""

import itertools
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from benchmarks import rig, workload
from benchmarks.load import Load
from benchmarks.report import Row, at_most, check, number
from collector.store.disk import bytes_on_disk
from tests.support import Hoofprint

_RATE = 2000
_READERS = 2
_READER_PAUSE_SECONDS = 0.1  # Without it, readers would take the cores that make the load.
_READS = (
    f"/v1/search?q={workload.IN_EVERY_PAYLOAD}",
    "/v1/stats/job-names",
    "/v1/search?q=cus_13&state=Completed",
    "/v1/stats/durations",
    "/v1/search?state=Failed",
    "/v1/errors",
)


def run(bench: rig.Bench) -> Iterator[Row]:
    seconds = bench.size(90, 6)
    settings = {
        "STORE_COMPLETED_TTL_HOURS": f"{seconds / 6 / 3600:.6f}",
        "STORE_FAILED_TTL_HOURS": f"{seconds / 6 / 3600:.6f}",
        "STORE_SWEEP_SECONDS": seconds / 30,
    }
    count = _RATE * seconds
    with (
        rig.redis_with_queues(bench.folder) as redis,
        rig.following(redis, bench.folder, **settings) as app,
        rig.hoofprint(bench.folder, "serve") as console,
        ThreadPoolExecutor(_READERS) as readers,
        Load(redis, count, _RATE, auto_remove=True) as load,
    ):
        reads = [readers.submit(_read, console, load) for _ in range(_READERS)]
        samples = [_sizes(app, console) for _ in rig.ticks(load, 0.25)]
        outcome = load.outcome()
        yield outcome.reached(_RATE, "Steady state")
        time.sleep(1)
        rig.check_no_gaps(app)
        with rig.reader(app.db_path) as db:
            app.wait_until(lambda: rig.finishes_seen(db) == count, timeout=30)
        deleted = app.metric("bullderdash_store_sweep_deleted_total")
        check(deleted > count / 2, f"Retention deleted only {deleted:,.0f} of {count:,} rows.")
        requests = sum(read.result() for read in reads) / outcome.seconds
        detail = f"of {count:,}; {deleted:,.0f} expired; {number(requests)} reads/s"
        dropped = app.metric("bullderdash_store_writes_dropped_total")
        yield at_most("Steady state: finishes dropped", dropped, 0, "", detail)
    split = len(samples) * 2 // 3
    for name in samples[0]:
        sizes = [sample[name] for sample in samples]
        before, after = max(sizes[:split]), max(sizes[split:])
        detail = f"{number(before)} MB, then {number(after)} MB"
        yield at_most(f"Steady state: growth of {name}", after / before, 1.1, " ×", detail)


def _sizes(app: Hoofprint, console: Hoofprint) -> dict[str, float]:
    return {
        "the file": bytes_on_disk(app.db_path, [""]) / rig.MB,
        "the collector's memory": rig.megabytes(app.pid),
        "the console's memory": rig.megabytes(console.pid),
    }


def _read(console: Hoofprint, load: Load) -> int:
    paths = zip(itertools.cycle(_READS), rig.ticks(load, _READER_PAUSE_SECONDS))
    return len([console.json(path) is None for path, _ in paths])
