"""Every console page on a million rows, while the collector takes 1,000 jobs a second."""

from collections.abc import Iterator
from statistics import median
from time import perf_counter

from benchmarks import histories, rig, timing
from benchmarks.load import Load
from benchmarks.report import Row, at_most, check, number
from tests.support import Hoofprint

_RATE = 1000


def run(bench: rig.Bench) -> Iterator[Row]:
    settings = histories.copy_for_collector(histories.history(bench.rows, fresh=True), bench.folder)
    with (
        rig.redis_with_queues(bench.folder) as redis,
        rig.following(redis, bench.folder, **settings) as app,
        rig.hoofprint(bench.folder, "serve", REDIS_URL=redis.url, **settings) as console,
    ):
        times: dict[str, list[float]] = {}
        pages = _pages(app)
        megabytes = 0.0
        with Load(redis, _RATE * bench.size(25, 4), _RATE) as load:
            for _ in rig.ticks(load, 0):
                for label, url in pages.items():
                    ms = _visit(console, url)
                    if load.running:
                        times.setdefault(label, []).append(ms)
                    megabytes = max(megabytes, rig.megabytes(console.pid))
            outcome = load.outcome()
        rig.check_recorded(app, outcome.finishes)
    check(len(times) == len(pages), f"The load ended after {len(times)} of {len(pages)} pages.")
    yield outcome.reached(_RATE, "Console")
    for label, visits in times.items():
        detail = f"slowest of {len(visits)}; median {number(median(visits))} ms"
        yield at_most(f"Console: {label}", max(visits), 300, " ms", detail)
    yield at_most("Console: its memory", megabytes, 120, " MB")


def _visit(console: Hoofprint, url: str) -> float:
    started = perf_counter()
    page = timing.fetch(console, url).text
    ms = 1000 * (perf_counter() - started)
    check("timed out" not in page, f"{url} shows a time-out.")
    return ms


def _pages(app: Hoofprint) -> dict[str, str]:
    return {"overview": "/", "search": "/console", "live queues": "/queues"}
