"""Flows. Job ids repeat across queues, so one trace id may belong to several unrelated flows."""

import math
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from operator import itemgetter
from typing import Any, NamedTuple, NotRequired, TypedDict

from collector.core.clock import SECOND, now_ms
from collector.history import job_details
from collector.history.finishes import JobRef, Run, SearchRow
from collector.history.instances import Instances
from collector.history.page import Page
from collector.history.rows import Rows
from collector.model.keys import LAST_MS, SEQ_BITS
from collector.model.record import FAILED
from collector.query import payloads
from collector.query.tree import AllOf, Compare, Not, OneOf, Query

MAX_TRACE_FINISHES = 200_000
MAX_FLOWS_LISTED = 100
_ROWS_BEFORE_PARENT = 1000  # How many rows of a trace `has_children` looks at.
_PLACE = ("queue", "id", "root_queue", "root_id")
_ORIGIN = ("parent_queue", "parent_id", "created_at")
_OF_A_FINISH = (*_ORIGIN, "finished_at", "state", "wait_ms", "duration_ms")
_OF_AN_UNFINISHED = ("status_since", *_ORIGIN, "status", "due_at")
_IGNORING = ("idof", "rdof", "cpof")  # BullMQ's names for ignoreDependencyOnFailure and its like.

FlowJob = tuple[str, str]  # Its queue and id.
# From a row's instance and queue, and a queue in which it names a job, to that job's instance.
Home = Callable[[str | None, str, str], str | None]


class FlowSummary(NamedTuple):
    root: FlowJob
    finishes: int
    finished_at: int | None  # Of its last finish, whose key is `record`.
    record: int | None
    unfinished: int
    instance: str | None = None  # In a fleet, that of the root.


class Trace(NamedTuple):
    # Up to MAX_FLOWS_LISTED of the `flow_count` flows, the one that finished last first.
    flows: list[FlowSummary]
    flow_count: int
    # The trace has older finishes than those that were looked at.
    is_cut: bool


class FlowRow(SearchRow):
    parent: JobRef | None
    started_at: int | None


class TimelineRow(TypedDict):
    """What it takes to draw a finish on a time axis."""

    seq: int
    name: str
    state: str
    attempts: int
    created_at: int
    finished_at: int
    duration_ms: int | None
    wait_ms: int | None
    last_error: str  # Its start only.
    errored: int
    runs: list[Run]
    instance: NotRequired[str]


class Family(NamedTuple):
    """The finishes that name one parent."""

    finishes: list[tuple[FlowJob, int]]  # Each with its key.
    waits: list[int]
    runs: list[int]


class UnfinishedNode(NamedTuple):
    key: int
    parent: FlowJob  # ("", "") for none.
    status: str
    status_since: int
    due_at: int | None = None

    @property
    def is_ready(self) -> bool:
        """Whether it lacks only a worker."""
        return self.status in ("waiting", "retrying", "delayed") and (self.due_at or 0) <= now_ms()


@dataclass
class Outline:
    """A flow's shape. It may have tens of thousands of jobs, so each is little more than a key."""

    added_at: int
    families: dict[FlowJob, Family] = field(default_factory=dict)  # By parent; ("", "") for none.
    failed: set[int] = field(default_factory=set)
    # Those of the failures that, by the job's options, its parent does not wait for.
    ignored: set[int] = field(default_factory=set)
    unfinished: dict[FlowJob, UnfinishedNode] = field(default_factory=dict)
    time_shift: int = SEQ_BITS  # A finish's key, shifted right by so many bits, is its time.

    def finishes(self) -> list[tuple[FlowJob, int]]:
        """Oldest first."""
        found = chain.from_iterable(family.finishes for family in self.families.values())
        return sorted(found, key=itemgetter(1))


class _Member(NamedTuple):
    flow: tuple[FlowJob, str | None]  # The root and its instance.
    job: FlowJob
    key: int
    instance: str | None
    values: Sequence[Any]


