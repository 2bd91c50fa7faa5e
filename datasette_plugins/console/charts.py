"""Charts as SVG. Widths are percentages, so that they fit any screen without stretching text.

They are drawn here because a template takes five times as long over their hundreds of shapes.
"""

from collections.abc import Iterable, Iterator

from markupsafe import Markup, escape

from collector.history.coverage import GapRow
from collector.history.error_groups import is_counted_by_attempts
from collector.history.statement import unrepaired
from datasette_plugins.console.display import duration
from datasette_plugins.console.page_url import PageUrl
from datasette_plugins.console.pages import Row
from datasette_plugins.console.timeline import Axis, Span

_MOST_GAPS = 50
_THINNEST_BAR = 1.5
_SPARK_HEIGHT = 22


def bars(
    steps: list[Row], upper: str, height: int, target: PageUrl, gaps: list[GapRow], label: str
) -> Markup:
    """Each step's failed jobs, and on top of them its `upper` ones: completed or recovered."""
    top = _round_top(max(step["failed"] + step[upper] for step in steps))
    shapes = [
        f'<line x2="100%" y1="{y}" y2="{y}"/>'
        f'<text x="-8" y="{y + 4}" text-anchor="end">{top * (2 - part) // 2:,}</text>'
        for part, y in enumerate((0, height / 2, height))
    ]
    shapes += _stacks(steps, upper, height, top, target)
    axis = Axis(steps[0]["time_ms"], len(steps) * steps[0]["step_ms"])
    for gap in unrepaired(gaps)[:_MOST_GAPS]:
        left, width = axis.percent(gap["from_ms"], gap["to_ms"])
        shapes.append(
            f'<rect class="gap" x="{left}%" width="{max(width, 0.3)}%" height="{height}"/>'
        )
    return _svg(f'class="chart" height="{height}"', label, shapes)


def _stacks(steps: list[Row], upper: str, height: int, top: int, target: PageUrl) -> Iterator[str]:
    slot = 100 / len(steps)
    asked = target.filters()
    for index, step in enumerate(steps):
        low, high = (
            step[series] and max(height * step[series] / top, _THINNEST_BAR)
            for series in ("failed", upper)
        )
        if not (low or high):
            continue
        across = f'x="{(index + 0.1) * slot:.3f}%" width="{0.8 * slot:.3f}%"'
        # The first and last steps may reach beyond the range, but count only what is within it.
        start, end = step["time_ms"], step["time_ms"] + step["step_ms"]
        jobs = target.replace(
            since_ms=max(start, asked.since_ms or start), until_ms=min(end, asked.until_ms or end)
        )
        yield (
            f'<a href="{escape(jobs)}" tabindex="-1"><title data-from="{step["time_ms"]}">'
            f"{step['completed']:,} completed, {step['recovered']:,} of them recovered; "
            f'{step["failed"]:,} failed</title><rect class="slot" {across} height="{height}"/>'
            f'<rect class="bar failed" {across} y="{height - low:.1f}" height="{low:.1f}"/>'
            f'<rect class="bar {upper}" {across} y="{height - low - high:.1f}"'
            f' height="{high:.1f}"/></a>'
        )


def _round_top(peak: int) -> int:
    """The least round number above a chart's peak whose half is whole too."""
    size = 10 ** max(0, len(str(peak)) - 2)
    steps = (2, 4, 6, 8, 10, 12, 16, 20, 24, 30, 40, 50, 60, 80, 100)
    return int(next(step * size for step in steps if step * size >= peak))


def spark(group: Row) -> Markup:
    """An error group's trend."""
    counts = group["attempts_trend" if is_counted_by_attempts(group) else "trend"]
    tone = "recovered" if 0 < group["recovered"] == group["count"] else "failed"
    peak = max(counts, default=0) or 1
    heights = {x: 2 + (_SPARK_HEIGHT - 2) * n / peak for x, n in enumerate(counts) if n}
    return _svg(
        f'class="spark {tone}" viewBox="0 0 {len(counts)} {_SPARK_HEIGHT}"'
        ' preserveAspectRatio="none"',
        f"Trend, at most {peak:,} in one step",
        (
            f'<rect x="{x}" y="{_SPARK_HEIGHT - height:.1f}" width=".78" height="{height:.1f}"/>'
            for x, height in heights.items()
        ),
    )


def track(axis: Axis, spans: Iterable[Span | tuple[str, str, int, int]]) -> Markup:
    shapes = []
    for label, look, start, end in (span[:4] for span in spans):
        left, width = axis.percent(start, end)
        shapes.append(
            f'<rect class="{escape(look)}" x="{left}%" width="{width or 0.01}%">'
            f"<title>{escape(label)}: {duration(end - start)}</title></rect>"
        )
    return _svg('class="track"', "Timeline", shapes)


def _svg(attributes: str, label: str, shapes: Iterable[str]) -> Markup:
    opening = f'<svg {attributes} role="img" aria-label="{escape(label)}">'
    return Markup(f"{opening}{''.join(shapes)}</svg>")
