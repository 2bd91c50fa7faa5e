"""Counting values in a fleet, which ClickHouse does among the newest matches."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from collector.fleet.read import keys
from collector.fleet.read.rows import ClickHouseRows
from collector.fleet.read.statistics import ClickHouseStatistics
from collector.fleet.search import paths
from collector.fleet.search.bound import Bound
from collector.history.facets import Field
from collector.history.tallies import Counting, Facets, Tallies, Tally, tallies_of
from collector.query.filters import Filters
from collector.query.tree import AllOf, Compare

# These have few values, and are counted together among all matches.
_LABELS = ("name", "queue", "state", "status", "instance")
# Any other field is counted among so many of the newest matches.
_MOST_ROWS = 500_000
_MOST_PAYLOADS = 20_000
_VALUES = """
select {value} as value, count() as jobs from ({rows}) where value is not null
group by value order by jobs desc, value limit {limit:d}
"""


class ClickHouseFacets(ClickHouseRows, Facets):
    def _stored(self, filters: Filters, by: Sequence[str]) -> Sequence[Sequence[Any]]:
        return ClickHouseStatistics(self._store).stored(filters, by)

    def _tally(self, asked: Counting, fields: set[Field], matches: int | None) -> Tallies:
        search, query, found = self.table(asked.table), asked.query, matches or 0
        tallies: Tallies = {}
        if matches is None:
            labels = [name for name in _LABELS if Field(name) in fields] or ["queue"]
            budget, rows = search.budget(asked.seconds), list[Sequence[Any]]()
            for period in search.periods(query, budget):
                where = search.where(query, period)
                sql = f"select {', '.join(labels)}, count() from {search.source} where {where.sql}"
                rows += self._store.tuples(f"{sql} group by all", **where.values)
            tallies, found = tallies_of(labels, rows), sum(row[-1] for row in rows)
            matches = None if budget.stop else found
            if budget.stop:
                query = AllOf((query, Compare("seq", "gte", keys.split(budget.stop.key)[0])))
        for each in fields - tallies.keys():
            most = _MOST_PAYLOADS if each.keys else _MOST_ROWS
            where, bind = search.where(query), Bound("field")
            source = f"select {each.column} from {search.source} where {where.sql}"
            source += f" order by seq desc, file desc limit {most}" * (found > most)
            value = each.column
            if each.keys:
                value = f"arrayJoin({paths.scalars(bind, each.column, each.keys)})"
            sql = _VALUES.format(value=value, rows=source, limit=asked.values)
            counts = dict(map(tuple, self._store.tuples(sql, **where.values, **bind.values)))
            tallies[each] = Tally(Counter(counts), min(found, most))
        for tally in tallies.values():
            tally.matches, tally.is_newest = matches, True
        return tallies
