"""Totals per minute, ten minutes and hour, kept in step with the rows. See schema.py."""

import sqlite3
from collections.abc import Iterable, Iterator
from itertools import product
from typing import Any, NamedTuple

from collector.clock import HOUR, MINUTE
from collector.history import histogram
from collector.history.database import as_json, insert_rows, select_rows
from collector.history.record import Record
from collector.history.schema import OTHER_NAME

SPLITS = ("error", "name", "both")
SPANS = (MINUTE, 10 * MINUTE, HOUR)
NAMES_KEPT = 100  # Per queue, state and hour, once the rows are gone.
_MOST_LOOSE = 64  # Reading this many samples takes as long as reading a block.


class Key(NamedTuple):
    split: str
    span: int
    start: int
    state: str
    queue: str
    name: str
    error_group: str


KEY = ", ".join(Key._fields)
_KEYS_GIVEN = f"""({KEY}) in (
  select {", ".join(f"value ->> {place}" for place in range(len(Key._fields)))} from json_each(?)
)"""
_SUMS = "stored, with_payload, seen, errored, run_count, run_sum, wait_count, wait_sum"
_ADD_TO_EXISTING = f"""
on conflict do update set
  {", ".join(f"{name} = {name} + excluded.{name}" for name in _SUMS.split(", "))},
  run_max = max(run_max, excluded.run_max), wait_max = max(wait_max, excluded.wait_max),
  loose = loose + excluded.loose,
  run_histogram = cast(run_histogram || excluded.run_histogram as blob),
  wait_histogram = cast(wait_histogram || excluded.wait_histogram as blob)
"""
# Each row of `changes` once for every total that counts it, and that total's key.
_SPREAD = f"""
changes cross join (
  select column1 as split, column2 as span
  from (values {", ".join(map(str, product(SPLITS, SPANS)))})
) where split != 'both' or error_group != ''
"""
_SPREAD_KEY = """
split, span, minute / span * span as start, state, queue,
iif(split = 'error', '', name) as name, iif(split = 'name', '', error_group) as error_group
"""


def count(db: sqlite3.Connection, rows: Iterable[tuple[Record, bool, str]]) -> None:
    """Add new rows, each with its `errored` flag and error group."""
    minutes: dict[tuple[int, str, str, str, str], list[Any]] = {}
    for record, errored, group in rows:
        minute = record.finished_at // MINUTE * MINUTE
        place = (minute, record.state, record.queue, record.name, group)
        if (tally := minutes.get(place)) is None:
            tally = minutes[place] = [0, 0, 0, [], []]
        tally[0] += 1
        tally[1] += record.payload in ("full", "cut")
        tally[2] += errored
        if record.duration_ms is not None:
            tally[3].append(record.duration_ms)
        if record.wait_ms is not None:
            tally[4].append(record.wait_ms)

    insert_rows(
        db,
        """with changes (
          minute, state, queue, name, error_group, seen, with_payload, errored,
          run_count, run_sum, run_max, runs, wait_count, wait_sum, wait_max, waits
        ) as (""",
        [
            (*place, *counts, *_figures(runs), *_figures(waits))
            for place, (*counts, runs, waits) in minutes.items()
        ],
        f""") insert into totals
        select {_SPREAD_KEY}, seen, with_payload, seen, errored,
          run_count, run_sum, run_max, wait_count, wait_sum, wait_max, iif(split = 'name', seen, 0),
          iif(split = 'name', runs, x''), iif(split = 'name', waits, x'')
        from {_SPREAD} {_ADD_TO_EXISTING}""",
    )
    _compact(db, {key for place in minutes for key in keys_with_name(*place[:4])})


def _figures(times: list[int]) -> tuple[int, int, int, bytes]:
    return len(times), sum(times), max(times, default=0), bytes(map(histogram.bucket, times))


