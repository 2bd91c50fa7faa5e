"""Charts as SVG. Widths are percentages, so that they fit any screen without stretching text.

They are drawn here because a template takes five times as long over their hundreds of shapes.
"""

from collections.abc import Iterable

from markupsafe import Markup, escape

from collector.history.error_groups import throws
from datasette_plugins.console.parts.display import duration
from datasette_plugins.console.parts.pages import Row
from datasette_plugins.console.parts.timeline import Axis, Span

_SPARK_HEIGHT = 22


def spark(group: Row) -> Markup:
    """An error group's trend."""
    counts = throws(group)
    tone = "recovered" if 0 < group["recovered"] == group["count"] else "failed"
    peak = max(counts, default=0) or 1
    heights = {x: 2 + (_SPARK_HEIGHT - 2) * n / peak for x, n in enumerate(counts) if n}
    return svg(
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
    return svg('class="track"', "Timeline", shapes)


def svg(attributes: str, label: str, shapes: Iterable[str]) -> Markup:
    opening = f'<svg {attributes} role="img" aria-label="{escape(label)}">'
    return Markup(f"{opening}{''.join(shapes)}</svg>")
