"""Times, durations and counts as the pages show them."""

import json
import re
from collections.abc import Mapping
from typing import Any

from markupsafe import Markup, escape

from collector.core.clock import DAY, HOUR, MINUTE, SECOND, now_ms
from collector.core.wording import counted, iso, show_duration, some_of
from collector.history.incidents import compared, has_various_errors, job_filters
from collector.history.statement import Names, Note, gap_note
from collector.model.record import FAILED
from collector.model.status_text import status_text
from collector.query.filters import exact

UNKNOWN = "–"
# Where the clock ends in an ISO time. console.js keeps the same length.
_PRECISIONS = {"ms": 23, "second": 19, "minute": 16}
_UNITS = ((DAY, "d"), (HOUR, "h"), (MINUTE, "min"), (SECOND, "s"))
_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


def when(time_ms: int | None, precision: str = "second") -> str:
    """A time with date and zone. The browser rewrites it in the viewer's zone."""
    if not time_ms:
        return UNKNOWN
    text = iso(time_ms)
    return Markup(
        f'<time datetime="{text}" title="{text}"><span class="dim">{text[:10]}</span>'
        f' <span>{text[11 : _PRECISIONS[precision]]}</span> <span class="dim">UTC</span></time>'
    )


def worded(note: Note) -> Markup:
    """A note of the statement of coverage."""

    def named(names: Names) -> str:
        return str(escape(names.named()))

    return Markup(note.text(when, named, lambda words: str(with_code(words))))


def with_code(words: str) -> Markup:
    """Our own words, in which text in backticks is code."""
    return Markup(re.sub("`(.*?)`", r"<code>\1</code>", str(escape(words))))


def duration(ms: float | None) -> str:
    return UNKNOWN if ms is None else show_duration(ms)


def ago(time_ms: int) -> str:
    elapsed = now_ms() - time_ms
    for size, unit in _UNITS:
        if elapsed >= size:
            return f"{elapsed // size:,} {unit} ago"
    return "just now"


def number(count: int | None) -> str:
    return UNKNOWN if count is None else f"{count:,}"


def share(part: float, whole: float = 1) -> str:
    """A percentage that is 0% or 100% only when it is exactly that."""
    if not whole:
        return UNKNOWN
    percent = 100 * part / whole
    if 0 < percent < 0.1:
        return "<0.1%"
    return ">99.9%" if 99.9 < percent < 100 else f"{round(percent, 1):g}%"


def change(now: int, before: int) -> str:
    """By how much a count has moved: a percentage, or a factor once it has doubled."""
    if not before:
        return "from 0"
    if now < 2 * before:
        return share(abs(now - before), before)
    return f"×{now / before:.1f}" if now < 10 * before else f"×{now // before:,}"


def outcome(job: Any) -> str:
    """`failed`, `recovered` or `completed`: the badge of a finish, and its colour."""
    if job["state"] == FAILED:
        return "failed"
    return "recovered" if job["errored"] else "completed"


def dashed(state: str) -> str:
    """A live state as BullMQ, the URLs and the style sheets spell it."""
    return state.replace("_", "-")


def in_words(state: str) -> str:
    return re.sub("[_-]", " ", state).capitalize()


def own_instance(row: Mapping[str, Any]) -> str | None:
    """A row's instance as a filter. The rows of a single history have none."""
    return exact(row["instance"]) if row.get("instance") else None


def quoted(text: str) -> str:
    """Any text as one term of a query."""
    return json.dumps(text, ensure_ascii=False)


def uncoloured(text: str) -> str:
    """An error or a log without the codes that colour it in a terminal."""
    return _TERMINAL_CODES.sub("", text)


def headline(stack: str) -> str:
    """A stack's message, which Python puts last and JavaScript first."""
    lines = uncoloured(stack).strip().splitlines() or [""]
    line = lines[-1 if lines[0].startswith("Traceback") else 0]
    return re.sub(r"^(\w+\.)+(?=\w+:)", "", line[:200])


def is_stack(text: str) -> bool:
    """Python's bullmq stores `NoneType: None` when nothing was raised, as for a failed parent."""
    return text.strip() not in ("", "NoneType: None")


FILTERS = (
    *(iso, when, duration, ago, number, counted, share, quoted, own_instance, has_various_errors),
    *(outcome, dashed, in_words, exact, headline, is_stack, status_text, some_of, uncoloured),
    *(worded, with_code, compared, job_filters, gap_note, change),
)
