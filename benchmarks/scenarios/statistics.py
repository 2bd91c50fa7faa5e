"""Job names, time series, durations and error groups on a million rows, against GROUP BY."""

from collections.abc import Iterator

from benchmarks import histories, questions, timing
from benchmarks.report import Row
from benchmarks.rig import Bench


def run(bench: Bench) -> Iterator[Row]:
    asked = questions.statistics(histories.history(bench.rows))
    return timing.race(bench, "Statistics", asked, speedup=30, most_ms=150)
