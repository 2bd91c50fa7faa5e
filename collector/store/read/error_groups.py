"""Error groups, from `error_groups`, `error_queues`, `totals` and `attempt_totals`."""

from collector.history.error_groups import TREND_STEPS, ErrorGroup, ErrorGroups
from collector.history.page import Page
from collector.query.filters import Filters
from collector.store.database import as_json
from collector.store.read.connection import Topic
from collector.store.read.time_ranges import timeline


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
            statuses=as_json(self.actions.error_statuses(filters)),
        )

    def trend_times(self, filters: Filters) -> range:
        since, until = filters.since_ms, filters.until_ms
        return range(*timeline(self._connection.db, since, until, None, TREND_STEPS))

    def _patterns(self, groups: list[str]) -> dict[str, str]:
        sql = "select id, pattern from error_groups where id in (select value from json_each(:ids))"
        return dict(map(tuple, self._connection.select(sql, ids=groups)))
