"""Charts over time. The macro `chart` of _charts.html puts one on a page."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from markupsafe import Markup, escape

from collector.core.clock import DAY, HOUR, MINUTE, SECOND
from collector.history.time_ranges import ceil
from datasette_plugins.console.parts.charts import svg
from datasette_plugins.console.parts.display import duration, number
from datasette_plugins.console.parts.marks import Mark
from datasette_plugins.console.parts.page_url import PageUrl
from datasette_plugins.console.parts.timeline import Axis

# Each step has `time_ms`, `step_ms` and a value for each series, which may be None.
Steps = Sequence[Mapping[str, Any]]

_THINNEST_BAR = 1.5
_MOST_TICKS = 6
_ROUND_TIMES = (
    *(count * MINUTE for count in (1, 2, 5, 10, 15, 30)),
    *(count * HOUR for count in (1, 2, 3, 6, 12)),
    *(count * DAY for count in (1, 2, 7, 14, 28)),
)


class Series(NamedTuple):
    key: str
    label: str
    look: str  # CSS classes: `bar`, `curve` or `area`, and the colour. Bars are stacked.


class Chart(NamedTuple):
    label: str
    series: tuple[Series, ...]
    narrows: Mapping[str, str] = {}  # What it adds to the address of the jobs behind it.
    is_duration: bool = False

    def show(self, value: int) -> str:
        return duration(value) if self.is_duration and value else number(value)


def _times(label: str, kind: str, colour: str) -> Chart:
    series = (
        Series(f"{kind}_p95_ms", "p95", f"area {colour}"),
        Series(f"{kind}_avg_ms", "average", "curve plain"),
    )
    return Chart(label, series, {"_sort_desc": f"{kind}_ms"}, is_duration=True)


_FAILED = Series("failed", "failed", "bar failed")
_FINISHES = (_FAILED, Series("completed", "completed", "bar completed"))
_LONGEST_WAITS = {"_sort_desc": "wait_ms"}
# The charts of the rows of `Statistics.timeseries`.
CHARTS = {
    "finishes": Chart("Finishes over time", _FINISHES),
    "throughput": Chart("Finishes over time", (*_FINISHES, Series("added", "added", "curve new"))),
    "failures": Chart(
        "Failed and recovered jobs over time",
        (_FAILED, Series("recovered", "recovered", "bar recovered")),
        {"errored": "true"},
    ),
    "depth": Chart(
        "Waiting jobs over time", (Series("waiting", "waiting", "area waiting"),), _LONGEST_WAITS
    ),
    "oldest_wait": Chart(
        "The oldest wait over time",
        (Series("oldest_wait_ms", "oldest wait", "area prioritized"),),
        _LONGEST_WAITS,
        is_duration=True,
    ),
    "wait": _times("Waits over time", "wait", "delayed"),
    "run": _times("Runs over time", "duration", "active"),
}


def draw(chart: Chart, steps: Steps, jobs: PageUrl, marks: Sequence[Mark], height: int) -> Markup:
    """A click on a step, or a drag over several, opens `jobs` for that time."""
    jobs, axis = jobs.replace(**chart.narrows), _axis(steps)
    bars = [series for series in chart.series if series.look.startswith("bar")]
    curves = [series for series in chart.series if series not in bars]
    stacked = (sum(step[series.key] for series in bars) for step in steps)
    peak = max(*stacked, *(step[series.key] or 0 for step in steps for series in curves), 1)
    top = _round_duration(peak) if chart.is_duration else _round_count(peak)
    shapes = [
        f'<line x2="100%" y1="{y}" y2="{y}"/>'
        f'<text x="-8" y="{y + 4}" text-anchor="end">{chart.show(top * (2 - part) // 2)}</text>'
        for part, y in enumerate((0, height / 2, height))
    ]
    shapes += _slots(chart, bars, steps, jobs, height, top)
    shapes += [_curve(series, steps, height, top) for series in curves]
    shapes += [_mark(mark, axis, height) for mark in marks]
    timing = (
        f'data-start="{axis.start}" data-step="{steps[0]["step_ms"]}" data-steps="{len(steps)}"'
    )
    attributes = f'class="chart" height="{height}" data-jobs="{escape(jobs)}" {timing}'
    return svg(attributes, chart.label, shapes)


def ticks(steps: Steps) -> list[tuple[int, float]]:
    """A few round times, each with its place in percent."""
    axis = _axis(steps)
    least = axis.length // _MOST_TICKS
    every = next((size for size in _ROUND_TIMES if size >= least), ceil(least, DAY))
    places = [
        (time_ms, axis.percent(time_ms, time_ms)[0])
        for time_ms in range(ceil(axis.start, every), axis.start + axis.length, every)
    ]
    return [(time_ms, place) for time_ms, place in places if place < 97]  # Or it would be cut.


def _axis(steps: Steps) -> Axis:
    return Axis(steps[0]["time_ms"], len(steps) * steps[0]["step_ms"])


def _slots(
    chart: Chart, bars: list[Series], steps: Steps, jobs: PageUrl, height: int, top: int
) -> Iterator[str]:
    """A link for each step that has a value, with its bars."""
    slot, asked = 100 / len(steps), jobs.filters()
    bare = escape(jobs.replace(since_ms=None, until_ms=None))
    address = f"{bare}{'&amp;' if '?' in bare else '?'}"
    for index, step in enumerate(steps):
        if not (present := [series for series in chart.series if step[series.key]]):
            continue
        # The first and last steps may reach beyond the range, but count only what is within it.
        start, end = step["time_ms"], step["time_ms"] + step["step_ms"]
        since, until = max(start, asked.since_ms or start), min(end, asked.until_ms or end)
        values = ", ".join(f"{chart.show(step[each.key])} {each.label}" for each in present)
        yield (
            f'<a href="{address}since_ms={since}&amp;until_ms={until}" tabindex="-1">'
            f'<title data-from="{start}">{escape(values)}</title>'
        )
        floor = float(height)
        for series in (series for series in bars if series in present):
            size = max(height * step[series.key] / top, _THINNEST_BAR)
            floor -= size
            yield (
                f'<rect class="{series.look}" x="{(index + 0.1) * slot:.2f}%"'
                f' width="{0.8 * slot:.2f}%" y="{floor:.1f}" height="{size:.1f}"/>'
            )
        across = f'x="{index * slot:.2f}%" width="{slot:.2f}%"'
        yield f'<rect class="slot" {across} height="{height}"/></a>'


def _curve(series: Series, steps: Steps, height: int, top: int) -> str:
    """It breaks off where a step has no value."""
    values = enumerate(step[series.key] for step in steps)
    line = area = ""
    for is_unknown, run in groupby(values, lambda value: value[1] is None):
        if not is_unknown:
            points = [(x, f"{height - height * value / top:.1f}") for x, value in run]
            (left, first), (last, _) = points[0], points[-1]
            path = f"{left},{first} {' '.join(f'{x + 0.5},{y}' for x, y in points)} h.5"
            line += f"M{path}"
            area += f"M{left},{height} {path} L{last + 1},{height}z"
    filled = f'<path class="under" d="{area}"/>' if series.look.startswith("area") else ""
    return (
        f'<svg class="{series.look}" viewBox="0 0 {len(steps)} {height}"'
        f' preserveAspectRatio="none">{filled}<path d="{line}"/></svg>'
    )


def _mark(mark: Mark, axis: Axis, height: int) -> str:
    """A band or a line through the chart, and above it the handle that tells what it is."""
    if not axis.start - 1 < (mark.to_ms or mark.from_ms) or mark.from_ms > axis.start + axis.length:
        return ""
    left, width = axis.percent(mark.from_ms, mark.to_ms or mark.from_ms)
    across = f'x="{left}%" width="{max(width, 0.3)}%"'
    through = f'<rect class="band" {across} y="-6" height="{height + 6}"/>'
    handle = f'<rect {across} y="-11" height="5" rx="2"/>'
    if mark.to_ms is None:
        through = f'<line x1="{left}%" x2="{left}%" y1="-6" y2="{height}"/>'
        handle = f'<circle cx="{left}%" cy="-8" r="4"/>'
    address = f' href="{escape(mark.url)}"' if mark.url else ""
    return (
        f'<g class="mark {escape(mark.look)}">{through}<a{address} tabindex="-1">'
        f'<title data-from="{mark.from_ms}">{escape(mark.label)}</title>{handle}</a></g>'
    )


def _round_count(peak: int) -> int:
    """The least round number above a chart's peak whose half is whole too."""
    size = 10 ** max(0, len(str(peak)) - 2)
    steps = (2, 4, 6, 8, 10, 12, 16, 20, 24, 30, 40, 50, 60, 80, 100)
    return int(next(step * size for step in steps if step * size >= peak))


def _round_duration(peak: int) -> int:
    unit = next((unit for unit in (DAY, HOUR, MINUTE, SECOND) if peak > unit), 1)
    return _round_count(-(-peak // unit)) * unit
