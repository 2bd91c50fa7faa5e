"""What every rule knows of its queue, and the reads that the other facts are made of."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from collector.incidents.observation import Observation
from collector.model.record import COMPLETED
from collector.store.bulk_sql import select_rows
from collector.store.database import as_json
from collector.store.indexes import tag

NO_PATTERN = "(no message)"
_LATEST_FINISHES = 200


class Finish(NamedTuple):
    finished_at: int
    name: str
    state: str
    attempts: int
    error_group: str  # Also of a job that threw and then completed.
    scheduler_id: str


@dataclass
class Facts:
    seen: Observation
    name: str

    def __post_init__(self) -> None:
        self.now, self.limits = self.seen.now, self.seen.limits
        self.open = self.seen.open_in.get(self.name, {})  # By topic.

    def is_open(self, *kinds: str) -> bool:
        return any(incident.kind in kinds for incident in self.open.values())

    def select(self, columns: str, source: str, **values: object) -> list[Any]:
        """`source` may use `:queue`, and `:tag` to find the queue's rows in a search index."""
        values |= {"queue": self.name, "tag": tag("q", self.name)}
        return select_rows(self.seen.db, columns, source, **values)

    def completed(
        self, columns: str, span: int, starts: Iterable[int], rest: str, *values: object
    ) -> list[Any]:
        """From the totals of completed jobs. They are ordered by time, so each is sought alone."""
        sql = f"""select {columns} from json_each(?) cross join totals
        on span = {span} and start = value and state = '{COMPLETED}' and queue = ? where {rest}"""
        return self.seen.db.execute(sql, (as_json(list(starts)), self.name, *values)).fetchall()

    @cached_property
    def recorded_since(self) -> int:
        """What was copied in from before then says nothing of what is usual."""
        return min(self.select("recorded_since", "streams where queue = :queue"), default=[0])[0]

    @cached_property
    def finishes(self) -> list[Finish]:
        """The latest few, newest first."""
        keys = f"select rowid from jobs_fts(:tag) order by rowid desc limit {_LATEST_FINISHES}"
        rows = self.select(", ".join(Finish._fields), f"jobs where seq in ({keys})")
        return sorted(map(Finish._make, rows), reverse=True)

    def pattern_of(self, group: str) -> str:
        found = self.select("pattern", "error_groups where id = :id", id=group)
        return found[0][0] if found and found[0][0] else NO_PATTERN


def names_repeat(finishes: Collection[Finish]) -> bool:
    """They do not if they hold an id, as "export 4711" does."""
    return 2 * len({job.name for job in finishes}) <= len(finishes)
