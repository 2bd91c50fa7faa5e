"""Finishes: searching for them, and reading one or many.

A finish's key is an integer that rises with its finish time. Rows give it as the text `record`.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, NotRequired, TypedDict

from collector.history.budget import ENDLESS, Budget, Stop
from collector.history.instances import Instances
from collector.history.page import Page
from collector.history.rows import Table
from collector.query.filters import Filters
from collector.query.search import from_filters
from collector.query.tree import Query, Value

WINDOW_SIZE = 1000
SLOWEST_WINDOW_SIZE = 200
EXPORT_ROWS = 500
EXPORT_CHARACTERS = 2**20
EXPORT_FIELDS = (
    *("finished", "queue", "name", "id", "state", "attempts", "stalls", "duration_ms", "wait_ms"),
    *("last_error", "trace_id", "worker", "created_at", "finished_at", "payload", "data", "result"),
    *("record", "unknown_runs"),
)


class JobRef(TypedDict):
    queue: str
    id: str


class SearchRow(TypedDict):
    id: str
    name: str
    state: str
    attempts: int
    execution_depth: int
    trace_id: str
    created_at: int
    finished_at: int
    last_error: str
    queue: str
    record: str
    duration_ms: int | None
    wait_ms: int | None
    payload: str
    unknown_runs: int  # Runs that may or may not have thrown.
    instance: NotRequired[str]


class Run(TypedDict):
    ready_at: int | None
    started_at: int | None
    ended_at: int | None
    outcome: str | None  # None while an unfinished job is on this run.
    worker: str
    error: str


class JobDetail(SearchRow):
    data: str
    opts: str
    result: str
    stacktrace: list[str]
    runs: list[Run]
    parent: JobRef | None
    root: JobRef | None
    worker: str
    scheduler_id: str
    stalls: int
    source: str
    error_group: str
    other_finishes: list[SearchRow]
    logs: list[str]
    progress: str
    resolved_at: int | None
    errored: int
    otel_trace_id: str
    redacted: bool
    replayed_as: JobRef | None


class Preview(SearchRow):
    """A finish as a list shows it."""

    stalls: int
    errored: int
    resolved_at: int | None
    data: str  # The start of the payload.


class ResultWindow(NamedTuple):
    """The matches that one view of a search covers, so that its cost does not follow theirs."""

    keys: list[int]
    covers: Literal["all", "newest", "slowest"]
    # The search used up its time before it had looked at the older rows.
    is_partial: bool = False
    stop: Stop | None = None  # Of a search for the newest, which can go on from there.


class Finishes(ABC):
    @property
    @abstractmethod
    def table(self) -> Table: ...

    def keys(
        self, query: Query, limit: int, before: int | None = None, budget: Budget = ENDLESS
    ) -> list[int]:
        return self.table.keys(query, limit, before, budget)

    def search(
        self, filters: Filters, limit: int, before: int | None = None, budget: Budget = ENDLESS
    ) -> Page[SearchRow]:
        """The newest matches. `before` is the previous page's last key."""
        return self.table.page(self.keys(from_filters(filters), limit + 1, before, budget), limit)

    def slowest(self, filters: Filters, limit: int, budget: Budget = ENDLESS) -> Page[SearchRow]:
        """Up to SLOWEST_WINDOW_SIZE of the matches that ran longest. No page follows."""
        window = self._slowest_window(from_filters(filters), budget)
        runs = self.values(window.keys, "duration_ms")
        keys = sorted(runs, key=lambda key: (runs[key] is not None, runs[key], key), reverse=True)
        return Page(self.table.page(keys, min(limit, SLOWEST_WINDOW_SIZE)).rows)

    @abstractmethod
    def get(
        self,
        id: str | None,
        queues: tuple[str, ...] | None = None,
        record: int | None = None,
        instance: Instances = None,
    ) -> JobDetail | None:
        """The latest finish of a job id, or the one with the key `record`."""

    @abstractmethod
    def fields(self) -> list[str]:
        """The fields that a query may compare, and that matches can be sorted or counted by."""

    def newest_window(self, query: Query, before: int | None, seconds: float) -> ResultWindow:
        """Up to WINDOW_SIZE of the newest matches, or those found in about so many seconds."""
        return self._newest_window(query, before, self.table.budget(seconds))

    def _newest_window(self, query: Query, before: int | None, budget: Budget) -> ResultWindow:
        keys = self.keys(query, WINDOW_SIZE + 1, before, budget)
        if len(keys) > WINDOW_SIZE:
            return ResultWindow(keys[:WINDOW_SIZE], "newest")
        stop = budget.stop
        return ResultWindow(keys, "newest" if stop else "all", bool(stop), stop)

    def slowest_window(self, query: Query, seconds: float) -> ResultWindow:
        """All matches if they fit a window, or else the SLOWEST_WINDOW_SIZE that ran longest."""
        return self._slowest_window(query, self.table.budget(seconds))

    def _slowest_window(self, query: Query, budget: Budget) -> ResultWindow:
        first = self._newest_window(query, None, budget)
        if first.covers == "all" or first.is_partial:
            return first
        return ResultWindow(self._slowest(query, first.keys, budget), "slowest", bool(budget.stop))

    @abstractmethod
    def _slowest(self, query: Query, newest: list[int], budget: Budget) -> list[int]:
        """The SLOWEST_WINDOW_SIZE that ran longest, from the `newest` back until time is up."""

    def values(self, keys: Sequence[int], field: str) -> dict[int, Any]:
        """A field of each of these finishes, by key."""
        return {key: row[field] for key, row in self.table.read([field], keys).items()}

    def facet(self, keys: Sequence[int], field: str, limit: int) -> Page[tuple[Value, int]]:
        """A field's values among these finishes, each with its count, the most common first."""
        counts = Counter(value for value in self.values(keys, field).values() if value is not None)
        return Page.of(sorted(counts.items(), key=lambda pair: (-pair[1], pair[0])), limit)

    def previews(self, keys: Sequence[int], data_length: int) -> list[Preview]:
        """These finishes in the order given, without any that has been deleted meanwhile."""
        return list(self.table.read(Preview.__annotations__, keys, data_length).values())

    @abstractmethod
    def export(
        self, keys: Sequence[int], with_stacks: bool = False
    ) -> tuple[list[dict[str, Any]], Sequence[int]]:
        """The EXPORT_FIELDS of the first megabyte or so of finishes, and the keys still to read.

        The keys must be newest first. `with_stacks` adds the list `stacktrace` to each row.
        """
