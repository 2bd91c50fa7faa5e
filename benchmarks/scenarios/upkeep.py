"""A backup and a purge of a million rows, beside a collector that takes 1,000 jobs a second."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from benchmarks import histories, rig, synthetic
from benchmarks.load import Load
from benchmarks.report import Row, at_most, check, number
from collector.core.clock import now_ms
from tests.support import Hoofprint

_RATE = 1000


def run(bench: rig.Bench) -> Iterator[Row]:
    settings = histories.copy_for_collector(histories.history(bench.rows), bench.folder)
    old = ("--until", str(now_ms()))  # So that every finish of the load must be there at the end.
    with (
        rig.redis_with_queues(bench.folder) as redis,
        rig.following(redis, bench.folder, **settings) as app,
        Load(redis, _RATE * bench.size(300, 45), _RATE) as load,
    ):
        yield _timed(app, load, "backup", str(bench.folder / "backup.db"))
        yield _timed(app, load, "purge", "cus_1317", *old, "--yes")
        outcome = load.outcome()
        finishes = len(outcome.finishes)
        app.wait_until(lambda: app.count("worker not glob ?", f"{synthetic.WORKER}*") == finishes)
        recovered = app.metric("hoofprint_history_jobs_recovered_total")
        dropped = app.metric("bullderdash_store_writes_dropped_total")
        detail = f"of {finishes:,}; {recovered:,.0f} came by repair"
        yield at_most("Upkeep: finishes dropped", dropped, 0, "", detail)
        yield outcome.reached(_RATE, "Upkeep")


def _timed(app: Hoofprint, load: Load, *arguments: str) -> Row:
    started = wrote_at = time.monotonic()
    writes, pause = None, 0.0
    with ThreadPoolExecutor() as pool:
        call = pool.submit(app.call, *arguments, timeout=600)
        while not call.done():
            if writes != (writes := app.metric("bullderdash_store_writes_total")):
                wrote_at = time.monotonic()
            pause = max(pause, time.monotonic() - wrote_at)
            time.sleep(0.1)
    check(call.result().returncode == 0, call.result().stderr)
    check(load.running, f"The load ended during the {arguments[0]}.")
    detail = f"it took {number(time.monotonic() - started)} s"
    return at_most(
        f"Upkeep: the longest pause in writing during {arguments[0]}", pause, 2, " s", detail
    )
