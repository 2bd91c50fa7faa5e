"""Flows. Job ids repeat across queues, so one trace id may belong to several unrelated flows."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from operator import itemgetter
from typing import NamedTuple, NotRequired, TypedDict

from collector.core.clock import now_ms
from collector.history.finishes import JobRef, Run, SearchRow
from collector.history.instances import Instances
from collector.history.page import Page
from collector.model.keys import SEQ_BITS

MAX_TRACE_FINISHES = 200_000
MAX_FLOWS_LISTED = 100
ROWS_BEFORE_PARENT = 1000  # How many rows of a trace `has_children` looks at.

FlowJob = tuple[str, str]  # Its queue and id.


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
    has_attempts: bool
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


class Flows(ABC):
    """In a fleet, a flow is named by its root and the `instance` that its FlowSummary has."""

    @abstractmethod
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

    @abstractmethod
    def finishes(
        self, trace_id: str, root: FlowJob, limit: int, offset: int, instance: str | None = None
    ) -> Page[FlowRow]:
        """One flow's finishes, by depth and then by time."""

    @abstractmethod
    def outline(
        self, trace_id: str, root: FlowJob, max_finishes: int, instance: str | None = None
    ) -> Outline | None:
        """One flow's shape among the trace's newest jobs, or None if it has none there."""

    @abstractmethod
    def timelines(self, keys: Sequence[int]) -> list[TimelineRow]:
        """These finishes, in any order."""

    @abstractmethod
    def has_children(
        self, trace_id: str, job: FlowJob, until_ms: int, instance: str | None = None
    ) -> bool:
        """Whether an unfinished job, or a finish shortly before that time, has it as its parent.

        `instance` is the job's own.
        """