def keys_with_name(
    time_ms: int, state: str, queue: str, name: str, error_group: str = ""
) -> Iterator[Key]:
    """The totals that count a finish under its job's name."""
    for span in SPANS:
        start = time_ms // span * span
        yield Key("name", span, start, state, queue, name, "")
        if error_group:
            yield Key("both", span, start, state, queue, name, error_group)


def uncount(db: sqlite3.Connection, seqs: str) -> None:
    """Take the rows with these keys (a JSON array) out of the stored counts."""
    db.execute(
        f"""
        with changes as (
          select finished_at / {MINUTE} * {MINUTE} as minute, state, queue, name, error_group,
            count(*) as jobs, sum(payload in ('full', 'cut')) as kept
          from jobs where seq in (select value from json_each(?)) group by 1, 2, 3, 4, 5
        )
        update totals set stored = stored - gone.jobs, with_payload = with_payload - gone.kept
        from (
          select {_SPREAD_KEY}, sum(jobs) as jobs, sum(kept) as kept
          from {_SPREAD} group by 1, 2, 3, 4, 5, 6, 7
        ) as gone
        where {" and ".join(f"totals.{column} = gone.{column}" for column in Key._fields)}
        """,
        (seqs,),
    )


def fold_names(db: sqlite3.Connection, keys: list[Key]) -> None:
    """Count these totals, which have no stored rows, under `__other__` instead of their names."""
    given = _as_json(key for key in keys if key.name != OTHER_NAME)
    db.execute(
        f"""insert into totals
        select split, span, start, state, queue, ?, error_group, stored, with_payload, seen,
          errored, run_count, run_sum, run_max, wait_count, wait_sum, wait_max,
          iif(split = 'name', seen, 0), run_histogram, wait_histogram
        from totals where {_KEYS_GIVEN} {_ADD_TO_EXISTING}""",
        (OTHER_NAME, given),
    )
    db.execute(f"delete from totals where {_KEYS_GIVEN}", (given,))
    _compact(db, {key._replace(name=OTHER_NAME) for key in keys})


def long_tail(db: sqlite3.Connection, hour: int, state: str, batch: int) -> Iterator[list[Key]]:
    """The keys of an hour's totals outside each queue's most common names, a batch at a time."""
    in_hour = "totals where split = ? and span = ? and start = ? and state = ?"
    kept = select_rows(
        db,
        "queue, name",
        f"""(
          select queue, name,
            row_number() over (partition by queue order by seen desc, name) as place
          from {in_hour}
        ) where place <= ?""",
        *("name", HOUR, hour, state, NAMES_KEPT),
    )
    common = {(queue, name) for queue, name in kept}
    for split in ("name", "both"):
        after: tuple[str, ...] = ("", "", "")
        while page := select_rows(
            db,
            KEY,
            f"""(
              select {KEY} from {in_hour} and (queue, name, error_group) >= (?, ?, ?)
              order by {KEY} limit ?
            )""",
            *(split, HOUR, hour, state, *after, batch),
        ):
            keys = [Key(*row) for row in page]
            after = (keys[-1].queue, keys[-1].name, keys[-1].error_group + "\x01")
            yield [key for key in keys if (key.queue, key.name) not in common]


def _compact(db: sqlite3.Connection, keys: set[Key]) -> None:
    """Turn the samples of those that have gathered many into blocks."""
    for *key, runs, waits in select_rows(
        db,
        f"{KEY}, hex(run_histogram), hex(wait_histogram)",
        f"totals where {_KEYS_GIVEN} and loose > ?",
        *(_as_json(keys), _MOST_LOOSE),
    ):
        db.execute(
            "update totals set loose = 0, run_histogram = ?, wait_histogram = ?"
            f" where ({KEY}) = (?, ?, ?, ?, ?, ?, ?)",
            (*(histogram.compacted(bytes.fromhex(text)) for text in (runs, waits)), *key),
        )


def _as_json(keys: Iterable[Key]) -> str:
    return as_json(list(map(tuple, keys)))