class Flows(Rows):
    """In a fleet, a flow is named by its root and the `instance` that its FlowSummary has."""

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
        """The flows among a trace's newest finishes, narrowed by their root or by one finish.

        `with_unfinished` also takes in as many of its unfinished jobs. `instances` keeps the flows
        that have a job in one of them.
        """
        home, is_cut, chosen = self._home(), False, set()
        keys: dict[str, defaultdict[Any, list[int]]] = defaultdict(lambda: defaultdict(list))
        for table in ("jobs", "unfinished")[: 1 + with_unfinished]:
            members = self._members(table, trace_id, (), max_finishes + 1, home)
            for flow, _, key, instance, _ in islice(members, max_finishes):
                keys[table][flow].append(key)
                if not (instance and instances) or instance in instances:
                    chosen.add(flow)
            is_cut |= any(members)
        flows = []
        for root, instance in sorted(chosen):
            finishes, unfinished = keys["jobs"][root, instance], keys["unfinished"][root, instance]
            is_named = root[0] in (queues or root[:1]) and root_id in (None, root[1])
            if is_named and (record is None or record in finishes):
                last = max(finishes, default=None)
                at = last and last >> self.time_shift
                flows.append(FlowSummary(root, len(finishes), at, last, len(unfinished), instance))
        flows.sort(key=lambda flow: -(flow.record or math.inf))
        return Trace(flows[:MAX_FLOWS_LISTED], len(flows), is_cut)

    @abstractmethod
    def finishes(
        self, trace_id: str, root: FlowJob, limit: int, offset: int, instance: str | None = None
    ) -> Page[FlowRow]:
        """One flow's finishes, by depth and then by time."""

    def outline(
        self, trace_id: str, root: FlowJob, max_finishes: int, instance: str | None = None
    ) -> Outline | None:
        """One flow's shape among the trace's newest jobs, or None if it has none there."""
        flow = self._flow(trace_id, root, instance, max_finishes)
        outline = Outline(LAST_MS, time_shift=self.time_shift)
        for _, job, key, _, values in flow("jobs", _OF_A_FINISH):
            queue, id, created_at, finished_at, state, wait_ms, run_ms = values
            if not (family := outline.families.get((queue, id))):
                family = outline.families[queue, id] = Family([], [], [])
            family.finishes.append((job, key))
            if wait_ms is not None:
                family.waits.append(wait_ms)
            if run_ms is not None:
                family.runs.append(run_ms)
            if state == FAILED:
                outline.failed.add(key)
            outline.added_at = min(outline.added_at, created_at or finished_at)
        options = self.table("jobs").read(["opts"], list(outline.failed))
        outline.ignored.update(key for key, row in options.items() if _is_ignored(row["opts"]))
        unfinished = flow("unfinished", _OF_AN_UNFINISHED)
        for _, job, key, _, values in sorted(unfinished, key=lambda m: (m.values[0], m.key)):
            since, queue, id, created_at, status, due_at = values
            outline.unfinished[job] = UnfinishedNode(key, (queue, id), status, since, due_at)
            outline.added_at = min(outline.added_at, created_at or since)
        return outline if outline.families or outline.unfinished else None

    def _flow(
        self, trace_id: str, root: FlowJob, instance: str | None, most: int
    ) -> Callable[[str, Sequence[str]], Iterator[_Member]]:
        """A function that reads these fields of the flow's rows in a table.

        Without an instance, the flow is the one whose job is met first, which finished last.
        """
        home = self._home()
        wanted = instance and home(instance, root[0], root[0])

        def members(table: str, fields: Sequence[str]) -> Iterator[_Member]:
            nonlocal wanted
            for member in self._members(table, trace_id, fields, most, home):
                if member.flow[0] == root and member.flow[1] == (
                    wanted := wanted or member.flow[1]
                ):
                    yield member

        return members

    def _members(
        self, table: str, trace_id: str, fields: Sequence[str], most: int, home: Home
    ) -> Iterator[_Member]:
        """The trace's newest rows. A job without a parent is its own root."""
        for row in self.newest(table, _in_trace(table, trace_id), (*_PLACE, *fields), most):
            key, instance, queue, id, root_queue, root_id = row[:6]
            root = (root_queue, root_id) if root_id else (queue, id)
            flow = root, home(instance, queue, root[0])
            yield _Member(flow, (queue, id), key, instance, row[6:])

    def timelines(self, keys: Sequence[int]) -> list[TimelineRow]:
        """These finishes, in any order."""
        fields = TimelineRow.__annotations__.keys() - {"seq"}
        rows = self.table("jobs").read((*fields, "worker"), keys)
        for key, row in rows.items():
            row["runs"] = job_details.runs(row["runs"], row.pop("worker"), row["last_error"])
            row.update(seq=key, last_error=row["last_error"][:200])
        return list(rows.values())

    def has_children(
        self, trace_id: str, job: FlowJob, until_ms: int, instance: str | None = None
    ) -> bool:
        """Whether an unfinished job, or a finish shortly before that time, has it as its parent.

        `instance` is the job's own.
        """
        before = Compare("finished_at", "lt", until_ms + SECOND)
        fields = ("queue", "parent_queue", "parent_id")
        children = {
            (own, queue)
            for table, terms in (("jobs", [before]), ("unfinished", []))
            for _, own, queue, *parent in self.newest(
                table, _in_trace(table, trace_id, *terms), fields, _ROWS_BEFORE_PARENT
            )
            if tuple(parent) == job
        }
        if not (children and instance):
            return bool(children)
        home = self._home()
        return home(instance, job[0], job[0]) in {home(*child, job[0]) for child in children}

    def _home(self) -> Home:
        """A single file has no instances."""
        return lambda instance, queue, named_queue: None


def _in_trace(table: str, trace_id: str, *terms: Query) -> Query:
    if table == "unfinished":  # A deduplicated job never became part of a flow.
        terms += (Not(OneOf("status", ("deduplicated",))),)
    return AllOf((OneOf("trace_id", (trace_id,)), *terms))


def _is_ignored(options: str) -> bool:
    found = payloads.decode(options)
    return type(found) is dict and any(
        found.get(name) not in (None, False, "0") for name in _IGNORING
    )
