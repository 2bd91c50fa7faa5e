"""What retention has deleted: for each queue, the span of its finishes and attempts that are gone.

Counts outlive their rows. Within a span, a job that arrives late may thus be counted already,
and a time range can be counted only in whole minutes or hours.
"""

import sqlite3
from collections.abc import Iterable
from typing import Any

from collector.model.keys import SEQ_BITS
from collector.store.bulk_sql import insert_rows, select_rows
from collector.store.database import as_json

ATTEMPTS = "attempts"  # A kind of row, as the states of finishes are.


def note(db: sqlite3.Connection, rows: Iterable[tuple[str, str, int]]) -> None:
    """Widen the spans to these rows, each a kind, a queue and a key, in the order of their keys."""
    spans: dict[tuple[str, str], list[int]] = {}
    for kind, queue, seq in rows:
        spans.setdefault((kind, queue), [seq >> SEQ_BITS] * 2)[1] = seq >> SEQ_BITS
    insert_rows(
        db,
        "insert into swept",
        [(*key, *span) for key, span in spans.items()],
        """on conflict do update
        set from_ms = min(from_ms, excluded.from_ms), to_ms = max(to_ms, excluded.to_ms)""",
    )


def spans(
    db: sqlite3.Connection, kind: str, queues: Iterable[str] | None = None, after_ms: int = -1
) -> dict[str, range]:
    """By queue, the times from its oldest deleted row to its newest, if that is after a time."""
    found = select_rows(db, "queue, from_ms, to_ms", *_chosen(kind, queues, after_ms))
    return {queue: range(first, last + 1) for queue, first, last in found}


def newest(db: sqlite3.Connection, kind: str, queues: Iterable[str] | None = None) -> int:
    """The time of the newest deleted row of these queues, or 0."""
    source, *values = _chosen(kind, queues, 0)
    return int(db.execute(f"select max(to_ms) from {source}", values).fetchone()[0] or 0)


def _chosen(kind: str, queues: Iterable[str] | None, after_ms: int) -> tuple[Any, ...]:
    if queues is None:
        return "swept where kind = ? and to_ms > ?", kind, after_ms
    source = "swept where kind = ? and +to_ms > ? and queue in (select value from json_each(?))"
    return source, kind, after_ms, as_json(list(queues))
