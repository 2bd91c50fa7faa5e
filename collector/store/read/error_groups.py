"""Error groups, from `error_groups`, `error_queues`, `totals` and `attempt_totals`."""

from collector.history.error_groups import TREND_STEPS, ErrorGroup, ErrorGroups, Sighting
from collector.history.instances import Instances
from collector.history.page import Page
from collector.query.filters import Filters
from collector.store.actions import SqliteActions
from collector.store.database import as_json
from collector.store.read.connection import Topic
from collector.store.read.time_ranges import timeline

# An id that earlier rules gave may have no row of its own.
_PATTERN = """
select pattern from (select id as error_group, pattern from error_groups)
where {{in_group}}
order by error_group = :error_group desc, pattern desc limit 1
"""
_SIGHTINGS = """
select queue, min(first_seen), max(last_seen) from error_queues
where {{in_group}}
group by queue order by 3 desc, queue
"""


class SqliteErrorGroups(Topic, ErrorGroups):
    def seen(
        self,
        filters: Filters,
        limit: int,
        offset: int = 0,
        new_since_ms: int | None = None,
        *,
        new_in_any_queue: bool = False,
        status: tuple[str, ...] | None = None,
    ) -> Page[ErrorGroup]:
        return self._connection.canned(
            "errors",
            filters,
            limit,
            offset=offset,
            new_since_ms=new_since_ms,
            new_in_any_queue=new_in_any_queue,
            status=status,
            statuses=as_json(SqliteActions(self._connection.db).error_statuses(filters)),
        )

    def trend_times(self, filters: Filters) -> range:
        since, until = filters.since_ms, filters.until_ms
        return range(*timeline(self._connection.db, since, until, None, TREND_STEPS))

    def sightings(self, error_group: str, instances: Instances = None) -> list[Sighting]:
        rows = self._connection.select(_SIGHTINGS, error_group=error_group)
        return [Sighting(*row) for row in rows]

    def pattern(self, error_group: str) -> str | None:
        row = self._connection.select(_PATTERN, error_group=error_group).fetchone()
        return row["pattern"] if row else None
