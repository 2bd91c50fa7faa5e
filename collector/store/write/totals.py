"""Totals per minute, ten minutes and hour, kept in step with the rows. See format_1.py."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from collector.core.clock import HOUR, MINUTE
from collector.model import histogram
from collector.model.record import OTHER_NAME, PAYLOAD_KEPT, Record
from collector.store.bulk_sql import insert_rows, select_rows
from collector.store.database import as_json

SPLITS = ("error", "name", "both")
SPANS = (MINUTE, 10 * MINUTE, HOUR)
NAMES_KEPT = 100  # Per queue, state and hour, once the rows are gone.
# The condition that a queue has no rows left. It takes an hour and a state.
HAS_NO_ROWS = f"""queue not in (
  select queue from totals
  where split = 'error' and span = {HOUR} and start = ? and state = ? and stored > 0
)"""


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
_EACH_SPAN = f"(select column1 as span from (values {', '.join(f'({span})' for span in SPANS)}))"

Place = tuple[int, str, str, str, str]  # A minute, state, queue, name and error group.
Finish = tuple[bool, int, int | None, int | None]  # With payload, errored, run and wait.


def count(db: sqlite3.Connection, rows: Iterable[tuple[Record, int, str]]) -> None:
    """Add new rows, each with its `errored` flag and error group."""
    places: defaultdict[Place, list[Finish]] = defaultdict(list)
    for job, errored, group in rows:
        place = (job.finished_at // MINUTE * MINUTE, job.state, job.queue, job.name, group)
        places[place].append((job.payload in PAYLOAD_KEPT, errored, job.duration_ms, job.wait_ms))
    minutes: defaultdict[Key, list[Finish]] = defaultdict(list)
    for place, finishes in places.items():
        for key in _keys(MINUTE, *place):
            minutes[key] += finishes
    insert_rows(
        db,
        """with minutes (
          split, minute, state, queue, name, error_group, seen, with_payload, errored, loose,
          run_count, run_sum, run_max, runs, wait_count, wait_sum, wait_max, waits
        ) as (""",
        [(key.split, *key[2:], *_figures(key, finishes)) for key, finishes in minutes.items()],
        f""") insert into totals
        select split, span, minute / span * span, state, queue, name, error_group,
          seen, with_payload, seen, errored, run_count, run_sum, run_max,
          wait_count, wait_sum, wait_max, loose, runs, waits
        from minutes cross join {_EACH_SPAN} where true {_ADD_TO_EXISTING}""",
    )
    _compact(db)


def _figures(key: Key, finishes: list[Finish]) -> list[int | bytes]:
    with_payload, errored, *both_times = zip(*finishes, strict=True)
    has_histograms = key.split == "name"
    figures: list[int | bytes] = [len(finishes), sum(with_payload), sum(errored)]
    figures.append(len(finishes) * has_histograms)
    for times in both_times:
        known = [ms for ms in times if ms is not None]
        samples = bytes(map(histogram.bucket, known)) if has_histograms else b""
        figures += (len(known), sum(known), max(known, default=0), samples)
    return figures


def keys_counting(time_ms: int, state: str, queue: str, name: str, error_group: str) -> list[Key]:
    """The totals that count a finish."""
    return [key for span in SPANS for key in _keys(span, time_ms, state, queue, name, error_group)]


def _keys(span: int, time_ms: int, state: str, queue: str, name: str, group: str) -> Iterator[Key]:
    start = time_ms // span * span
    yield Key("error", span, start, state, queue, "", group)
    yield Key("name", span, start, state, queue, name, "")
    if group:
        yield Key("both", span, start, state, queue, name, group)


def uncount(db: sqlite3.Connection, seqs: str) -> None:
    """Take the rows with these keys (a JSON array) out of the stored counts."""
    places = select_rows(
        db,
        "minute, state, queue, name, error_group, jobs, kept",
        f"""(
          select finished_at / {MINUTE} * {MINUTE} as minute, state, queue, name, error_group,
            count(*) as jobs, sum(payload in {PAYLOAD_KEPT}) as kept
          from jobs where seq in (select value from json_each(?)) group by 1, 2, 3, 4, 5
        )""",
        seqs,
    )
    gone: dict[Key, tuple[int, int]] = {}
    for *place, jobs, kept in places:
        for key in keys_counting(*place):
            jobs_before, kept_before = gone.get(key, (0, 0))
            gone[key] = (jobs_before + jobs, kept_before + kept)
    insert_rows(
        db,
        f"with gone ({KEY}, jobs, kept) as (",
        [key + counts for key, counts in gone.items()],
        f""") update totals set stored = stored - jobs, with_payload = with_payload - kept
        from gone where {" and ".join(f"totals.{name} = gone.{name}" for name in Key._fields)}""",
    )


def fold_names(db: sqlite3.Connection, keys: list[Key]) -> None:
    """Count these totals, which have no stored rows, under `__other__` instead of their names."""
    given = as_json([tuple(key) for key in keys if key.name != OTHER_NAME])
    db.execute(
        f"""insert into totals
        select split, span, start, state, queue, ?, error_group, stored, with_payload, seen,
          errored, run_count, run_sum, run_max, wait_count, wait_sum, wait_max,
          iif(split = 'name', seen, 0), run_histogram, wait_histogram
        from totals where {_KEYS_GIVEN} {_ADD_TO_EXISTING}""",
        (OTHER_NAME, given),
    )
    db.execute(f"delete from totals where {_KEYS_GIVEN}", (given,))
    _compact(db)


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
                and {HAS_NO_ROWS}
              order by {KEY} limit ?
            )""",
            *(split, HOUR, hour, state, *after, hour, state, batch),
        ):
            keys = [Key(*row) for row in page]
            after = (keys[-1].queue, keys[-1].name, keys[-1].error_group + "\x01")
            yield [key for key in keys if (key.queue, key.name) not in common]


def _compact(db: sqlite3.Connection) -> None:
    """Turn the samples of those that have gathered many into blocks."""
    for *key, runs, waits in select_rows(
        db,
        f"{KEY}, hex(run_histogram), hex(wait_histogram)",
        "totals indexed by totals_loose where loose > 100",
    ):
        db.execute(
            "update totals set loose = 0, run_histogram = ?, wait_histogram = ?"
            f" where ({KEY}) = (?, ?, ?, ?, ?, ?, ?)",
            (*(histogram.compacted(bytes.fromhex(text)) for text in (runs, waits)), *key),
        )
