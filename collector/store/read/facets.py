"""Counting values in the file, which reads as many of the matches as there is time for."""

import random
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from collector.history.budget import Budget
from collector.history.facets import Field
from collector.history.tallies import Counting, Facets, Tallies, Tally, count_rows, tallies_of
from collector.query.filters import Filters
from collector.store.read.rows import TABLES, SqliteRows
from collector.store.read.statistics import SqliteStatistics
from collector.store.search.compiler import column_sql

_FINDING, _READING = 0.5, 0.35  # Their shares of the time.
_MOST_KEYS = 200_000  # More cannot be read in time, so they are found only to count the matches.
_NEIGHBOURS = 25  # Rows that are sampled together, since they share pages of the file.
_ROWS_PER_READ = 500
_MOST_CHARACTERS = 2**24  # Of the different values that are held while counting.
_UNFINISHED_TOTALS = """
select queue, status, jobs from unfinished_totals
where jobs and {{in_queue}}
  and (:statuses is null or status in (select value from json_each(:statuses)))
"""


class SqliteFacets(SqliteRows, Facets):
    def _stored(self, filters: Filters, by: Sequence[str]) -> Sequence[Sequence[Any]]:
        return SqliteStatistics(self._connection).stored(filters, by)

    def _unfinished_totals(self, filters: Filters, statuses: tuple[str, ...] | None) -> Tallies:
        if filters != Filters(queue=filters.queue):
            return {}
        rows = self._connection.select(_UNFINISHED_TOTALS, queue=filters.queue, statuses=statuses)
        return tallies_of(("queue", "status"), rows)

    def _tally(self, asked: Counting, fields: set[Field], matches: int | None) -> Tallies:
        table, query, _, seconds = asked
        budget = Budget(seconds * _FINDING)
        keys = self.table(table).keys(query, _MOST_KEYS if matches else sys.maxsize, None, budget)
        is_whole = not budget.stop and not (matches and len(keys) == _MOST_KEYS)
        matches = len(keys) if is_whole else matches
        tallies = {each: Tally(matches=matches, is_newest=not is_whole) for each in fields}
        # Columns are read apart from payloads, which take many times as long.
        kinds = {bool(each.keys) for each in fields}
        for is_path in kinds:
            some = {each: tally for each, tally in tallies.items() if bool(each.keys) == is_path}
            size = self.payloads_per_read if is_path else _ROWS_PER_READ
            self._read(table, keys, some, size, seconds * _READING / len(kinds))
        return tallies

    def _read(
        self, table: str, keys: list[int], tallies: Tallies, size: int, seconds: float
    ) -> None:
        """It ends early once it is clear that there is no time to read them all."""
        columns = ", ".join(column_sql(TABLES[table], each.column) for each in tallies)
        source = f"{table} {TABLES[table].joins}"
        budget, third = Budget(seconds), Budget(seconds / 3)
        characters = done = 0
        for some in _in_random_order(keys, size):
            characters += count_rows(tallies, self._among(some, columns, source))
            done += len(some)
            is_hopeless = third.is_spent() and 4 * done < len(keys)
            if is_hopeless or budget.is_spent() or characters > _MOST_CHARACTERS:
                return


def _in_random_order(keys: Sequence[int], size: int) -> Iterator[list[int]]:
    """All keys, a few at a time, so that stopping early leaves a sample from the whole range."""
    starts = list(range(0, len(keys), _NEIGHBOURS))
    random.Random(0).shuffle(starts)
    for first in range(0, len(starts), size // _NEIGHBOURS):
        chosen = starts[first : first + size // _NEIGHBOURS]
        yield [key for start in chosen for key in keys[start : start + _NEIGHBOURS]]
