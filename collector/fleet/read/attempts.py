"""Failed attempts, from the table `attempts`."""

from collections.abc import Sequence

from collector.fleet.read.search import Search
from collector.fleet.read.topic import Topic
from collector.fleet.read.totals import totals
from collector.fleet.search.searched_tables import ATTEMPTS
from collector.history.attempts import AttemptRow, Attempts
from collector.history.page import Page
from collector.query.filters import Filters


class ClickHouseAttempts(Topic, Attempts):
    @property
    def table(self) -> Search:
        return Search(self._store, ATTEMPTS)

    def page(self, keys: Sequence[int], limit: int) -> Page[AttemptRow]:
        return self.table.page(AttemptRow.__annotations__, keys, limit)

    def per_queue(self, filters: Filters) -> dict[str, int]:
        counts = totals("attempts", filters, ("queue",), ("seen",))
        return dict(self._tuples(f"{counts} order by queue", filters))
