"""Splitting a time range into the parts that are cheapest to read.

Whole hours are read from hourly totals, what is left at each end from finer totals, and what is
left of a minute from the rows themselves.
"""

import sqlite3

from collector.core.clock import HOUR, MINUTE
from collector.history import time_ranges
from collector.history.time_ranges import ROWS, Extent, Part, Timeline, ceil, end_of, floor
from collector.model.keys import SEQ_BITS
from collector.model.record import STATES
from collector.store import meta
from collector.store.write.totals import SPANS


def stored_parts(db: sqlite3.Connection, since: int | None, until: int | None) -> list[Part]:
    """The parts that hold exactly the stored rows of the range."""
    oldest = db.execute("select min(seq) >> ? from jobs", (SEQ_BITS,)).fetchone()[0] or 0
    return _split(max(since or 0, floor(oldest, HOUR)), end_of(until), HOUR)


def seen_parts(
    db: sqlite3.Connection, since: int | None, until: int | None, step: int
) -> list[Part]:
    """The parts that hold what was seen in the range, none of them across a step's border.

    Where retention has deleted a state's rows, only whole totals can be counted, so the range
    grows to their borders for that state.
    """
    widest = max(span for span in SPANS if step % span == 0)
    border = HOUR if widest == HOUR else MINUTE
    start, end = since or 0, end_of(until)
    if start >= end:
        return []
    states: dict[Part, list[str]] = {}
    for state in STATES:
        swept_to = meta.get(db, meta.swept_to(state))
        if start > swept_to:
            parts = _split(start, end, widest)
        else:
            high = ceil(end, border) if floor(end, MINUTE) <= swept_to else end
            # Split off the first span, so that the rest equals the other state's parts and both
            # are read at once.
            middle = min(ceil(start, border), high)
            parts = _split(floor(start, border), middle, border) + _split(middle, high, widest)
        for part in parts:
            states.setdefault(part, []).append(state)
    return [part._replace(state=None if both else one) for part, (one, *both) in states.items()]


def attempt_parts(
    db: sqlite3.Connection, since: int | None, until: int | None, step: int, by_name: bool
) -> list[Part]:
    """Like `seen_parts`, for attempts. Their totals have no names, so a name needs the rows."""
    start, end = since or 0, end_of(until)
    if by_name or start >= end:
        return _split(start, end, ROWS)
    swept_to = meta.get(db, meta.ATTEMPTS_SWEPT_TO)
    if swept_to and start <= swept_to:
        # Only the hours outlive the rows, so up to there the range grows to whole hours.
        expired_to = min(ceil(swept_to + 1, HOUR), ceil(end, HOUR))
        expired = [Part(HOUR, floor(start, HOUR), expired_to)]
        return expired + attempt_parts(db, expired_to, end, step, by_name)
    parts = _split(start, end, HOUR if step % HOUR == 0 else MINUTE)
    return [p._replace(span=MINUTE) if MINUTE < p.span < HOUR else p for p in parts]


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
    minutes_from = max(floor(meta.get(db, meta.swept_to(state)), HOUR) for state in STATES)
    return time_ranges.timeline(Extent(oldest, newest, minutes_from), since, until, step, steps)


def _split(start: int, end: int, widest: int) -> list[Part]:
    return time_ranges.split(start, end, [span for span in SPANS if span <= widest])
