"""Failed attempts, from the tables `attempts` and `attempt_totals` and the search indexes."""

import sqlite3
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import cast

from collector.history.attempts import AttemptDetail, AttemptRow, Attempts
from collector.history.page import Page
from collector.model.keys import SEQ_BITS
from collector.query.filters import Filters
from collector.query.tree import AllOf, OneOf, Query, from_filters, parse_query
from collector.store.database import as_json
from collector.store.read.connection import Connection
from collector.store.search.search import AMONG_KEYS, matches, newest
from collector.store.search.searched_tables import ATTEMPTS, SAME_JOB, UNFINISHED

# The attempts of up to this many matching jobs are looked up. Where more jobs match, their
# attempts are soon met by reading from the newest one.
_MOST_JOBS = 5000
_BATCH = 200
_OF_JOB = """
select {{attempt_row}}, stack from attempts
where seq in (
  select seq from attempts indexed by attempts_by_id
  where id = :id and queue = :queue and created_at = :created_at order by seq desc limit :limit
)
order by seq desc
"""
_WITH_STACK = f"""
select {{{{attempt_row}}}}, stack from attempts
where {AMONG_KEYS} and stack != '' order by seq desc limit 1
"""
_PER_QUEUE = """
with steps (step_ms) as (select 3600000),
{{attempt_counts}}
select queue, sum(attempts) from attempt_counts group by queue
"""


class SqliteAttempts(Attempts):
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def search(self, filters: Filters, limit: int, before: int | None = None) -> Page[AttemptRow]:
        return self._connection.canned("history_attempts", filters, limit, before=before)

    def of_job(
        self, queue: str, id: str, created_at: int, limit: int, instance: str | None = None
    ) -> Page[AttemptDetail]:
        rows = self._connection.select(
            _OF_JOB, queue=queue, id=id, created_at=created_at, limit=limit + 1
        ).fetchall()
        return Page([cast(AttemptDetail, dict(row)) for row in rows[:limit]], len(rows) > limit)

    def newest_with_stack(self, keys: list[int]) -> AttemptDetail | None:
        row = self._connection.select(_WITH_STACK, keys=keys).fetchone()
        return cast(AttemptDetail, dict(row)) if row else None

    def per_queue(self, filters: Filters) -> dict[str, int]:
        return dict(map(tuple, self._connection.select(_PER_QUEUE, **vars(filters))))


def newest_attempts(
    db: sqlite3.Connection, filters: Filters, limit: int, before: int | None = None
) -> list[int]:
    """The keys of the newest matches. An attempt holds no payload, so words go to its job too."""
    found = list(matches(db, ATTEMPTS, from_filters(filters, "ended_at"), limit, before))
    if not parse_query(filters.q or ""):
        return found
    rest: Query = from_filters(replace(filters, q=None), "ended_at")
    if len(found) == limit:  # Nothing older than these can be on the page.
        rest = AllOf((rest, from_filters(Filters(since_ms=found[-1] >> SEQ_BITS), "ended_at")))
    if (among := _of_matching_jobs(db, filters)) is not None:
        found += matches(db, ATTEMPTS, rest, limit, before, among=among)
    else:
        found += islice(_scan(db, rest, filters.q or "", before), limit)
    return sorted(set(found), reverse=True)[:limit]


def _of_matching_jobs(db: sqlite3.Connection, filters: Filters) -> list[int] | None:
    """The attempts of the jobs that have the words, or None if those jobs are many."""
    words = Filters(q=filters.q, queue=filters.queue, name=filters.name)
    later = replace(words, since_ms=filters.since_ms)  # A job finishes after its attempts.
    with_setbacks = AllOf((from_filters(words), OneOf("has_setbacks", (True,))))
    keys = []
    for table, jobs in (
        ("jobs", newest(db, replace(later, errored=True), _MOST_JOBS)),
        ("jobs", newest(db, replace(later, stalled=True), _MOST_JOBS)),
        ("unfinished", list(matches(db, UNFINISHED, with_setbacks, _MOST_JOBS))),
    ):
        if len(jobs) == _MOST_JOBS:
            return None
        sql = f"""
        select attempts.seq from {table} as job cross join attempts on {SAME_JOB}
        where job.{AMONG_KEYS}
        """
        keys += [seq for (seq,) in db.execute(sql, {"keys": as_json(jobs)})]
    return keys


def _scan(db: sqlite3.Connection, query: Query, words: str, before: int | None) -> Iterator[int]:
    """The query's matches whose job has the words, newest first."""
    patterns = [phrase.pattern() for phrase in parse_query(words)]
    texts = " union all ".join(
        f"""select attempts.seq, (select cast(words as blob) from {table}_text where seq = job.seq)
        from attempts cross join {table} as job on {SAME_JOB}
        where attempts.{AMONG_KEYS}"""
        for table in ("jobs", "unfinished")
    )
    while keys := list(matches(db, ATTEMPTS, query, _BATCH, before)):
        rows = db.execute(texts, {"keys": as_json(keys)})
        hits = {seq for seq, text in rows if all(p.search(text.lower()) for p in patterns)}
        yield from sorted(hits, reverse=True)
        before = keys[-1]
