"""Schedulers, from the table `schedulers`."""

from collector.history.page import Page
from collector.history.schedulers import SchedulerRow, Schedulers
from collector.query.filters import Filters
from collector.store.read.connection import Topic


class SqliteSchedulers(Topic, Schedulers):
    def search(
        self, filters: Filters, limit: int, offset: int = 0, statuses: tuple[str, ...] | None = None
    ) -> Page[SchedulerRow]:
        return self._connection.canned(
            "history_schedulers", filters, limit, offset=offset, status=statuses
        )
