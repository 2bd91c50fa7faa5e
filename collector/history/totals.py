"""Totals per minute and per hour, kept in step with the rows."""

import sqlite3
from collections.abc import Iterable, Iterator
from typing import Any

from collector.clock import HOUR, MINUTE
from collector.history import histogram
from collector.history.database import as_json, insert_rows, select_rows
from collector.history.record import Record
from collector.history.schema import OTHER_NAME

SPANS = (MINUTE, HOUR)
NAMES_KEPT = 100  # Per queue, state and hour, once the rows are gone.

Key = tuple[int, int, str, str, str, str]
# stored, with_payload, seen, errored; count, sum and max of run, then of wait; two histograms.
Total = tuple[int, int, int, int, int, int, int, int, int, int, bytes, bytes]

_KEY = "span, start, state, queue, name, error_group"
_FIGURES = (
    "stored, with_payload, seen, errored, run_count, run_sum, run_max,"
    " wait_count, wait_sum, wait_max, hex(run_histogram), hex(wait_histogram)"
)
_KEY_FROM_JSON = "value->>0, value->>1, value->>2, value->>3, value->>4, value->>5"


def count(db: sqlite3.Connection, rows: Iterable[tuple[Record, bool, str]]) -> None:
    """Add new rows, each with its `errored` flag and error group."""
    minutes: dict[tuple[int, str, str, str, str], list[Any]] = {}
    for record, errored, group in rows:
        minute = (record.finished_at // MINUTE, record.state, record.queue, record.name, group)
        if (tally := minutes.get(minute)) is None:
            tally = minutes[minute] = [0, 0, 0, [], []]
        tally[0] += 1
        tally[1] += record.payload in ("full", "cut")
        tally[2] += errored
        if record.duration_ms is not None:
            tally[3].append(record.duration_ms)
        if record.wait_ms is not None:
            tally[4].append(record.wait_ms)

    changes = []
    for (index, state, queue, name, group), (seen, kept, errors, runs, waits) in minutes.items():
        total = (
            *(seen, kept, seen, errors),
            *(len(runs), sum(runs), max(runs, default=0)),
            *(len(waits), sum(waits), max(waits, default=0)),
            *(bytes(map(histogram.bucket, runs)), bytes(map(histogram.bucket, waits))),
        )
        for span in SPANS:
            start = index * MINUTE // span * span
            changes.append(((span, start, state, queue, name, group), total))
    _add(db, changes)


def uncount(db: sqlite3.Connection, seqs: str) -> None:
    """Take the rows with these keys (a JSON array) out of the stored counts."""
    for span in SPANS:
        db.execute(
            f"""
            update totals set stored = stored - gone.jobs, with_payload = with_payload - gone.kept
            from (
              select finished_at / :span * :span as start, state, queue, name, error_group,
                count(*) as jobs, sum(payload in ('full', 'cut')) as kept
              from jobs where seq in (select value from json_each(:seqs)) group by 1, 2, 3, 4, 5
            ) as gone
            where ({_KEY.replace(", ", ", totals.")})
              = (:span, gone.start, gone.state, gone.queue, gone.name, gone.error_group)
            """,
            {"span": span, "seqs": seqs},
        )


def fold_names(db: sqlite3.Connection, keys: list[Key]) -> None:
    """Count these totals, which have no stored rows, under `__other__` instead of their names."""
    moved = _read(db, [key for key in keys if key[4] != OTHER_NAME])
    db.execute(
        f"delete from totals where ({_KEY}) in (select {_KEY_FROM_JSON} from json_each(?))",
        (as_json(list(moved)),),
    )
    _add(db, [((*key[:4], OTHER_NAME, key[5]), total) for key, total in moved.items()])


def long_tail(db: sqlite3.Connection, hour: int, state: str, batch: int) -> Iterator[list[Key]]:
    """The keys of an hour's totals outside each queue's most common names, a batch at a time."""
    kept = select_rows(
        db,
        "queue, name",
        """(
          select queue, name,
            row_number() over (partition by queue order by sum(seen) desc, name) as place
          from totals where span = ? and start = ? and state = ? group by queue, name
        ) where place <= ?""",
        *(HOUR, hour, state, NAMES_KEPT),
    )
    common = {(queue, name) for queue, name in kept}
    after: tuple[str, ...] = ("", "", "")
    while page := select_rows(
        db,
        _KEY,
        f"""(
          select {_KEY} from totals where span = ? and start = ? and state = ?
            and (queue, name, error_group) > (?, ?, ?) order by {_KEY} limit ?
        )""",
        *(HOUR, hour, state, *after, batch),
    ):
        after = tuple(page[-1][3:])
        yield [tuple(key) for key in page if (key[3], key[4]) not in common]


def _add(db: sqlite3.Connection, changes: list[tuple[Key, Any]]) -> None:
    totals = _read(db, list({key for key, _ in changes}))
    for key, change in changes:
        totals[key] = _sum(totals.get(key, _NOTHING), change)
    insert_rows(db, "replace into totals", [key + total for key, total in totals.items()])


def _read(db: sqlite3.Connection, keys: list[Key]) -> dict[Key, Any]:
    rows = select_rows(
        db,
        f"{_KEY}, {_FIGURES}",
        f"json_each(?) cross join totals on ({_KEY}) = ({_KEY_FROM_JSON})",
        as_json(keys),
    )
    return {
        tuple(row[:6]): (*row[6:16], bytes.fromhex(row[16]), bytes.fromhex(row[17])) for row in rows
    }


_NOTHING: Total = (0, 0, 0, 0, 0, 0, 0, 0, 0, 0, b"", b"")


def _sum(a: Total, b: Total) -> Total:
    return (
        *(a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3]),
        *(a[4] + b[4], a[5] + b[5], max(a[6], b[6])),
        *(a[7] + b[7], a[8] + b[8], max(a[9], b[9])),
        *(histogram.added(a[10], b[10]), histogram.added(a[11], b[11])),
    )
