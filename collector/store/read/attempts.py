"""Failed attempts, from the tables `attempts` and `attempt_totals` and the search indexes."""

from collections.abc import Sequence

from collector.history.attempts import AttemptRow, Attempts
from collector.history.page import Page
from collector.query.filters import Filters
from collector.store.read.connection import Topic
from collector.store.read.table import SqliteTable
from collector.store.search.searched_tables import ATTEMPTS

_PER_QUEUE = """
with steps (step_ms) as (select 3600000),
{{attempt_counts}}
select queue, sum(attempts) from attempt_counts group by queue
"""


class SqliteAttempts(Topic, Attempts):
    @property
    def table(self) -> SqliteTable:
        return SqliteTable(self._connection.db, ATTEMPTS)

    def page(self, keys: Sequence[int], limit: int) -> Page[AttemptRow]:
        return self._connection.canned("history_attempts", Filters(), limit, keys=keys)

    def per_queue(self, filters: Filters) -> dict[str, int]:
        return dict(map(tuple, self._connection.select(_PER_QUEUE, **vars(filters))))
