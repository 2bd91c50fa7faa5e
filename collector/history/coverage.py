"""Why a search may have found nothing though the job ran, in sentences."""

import sqlite3
from collections.abc import Iterator

from collector.clock import MINUTE, now_ms
from collector.history import meta
from collector.history.database import as_json
from collector.history.filters import Filters
from collector.history.gaps import REPAIRED
from collector.history.schema import LAST_MS, SEQ_BITS, STATES
from collector.wording import counted, show_time, some_of

_GAPS_SHOWN = 10
_IN_QUEUE = "(:queues = 'null' or queue in (select value from json_each(:queues)))"


def caveats(db: sqlite3.Connection, filters: Filters) -> Iterator[str]:
    until = LAST_MS if filters.until_ms is None else filters.until_ms
    scope = {"queues": as_json(filters.queue), "since": filters.since_ms or 0, "until": until}
    yield from _recording(db, filters, scope)
    for state, swept_to in expired(db, filters).items():
        yield f"Retention has deleted the {state.lower()} jobs up to {show_time(swept_to)}."
    yield from _gaps(db, scope)
    if since := unread_since(db, filters):
        yield f"No collector has been reading every queue since {show_time(since)}."
    if filters.q:
        (lacking,) = db.execute(
            "select coalesce(sum(stored - with_payload), 0) from totals"
            " where split = 'error' and span = 3600000"
            f" and start > :since - span and start < :until and {_IN_QUEUE}",
            scope,
        ).fetchone()
        if lacking:
            yield f"No payload was there to search for {counted(lacking, 'job')} of those hours."


def expired(db: sqlite3.Connection, filters: Filters) -> dict[str, int]:
    """The states of which retention may have deleted matches, each with the time it has reached."""
    wanted = (state for state in STATES if filters.state in (None, state))
    swept = {state: meta.get(db, meta.swept_to(state)) for state in wanted}
    return {state: time_ms for state, time_ms in swept.items() if time_ms > (filters.since_ms or 0)}


def unread_since(db: sqlite3.Connection, filters: Filters) -> int | None:
    """When the collector stopped or lost Redis, if it is still away and the range goes further.

    That is no gap yet, since the streams may cover it, but it would look like quiet queues.
    """
    last: int = meta.get(db, meta.READING_AT)
    is_away = 0 < last < now_ms() - MINUTE
    return last if is_away and (filters.until_ms is None or filters.until_ms > last) else None


def _recording(db: sqlite3.Connection, filters: Filters, scope: dict[str, object]) -> Iterator[str]:
    starts = db.execute(
        f"select min(recorded_since), queue from streams where {_IN_QUEUE} group by 2 order by 1",
        scope,
    ).fetchall()
    if starts:
        (first, _), (last, queue) = starts[0], starts[-1]
        later = last // 1000 > max(first, filters.since_ms or 0) // 1000
        addition = f"; the latest queue, {queue}, since {show_time(last)}" if later else ""
        yield f"History is recorded since {show_time(first)}{addition}."
    elif not filters.queue:
        (oldest,) = db.execute("select min(seq) from jobs").fetchone()
        copied = f" Its oldest job is of {show_time(oldest >> SEQ_BITS)}." if oldest else ""
        yield f"No collector has followed a queue into this file.{copied}"
    followed = {queue for _, queue in starts}
    if unknown := [queue for queue in filters.queue or () if queue not in followed]:
        others = [queue for (queue,) in db.execute("select distinct queue from streams order by 1")]
        known = f" It has followed {some_of(others)}." if others else ""
        yield f"No collector has followed {some_of(unknown)} into this file.{known}"


def _gaps(db: sqlite3.Connection, scope: dict[str, object]) -> Iterator[str]:
    gaps = db.execute(
        "select queue, from_ms, to_ms, reason, status from gaps where status != :repaired"
        f" and to_ms >= :since and from_ms < :until and {_IN_QUEUE} order by to_ms desc",
        scope | {"repaired": REPAIRED},
    ).fetchall()
    for queue, from_ms, to_ms, reason, status in gaps[:_GAPS_SHOWN]:
        span = f"from {show_time(from_ms)} to {show_time(to_ms)}"
        yield f"Jobs of {queue} may be missing {span} ({reason}, {status})."
    if len(gaps) > _GAPS_SHOWN:
        yield f"/v1/gaps lists {counted(len(gaps) - _GAPS_SHOWN, 'older gap')}."
