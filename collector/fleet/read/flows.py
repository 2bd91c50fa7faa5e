"""Flows, from the rows of `jobs` and `present_unfinished` that share a trace id.

Instances may have the same queues and job ids, so a job's parent and root are usually in its own
instance. Collectors may also divide the queues of one Redis among them, and a flow then spans
instances. That is taken to be so where one instance alone follows the job's queue, and one alone
the queue that the job names.
"""

from collections.abc import Sequence
from typing import cast

from collector.core.clock import DAY, SECOND
from collector.fleet.read import keys as fleet_keys
from collector.fleet.read.finishes import SEARCH_COLUMNS
from collector.fleet.read.keys import AMONG_KEYS, FILE_BITS, MAX_KEYS, among
from collector.fleet.read.topic import Topic
from collector.fleet.search.searched_tables import shortened
from collector.history import job_details
from collector.history.flows import (
    MAX_FLOWS_LISTED,
    MAX_TRACE_FINISHES,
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
from collector.model.keys import SEQ_BITS, first_seq
from collector.model.record import FAILED
from collector.store.schema import SEARCH_ROW

# The queues that one instance alone follows, and those instances.
_SOLE = """
with (
  select (groupArray(queue), groupArray(follower)) from (
    select queue, toString(any(instance)) as follower from queues
    group by queue having uniqExact(instance) = 1
  )
) as sole
"""


def _instance_of(named_queue: str) -> str:
    """The instance of the job that a row names in this queue."""
    return f"""if(
      transform(toString(queue), sole.1, sole.2, '') = instance,
      transform(toString({named_queue}), sole.1, sole.2, toString(instance)), toString(instance)
    )"""


def _newest(table: str, columns: str, most: str = "{most:UInt64}", where: str = "true") -> str:
    """The trace's newest rows, each with its flow's root. A job without a parent is its own."""
    if table == "present_unfinished":  # A deduplicated job never became part of a flow.
        where += " and status != 'deduplicated'"
    return f"""
    select *, if(root_id = '', queue, root_queue) as flow_queue,
      if(root_id = '', id, root_id) as flow_id, {_instance_of("flow_queue")} as flow_instance
    from (
      select seq, file, instance, queue, id, root_queue, root_id, {columns} from {table}
      where trace_id = {{trace_id:String}} and {where} order by seq desc, file desc limit {most}
    )"""


def _numbered(table: str, finish: str, where: str = "true") -> str:
    """It reads one row beyond `most`, which tells that the trace has more."""
    return f"""
    select flow_queue, flow_id, flow_instance, instance, finish,
      row_number() over (order by seq desc, file desc) > {{most:UInt64}} as is_beyond
    from ({_newest(table, f"{finish} as finish", "{most:UInt64} + 1", where)})"""


# `finish` is a finish's `seq` and `file`, and has -1 for an unfinished job.
_FLOWS = f"""{_SOLE}
select is_beyond, flow_queue, flow_id, countIf(finish.1 >= 0), max(finish) as last,
  countIf(finish.1 < 0), flow_instance, count() over (partition by is_beyond)
from (
  {_numbered("jobs", "(seq, file)")}
  union all
  {_numbered("present_unfinished", "(toInt64(-1), toUInt32(0))", "{with_unfinished:Bool}")}
)
group by is_beyond, flow_queue, flow_id, flow_instance
having is_beyond or (
  (empty({{queues:Array(String)}}) or has({{queues:Array(String)}}, flow_queue))
  and ({{root_id:Nullable(String)}} is null or flow_id = {{root_id:Nullable(String)}})
  and (empty({{instances:Array(String)}}) or max(has({{instances:Array(String)}}, instance)))
  and ({{record:Nullable(String)}} is null or max(
    toString(bitShiftLeft(toInt128(finish.1), {FILE_BITS}) + finish.2) = {{record:Nullable(String)}}
  ))
)
order by is_beyond desc, last.1 < 0 desc, last desc, flow_queue, flow_id, flow_instance
limit {MAX_FLOWS_LISTED} by is_beyond
"""
_IN_FLOW = """flow_queue = {root_queue:String} and flow_id = {root_id:String}
  and flow_instance = {instance:String}"""
_SEARCH_ROW = ", ".join(name for name in SEARCH_ROW if name not in ("id", "queue", "record"))
_ROW_COLUMNS = f"""{_SEARCH_ROW}, parent_queue, parent_id,
  JSONExtract(runs, 1, 2, 'Nullable(Int64)') as started_at"""
_FINISHES = f"""{_SOLE}
select {SEARCH_COLUMNS}, (parent_queue, parent_id) as parent, started_at
from ({_newest("jobs", _ROW_COLUMNS)})
where {_IN_FLOW} order by execution_depth, seq, file
"""
# BullMQ's short names for ignoreDependencyOnFailure and its like.
_IS_IGNORED = " or ".join(
    f"JSONExtractRaw({shortened('opts')}, '{name}') not in ('', 'null', 'false', '0')"
    for name in ("idof", "rdof", "cpof")
)
_FAMILY_COLUMNS = f"""parent_queue, parent_id, wait_ms, duration_ms,
  if(created_at != 0, created_at, finished_at) as added_at, state = '{FAILED}' as is_failed,
  is_failed and ({_IS_IGNORED}) as is_ignored"""
# One row of arrays per parent, since Python takes far longer over a row for every job.
_FAMILIES = f"""{_SOLE}
select parent_queue, parent_id, min(added_at), groupArray(toString(queue)), groupArray(id),
  groupArray(seq), groupArray(file), groupArrayIf((seq, file), is_failed),
  groupArrayIf((seq, file), is_ignored), groupArray(wait_ms), groupArray(duration_ms)
from ({_newest("jobs", _FAMILY_COLUMNS)})
where {_IN_FLOW} group by parent_queue, parent_id
"""
_UNFINISHED_COLUMNS = "parent_queue, parent_id, status, status_since, due_at, created_at"
_UNFINISHED = f"""{_SOLE}
select queue, id, seq, file, {_UNFINISHED_COLUMNS}
from ({_newest("present_unfinished", _UNFINISHED_COLUMNS)})
where {_IN_FLOW} order by status_since, seq
"""
_CHILDREN = f"""{_SOLE}
select count() from (
  {_newest("jobs", "parent_queue, parent_id", where="seq < {high:Int64}")}
  union all
  {_newest("present_unfinished", "parent_queue, parent_id")}
)
where parent_queue = {{queue:String}} and parent_id = {{id:String}}
  and ({{instance:String}} = '' or {_instance_of("parent_queue")} = {{instance:String}})
"""
_TIMELINES = f"""
select seq, file, id, queue, worker, last_error, name, state, attempts, created_at, finished_at,
  duration_ms, wait_ms, errored, runs, instance
from jobs where {AMONG_KEYS}
"""
_WITH_ATTEMPTS = f"""
select distinct instance, queue, id, created_at from attempts
where seq >= {{low:Int64}} and (instance, queue, id, created_at) global in (
  select instance, queue, id, created_at from jobs where {AMONG_KEYS}
)
"""


class ClickHouseFlows(Topic, Flows):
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
        rows = self._store.tuples(
            _FLOWS,
            trace_id=trace_id,
            most=max_finishes,
            with_unfinished=with_unfinished,
            queues=list(queues or ()),
            root_id=root_id,
            instances=list(instances or ()),
            record=None if record is None else str(record),
        )
        flows, flow_count = [], 0
        for is_beyond, queue, id, finishes, (seq, file), unfinished, instance, count in rows:
            if not is_beyond:
                at = seq >> SEQ_BITS if finishes else None
                key = fleet_keys.join(seq, file) if finishes else None
                flows.append(FlowSummary((queue, id), finishes, at, key, unfinished, instance))
                flow_count = count
        return Trace(flows, flow_count, is_cut=len(flows) < len(rows))

    def _flow(
        self, trace_id: str, root: FlowJob, most: int, instance: str | None
    ) -> dict[str, object]:
        """The values that name a flow. Without an instance, it is the one that finished last."""
        if instance is None:
            found = self.trace(
                trace_id, most, queues=root[:1], root_id=root[1], with_unfinished=True
            )
            instance = found.flows[0].instance if found.flows else ""
        named = {"root_queue": root[0], "root_id": root[1], "instance": instance}
        return {"trace_id": trace_id, "most": most, **named}

    def finishes(
        self, trace_id: str, root: FlowJob, limit: int, offset: int, instance: str | None = None
    ) -> Page[FlowRow]:
        flow = self._flow(trace_id, root, MAX_TRACE_FINISHES, instance)
        found = self._page(_FINISHES, limit, offset, **flow)
        for row in found.rows:
            queue, id = row["parent"]
            row["parent"] = {"queue": queue, "id": id} if id else None
        return found

    def outline(
        self, trace_id: str, root: FlowJob, max_finishes: int, instance: str | None = None
    ) -> Outline | None:
        flow = self._flow(trace_id, root, max_finishes, instance)
        outline, times = Outline(0, time_shift=SEQ_BITS + FILE_BITS), []
        for row in self._store.tuples(_FAMILIES, **flow):
            added_at, queues, ids, seqs, files, failed, ignored, waits, runs = row[2:]
            jobs, keys = zip(queues, ids, strict=True), map(fleet_keys.join, seqs, files)
            outline.families[row[0], row[1]] = Family(
                list(zip(jobs, keys, strict=True)), waits, runs
            )
            outline.failed.update(fleet_keys.join(*key) for key in failed)
            outline.ignored.update(fleet_keys.join(*key) for key in ignored)
            times.append(added_at)
        for row in self._store.tuples(_UNFINISHED, **flow):
            queue, id, seq, file, parent_queue, parent_id, status, since, due_at, created_at = row
            key, parent = fleet_keys.join(seq, file), (parent_queue, parent_id)
            outline.unfinished[queue, id] = UnfinishedNode(key, parent, status, since, due_at)
            times.append(created_at or since)
        outline.added_at = min(times, default=0)
        return outline if times else None

    def timelines(self, keys: Sequence[int]) -> list[TimelineRow]:
        parts = (keys[start : start + MAX_KEYS] for start in range(0, len(keys), MAX_KEYS))
        return [row for part in parts for row in self._timelines(among(part))]

    def _timelines(self, keys: list[tuple[int, int]]) -> list[TimelineRow]:
        if not (rows := self._store.rows(_TIMELINES, keys=keys)):
            return []
        # A producer's clock gives `created_at`, and it may be ahead.
        earliest = min(min(row["created_at"], row["finished_at"]) for row in rows) - DAY
        attempted = self._store.tuples(_WITH_ATTEMPTS, keys=keys, low=first_seq(earliest))
        with_attempts = set(map(tuple, attempted))
        for row in rows:
            job = (row["instance"], row.pop("queue"), row.pop("id"), row["created_at"])
            row["has_attempts"] = job in with_attempts
            row["seq"] = fleet_keys.join(row["seq"], row.pop("file"))
            row["runs"] = job_details.runs(row["runs"], row.pop("worker"), row["last_error"])
            row["last_error"] = row["last_error"][:200]
        return cast(list[TimelineRow], rows)

    def has_children(
        self, trace_id: str, job: FlowJob, until_ms: int, instance: str | None = None
    ) -> bool:
        ((count,),) = self._store.tuples(
            _CHILDREN,
            trace_id=trace_id,
            most=ROWS_BEFORE_PARENT,
            high=first_seq(until_ms + SECOND),
            queue=job[0],
            id=job[1],
            instance=instance or "",
        )
        return bool(count)
