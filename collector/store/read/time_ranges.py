"""Splitting a time range into the parts that are cheapest to read.

Whole hours are read from hourly totals, what is left at each end from finer totals, and what is
left of a minute from the rows themselves.
"""

import sqlite3
from itertools import pairwise
from typing import NamedTuple

from collector.core.clock import HOUR, MINUTE
from collector.history import time_ranges
from collector.history.time_ranges import Extent, Part, Timeline, ceil, end_of, floor
from collector.model.keys import LAST_MS, SEQ_BITS
from collector.model.record import STATES
from collector.store import meta
from collector.store.write.totals import SPANS


class CountedPart(NamedTuple):
    span: int
    from_ms: int
    to_ms: int
    # If set, only for the queues and states whose newest deleted row lies between these times.
    swept_to: tuple[int, int] | None = None


def stored_parts(db: sqlite3.Connection, since: int | None, until: int | None) -> list[Part]:
    """The parts that hold exactly the stored rows of the range."""
    oldest = db.execute("select min(seq) >> ? from jobs", (SEQ_BITS,)).fetchone()[0] or 0
    return time_ranges.split(max(since or 0, floor(oldest, HOUR)), end_of(until), SPANS)


def seen_parts(
    db: sqlite3.Connection, since: int | None, until: int | None, step: int
) -> list[CountedPart]:
    """The parts that hold what was seen in the range, none of them across a step's border."""
    spans = [span for span in SPANS if step % span == 0]
    return _counted_parts(since or 0, end_of(until), spans, _minutes_from(db))


def attempt_parts(
    db: sqlite3.Connection, since: int | None, until: int | None, step: int, by_name: bool
) -> list[CountedPart]:
    """Like `seen_parts`, for attempts. Their totals have no names, so a name needs the rows."""
    start, end = since or 0, end_of(until)
    if by_name:
        return [CountedPart(*part) for part in time_ranges.split(start, end, [])]
    spans = [span for span in (MINUTE, HOUR) if step % span == 0]
    return _counted_parts(start, end, spans, floor(meta.get(db, meta.ATTEMPTS_SWEPT_TO), HOUR))


def _counted_parts(start: int, end: int, spans: list[int], minutes_from: int) -> list[CountedPart]:
    """Where a queue's rows are gone, only whole totals can be counted, so its range grows to them.

    That depends on how far the queue is swept: not to the range, into it, or to its last total.
    """
    if start >= end:
        return []
    first, last = (HOUR if ms < minutes_from else MINUTE for ms in (start, end))
    to_start, to_end = max(start, 1), max(start, floor(end, last), 1)
    cases = (
        (0, to_start - 1, start, end),
        (to_start, to_end - 1, floor(start, first), end),
        (to_end, LAST_MS, floor(start, first), ceil(end, last)),
    )
    # Cutting every case at the same places lets all queues be read at once between the edges.
    widest = spans[-1]
    cuts = (ceil(start, max(widest, first)), floor(end, max(widest, last)), minutes_from)
    swept_to: dict[Part, tuple[int, int]] = {}
    for least, most, low, high in cases:
        borders = sorted({low, high, *(cut for cut in cuts if low < cut < high)})
        for left, right in pairwise(borders) if least <= most else ():
            usable = sorted({*spans, HOUR}) if left < minutes_from else spans
            for part in time_ranges.split(left, right, usable):
                swept_to[part] = (swept_to.get(part, (least,))[0], most)
    return [
        CountedPart(*part, None if marks == (0, LAST_MS) else marks)
        for part, marks in swept_to.items()
    ]


def timeline(
    db: sqlite3.Connection, since: int | None, until: int | None, step: int | None, steps: int
) -> Timeline:
    oldest, newest = db.execute(
        """select min(start), (select max(seq) >> :bits from jobs) from (
          select min(start) as start from totals where split = 'error' and span = :span
          union all select min(start) from attempt_totals where span = :span
        )""",
        {"span": HOUR, "bits": SEQ_BITS},
    ).fetchone()
    return time_ranges.timeline(
        Extent(oldest, newest, _minutes_from(db)), since, until, step, steps
    )


def _minutes_from(db: sqlite3.Connection) -> int:
    return max(floor(meta.get(db, meta.swept_to(state)), HOUR) for state in STATES)
