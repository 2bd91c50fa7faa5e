"""Failed attempts: the runs that threw or stalled, also of jobs that go on or then completed."""

from collections.abc import Sequence
from typing import NotRequired, TypedDict

from collector.history.budget import ENDLESS, Budget
from collector.history.page import Page
from collector.history.rows import Table
from collector.query.filters import Filters
from collector.query.search import from_filters
from collector.query.tree import AllOf, OneOf


class AttemptRow(TypedDict):
    id: str
    queue: str
    name: str
    attempt: int
    outcome: str
    started_at: int | None
    ended_at: int
    worker: str
    error: str
    error_group: str
    created_at: int  # The job's, which tells apart jobs that share an id.
    key: str
    instance: NotRequired[str]


class AttemptDetail(AttemptRow):
    stack: str


class Attempts:
    def __init__(self, table: Table) -> None:
        self.table = table

    def search(
        self, filters: Filters, limit: int, before: int | None = None, budget: Budget = ENDLESS
    ) -> Page[AttemptRow]:
        """The newest matches. Words match an attempt's own text, or else that of its job."""
        keys = self.table.keys(from_filters(filters, "ended_at"), limit + 1, before, budget)
        return self.table.page(keys, limit)

    def of_job(
        self, queue: str, id: str, created_at: int, limit: int, instance: str | None = None
    ) -> Page[AttemptDetail]:
        """One job's newest attempts."""
        whose = from_filters(Filters(queue=(queue,), instance=(instance,) if instance else None))
        job = AllOf((whose, OneOf("id", (id,)), OneOf("created_at", (created_at,))))
        return Page.of(self._details(self.table.keys(job, limit + 1)), limit)

    def newest_with_stack(self, keys: list[int]) -> AttemptDetail | None:
        """The newest of these attempts whose stack was kept."""
        kept = [
            key for key, row in self.table.read(["has_stack"], keys).items() if row["has_stack"]
        ]
        return next(iter(self._details(sorted(kept)[-1:])), None)

    def _details(self, keys: Sequence[int]) -> list[AttemptDetail]:
        return list(self.table.read(AttemptDetail.__annotations__, keys).values())
