"""Unfinished jobs, from the tables `unfinished` and `unfinished_details` and their search index."""

import sqlite3
from collections.abc import Iterator, Sequence
from functools import partial
from typing import cast

import orjson

from collector.history.budget import ENDLESS, Budget
from collector.history.page import Page
from collector.history.unfinished import (
    UnfinishedDetail,
    UnfinishedJobs,
    UnfinishedRow,
    dropped_query,
    unfinished_query,
)
from collector.query.filters import Filters
from collector.store.database import as_json
from collector.store.read.budget import within
from collector.store.read.connection import Topic
from collector.store.search.row_search import Checkpoint
from collector.store.search.search import AMONG_KEYS, matches
from collector.store.search.searched_tables import UNFINISHED

# Up to this many jobs of the wanted statuses are listed from their index. More are soon met by
# reading the table from its end.
_MOST_CANDIDATES = 50_000
_MOST_DROPPED = 100
_WANTED_TOTALS = """
select queue, status, jobs from unfinished_totals
where jobs and status in (select value from json_each(:statuses))
  and (:queues is null or queue in (select value from json_each(:queues)))
"""
_PREVIEWS = f"""
select {{{{unfinished_row}}}} substr(data, 1, :length) as data,
  {{{{unfinished_row_end}}}}
from unfinished join unfinished_details using (seq) where {AMONG_KEYS}
"""
_DETAIL = """
select {{unfinished_row}} data,
  {{unfinished_row_end}},
  opts, stacktrace, iif(logs = '', '[]', logs) as logs, progress,
  iif(dropped_ids = '', '[]', dropped_ids) as dropped_ids, scheduler_id, stalls, error_group,
  otel_trace_id,
  {{runs}},
  {{parent}},
  {{root}}
from unfinished join unfinished_details using (seq) where seq = :key
"""
_JSON_COLUMNS = ("stacktrace", "logs", "dropped_ids", "runs", "parent", "root")
_RETRYING = """
select queue, sum(iif(status = 'retrying', jobs, (
  select count(*) from unfinished
  where queue = counted.queue and status = 'active' and attempts > 0
)))
from unfinished_totals as counted
where status in ('retrying', 'active') and jobs and {{in_queue}}
group by queue
"""


class SqliteUnfinishedJobs(Topic, UnfinishedJobs):
    def page(self, keys: Sequence[int], limit: int) -> Page[UnfinishedRow]:
        return self._connection.canned("history_unfinished", Filters(), limit, keys=keys)

    def keys(
        self,
        filters: Filters,
        statuses: tuple[str, ...] | None,
        limit: int,
        before: int | None = None,
        budget: Budget = ENDLESS,
    ) -> list[int]:
        return newest_unfinished(self._connection.db, filters, statuses, limit, before, budget)

    def previews(self, keys: Sequence[int], data_length: int) -> list[UnfinishedRow]:
        found = self._connection.select(_PREVIEWS, keys=keys, length=data_length)
        rows = {int(row["key"]): cast(UnfinishedRow, dict(row)) for row in found}
        return [rows[key] for key in keys if key in rows]

    def get(self, key: int) -> UnfinishedDetail | None:
        if not (row := self._connection.select(_DETAIL, key=key).fetchone()):
            return None
        decoded = {name: row[name] and orjson.loads(row[name]) for name in _JSON_COLUMNS}
        return cast(UnfinishedDetail, dict(row) | decoded)

    def with_kept_ids(self, jobs: Sequence[tuple[str, str]]) -> list[int]:
        sql = """
        select seq from json_each(:jobs) cross join unfinished indexed by unfinished_by_kept_id
          on queue = value ->> 0 and kept_id = value ->> 1
        where kept_id != '' order by seq
        """
        return [seq for (seq,) in self._connection.select(sql, jobs=as_json(jobs))]

    def retrying(self, filters: Filters) -> dict[str, int]:
        rows = self._connection.select(_RETRYING, queue=filters.queue)
        return {queue: jobs for queue, jobs in rows if jobs}

    def problems(self, filters: Filters) -> dict[str, list[str]]:
        sql = """
        select problem, json_group_array(queue) from unfinished_coverage
        where problem is not null and {{in_queue}}
        group by problem
        """
        rows = self._connection.select(sql, queue=filters.queue)
        return {problem: sorted(orjson.loads(queues)) for problem, queues in rows}


def newest_unfinished(
    db: sqlite3.Connection,
    filters: Filters,
    statuses: tuple[str, ...] | None,
    limit: int,
    before: int | None = None,
    budget: Budget = ENDLESS,
) -> list[int]:
    """The keys of the matching jobs that were stored last."""
    search = partial(unfinished_matches, db, filters, statuses, limit, before)
    return list(within(budget, search, has_times=False)[0])


def unfinished_matches(
    db: sqlite3.Connection,
    filters: Filters,
    statuses: tuple[str, ...] | None,
    limit: int,
    before: int | None = None,
    checkpoint: Checkpoint = lambda _: None,
) -> Iterator[int]:
    among = None
    if filters.id is not None:
        among = _with_id(db, filters.id, filters.queue)
    elif statuses:
        among = _with_status(db, statuses, filters.queue)
    query = unfinished_query(filters, statuses)
    return matches(db, UNFINISHED, query, limit, before, checkpoint, among=among)


def _with_status(
    db: sqlite3.Connection, statuses: tuple[str, ...], queues: tuple[str, ...] | None
) -> list[int] | None:
    """The keys of all such jobs, or None if they are many."""
    values = {"statuses": as_json(statuses), "queues": queues and as_json(queues)}
    (jobs,) = db.execute(f"select total(jobs) from ({_WANTED_TOTALS})", values).fetchone()
    if jobs > _MOST_CANDIDATES:
        return None
    sql = f"""
    select json_group_array(seq) from ({_WANTED_TOTALS})
    cross join unfinished indexed by unfinished_by_status using (queue, status)
    """
    return list(orjson.loads(db.execute(sql, values).fetchone()[0]))


def _with_id(db: sqlite3.Connection, id: str, queues: tuple[str, ...] | None) -> list[int]:
    """The rows of this id, and those of deduplicated jobs that list it."""
    own = [seq for (seq,) in db.execute("select seq from unfinished where id = ?", (id,))]
    among = _with_status(db, ("deduplicated",), queues)
    return own + list(matches(db, UNFINISHED, dropped_query(id), _MOST_DROPPED, among=among))
