"""Flows, from the rows of `jobs` and `unfinished` that share a trace id."""

from collections.abc import Sequence
from typing import cast

import orjson

from collector.core.clock import SECOND
from collector.history.flows import (
    MAX_FLOWS_LISTED,
    ROWS_BEFORE_PARENT,
    Family,
    FlowJob,
    FlowRow,
    Flows,
    FlowSummary,
    Outline,
    TimelineRow,
    Trace,
    UnfinishedNode,
)
from collector.history.instances import Instances
from collector.history.page import Page
from collector.query.filters import STATUSES, Filters
from collector.store.read.connection import Topic
from collector.store.read.unfinished import SqliteUnfinishedJobs
from collector.store.search.search import AMONG_KEYS, newest

# A deduplicated job never became part of a flow.
_IN_FLOWS = tuple(status for status in STATUSES if status != "deduplicated")
_FLOWS = f"""
select flow_queue, flow_id, count(seq), max(finished_at), max(seq), count(*) - count(seq),
  count(*) over ()
from (
  select seq, finished_at, {{{{flow_root}}}} from jobs where {AMONG_KEYS}
  union all
  select null, null, {{{{flow_root}}}} from unfinished
  where seq in (select value from json_each(:unfinished))
)
where {{{{in_flow}}}}
group by 1, 2 having :record is null or max(seq = :record)
order by 5 desc nulls first limit :limit
"""
# One row of arrays per parent, since Python takes far longer over a row for every job.
_FAMILIES = f"""
select parent_queue, parent_id, min(iif(created_at, created_at, finished_at)),
  json_group_array(queue), json_group_array(id), json_group_array(seq),
  json_group_array(seq) filter (where state = 'Failed'),
  json_group_array(seq) filter (where state = 'Failed' and (
    -- BullMQ's short names for ignoreDependencyOnFailure and its like.
    select coalesce(opts ->> 'idof', 0) or coalesce(opts ->> 'rdof', 0) or opts ->> 'cpof'
    from job_details where seq = job.seq and json_valid(opts)
  )),
  json_group_array(wait_ms) filter (where wait_ms is not null),
  json_group_array(duration_ms) filter (where duration_ms is not null)
from (select *, {{{{flow_root}}}} from jobs where {AMONG_KEYS}) as job
where {{{{in_flow}}}}
group by 1, 2
"""
_UNFINISHED = f"""
select queue, id, seq, parent_queue, parent_id, status, status_since, due_at, created_at
from (select *, {{{{flow_root}}}} from unfinished where {AMONG_KEYS})
where {{{{in_flow}}}}
order by status_since, seq
"""
_TIMELINES = f"""
select seq, name, state, attempts, created_at, finished_at, duration_ms, wait_ms,
  substr(last_error, 1, 200) as last_error, errored,
  exists (
    select 1 from attempts
    where id = jobs.id and queue = jobs.queue and created_at = jobs.created_at
  ) as has_attempts,
  {{{{runs}}}}
from jobs join job_details using (seq) where {AMONG_KEYS}
"""


class SqliteFlows(Topic, Flows):
    def trace(
        self,
        trace_id: str,
        max_finishes: int,
        *,
        queues: tuple[str, ...] | None = None,
        root_id: str | None = None,
        record: int | None = None,
        with_unfinished: bool = False,
        instances: Instances = None,
    ) -> Trace:
        keys = newest(self._connection.db, Filters(trace_id=trace_id), max_finishes + 1)
        unfinished = self._unfinished(trace_id, max_finishes + 1) if with_unfinished else []
        rows = self._connection.select(
            _FLOWS,
            keys=keys[:max_finishes],
            unfinished=unfinished[:max_finishes],
            queue=queues,
            root_id=root_id,
            record=record,
            limit=MAX_FLOWS_LISTED,
        ).fetchall()
        flows = [FlowSummary(row[:2], *row[2:6]) for row in rows]
        is_cut = max(len(keys), len(unfinished)) > max_finishes
        return Trace(flows, rows[0][6] if rows else 0, is_cut)

    def _unfinished(self, trace_id: str, limit: int) -> list[int]:
        return SqliteUnfinishedJobs(self._connection).keys(
            Filters(trace_id=trace_id), _IN_FLOWS, limit
        )

    def finishes(
        self, trace_id: str, root: FlowJob, limit: int, offset: int, instance: str | None = None
    ) -> Page[FlowRow]:
        filters = Filters(trace_id=trace_id, queue=root[:1])
        return self._connection.canned("flow", filters, limit, offset=offset, root_id=root[1])

    def outline(
        self, trace_id: str, root: FlowJob, max_finishes: int, instance: str | None = None
    ) -> Outline | None:
        keys = newest(self._connection.db, Filters(trace_id=trace_id), max_finishes)
        outline = None
        for row in self._connection.select(_FAMILIES, keys=keys, queue=root[:1], root_id=root[1]):
            parent, added_at = row[:2], row[2]
            queues, ids, seqs, failed, ignored, waits, runs = map(orjson.loads, row[3:])
            outline = outline or Outline(added_at)
            outline.added_at = min(outline.added_at, added_at)
            finishes = list(zip(zip(queues, ids, strict=True), seqs, strict=True))
            outline.families[parent] = Family(finishes, waits, runs)
            outline.failed.update(failed)
            outline.ignored.update(ignored)
        keys = self._unfinished(trace_id, max_finishes)
        for row in self._connection.select(_UNFINISHED, keys=keys, queue=root[:1], root_id=root[1]):
            added_at = row["created_at"] or row["status_since"]
            outline = outline or Outline(added_at)
            outline.added_at = min(outline.added_at, added_at)
            outline.unfinished[row[:2]] = UnfinishedNode(row["seq"], row[3:5], *row[5:8])
        return outline

    def timelines(self, keys: Sequence[int]) -> list[TimelineRow]:
        rows = self._connection.select(_TIMELINES, keys=keys)
        return [cast(TimelineRow, dict(row, runs=orjson.loads(row["runs"]))) for row in rows]

    def has_children(
        self, trace_id: str, job: FlowJob, until_ms: int, instance: str | None = None
    ) -> bool:
        """Children finish just before their parent, so only those rows of the trace are read."""
        trace = Filters(trace_id=trace_id, until_ms=until_ms + SECOND)
        for table, keys in (
            ("jobs", newest(self._connection.db, trace, ROWS_BEFORE_PARENT)),
            ("unfinished", self._unfinished(trace_id, ROWS_BEFORE_PARENT)),
        ):
            sql = f"""select 1 from {table}
            where {AMONG_KEYS} and parent_queue = :queue and parent_id = :id"""
            if self._connection.select(sql, keys=keys, queue=job[0], id=job[1]).fetchone():
                return True
        return False
