"""The `gaps` table: where history may be missing, and how far repair has come."""

import sqlite3
from typing import Any, NamedTuple

from collector.core.clock import MINUTE, SECOND
from collector.model.record import FAILED, Gap, Repair
from collector.store.database import tables

OPEN = "open"
REPAIRED = "repaired"
PARTIAL = "partial"  # Repair is done, but jobs are missing or could not be counted.
UNSHIPPED = "unshipped"  # The one reason that is not a record.GapReason.

MAX_GAPS = 10_000
# Gaps are timed by the source's clock and jobs by the workers', so repair reads a bit beyond.
MARGIN_MS = 5 * SECOND
_JOIN_WITHIN_MS = 5 * MINUTE


class OpenGap(NamedTuple):
    id: int
    queue: str
    from_ms: int
    to_ms: int
    reason: str
    completed_to: int
    failed_to: int

    def read_to(self, state: str) -> int:
        return self.failed_to if state == FAILED else self.completed_to


def note(db: sqlite3.Connection, gap: Gap) -> None:
    start = gap.from_ms - MARGIN_MS
    # The cursor is written after the gaps, so this is still the counter from before this one.
    sql = "select id_counter, id_counter_ms from streams where queue = ?"
    counter, counted_at = db.execute(sql, (gap.queue,)).fetchone() or (0, 0)
    row = gap._asdict() | {"status": OPEN, "completed_to": start, "failed_to": start}
    changes = """status = 'open', jobs_missing = null, jobs_lost = jobs_lost + :jobs_lost,
      completed_to = iif(status = 'open', min(completed_to, :completed_to), :completed_to),
      failed_to = iif(status = 'open', min(failed_to, :failed_to), :failed_to)"""
    _add(db, row | {"id_counter": counter, "id_counter_ms": counted_at}, changes)


def note_unshipped(
    db: sqlite3.Connection, queue: str, from_ms: int, to_ms: int, rows: int | None, jobs: int | None
) -> None:
    """A gap in what ClickHouse has. The file cannot take those rows back, so repair skips it."""
    row = {"queue": queue, "from_ms": from_ms, "to_ms": to_ms, "reason": UNSHIPPED}
    row |= {"status": PARTIAL, "events_lost": rows, "jobs_missing": jobs or None}
    # A missing count of jobs is 0 where the rows are counted.
    changes = """jobs_missing = iif(events_lost + :events_lost,
      nullif(coalesce(jobs_missing, 0) + coalesce(:jobs_missing, 0), 0), null)"""
    _add(db, row | {"completed_to": 0, "failed_to": 0}, changes)


def _add(db: sqlite3.Connection, row: dict[str, Any], changes: str) -> None:
    """Store a gap, as part of a neighbour if it has one: a very short stream loses all the time."""
    joining = f"""
    update gaps set {changes}, from_ms = min(from_ms, :from_ms), to_ms = max(to_ms, :to_ms),
      events_lost = events_lost + :events_lost
    where id = (
      select max(id) from gaps where queue = :queue and reason = :reason
        and :from_ms <= to_ms + {_JOIN_WITHIN_MS} and :to_ms >= from_ms - {_JOIN_WITHIN_MS}
    )"""
    if not db.execute(joining, row).rowcount:
        tables(db).table("gaps").insert(row | {"jobs_recovered": 0})


def still_open(db: sqlite3.Connection) -> list[OpenGap]:
    columns = ", ".join(OpenGap._fields)
    rows = tables(db).table("gaps").rows_where("status = ?", [OPEN], "id", select=columns)
    return [OpenGap(**row) for row in rows]


def advance(db: sqlite3.Connection, repair: Repair, recovered: int) -> None:
    """Save repair's progress, unless the gap has meanwhile gained a span before where it began."""
    column = f"{repair.state.lower()}_to"
    db.execute(
        f"update gaps set jobs_recovered = jobs_recovered + ?1,"
        f" {column} = iif({column} < ?2, {column}, max(?2, ?3)) where id = ?4",
        (recovered, repair.from_ms, repair.to_ms, repair.gap_id),
    )


def close(db: sqlite3.Connection, gap: OpenGap, jobs_missing: int | None) -> bool:
    """End the repair, unless the gap has grown meanwhile. Only a count of 0 makes it whole."""
    result = {"status": REPAIRED if jobs_missing == 0 else PARTIAL, "missing": jobs_missing}
    sql = (
        "update gaps set status = :status, jobs_missing = :missing where id = :id"
        " and to_ms = :to_ms and completed_to >= :completed_to and failed_to >= :failed_to"
    )
    return bool(db.execute(sql, gap._asdict() | result).rowcount)
