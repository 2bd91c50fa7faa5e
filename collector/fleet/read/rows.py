"""Many rows at once, from ClickHouse."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from collector.fleet.read.keys import FILE_BITS, join
from collector.fleet.read.search import Search
from collector.fleet.read.topic import Topic
from collector.fleet.search.searched_tables import ATTEMPTS, JOBS, UNFINISHED
from collector.history.rows import Rows
from collector.model.keys import SEQ_BITS
from collector.query.tree import OneOf, Query

_TABLES = {table.name: table for table in (JOBS, UNFINISHED, ATTEMPTS)}
_JOB = ("instance", "queue", "id", "created_at")
_NO_LIMIT = 2**62


class ClickHouseRows(Topic, Rows):
    time_shift = SEQ_BITS + FILE_BITS
    payloads_per_read = 600

    def table(self, name: str) -> Search:
        return Search(self._store, _TABLES[name])

    def newest(
        self, table: str, query: Query, fields: Sequence[str], limit: int
    ) -> Iterator[Sequence[Any]]:
        where = self.table(table).where(query)
        sql = f"""select seq, file, instance, {", ".join(fields)} from {_TABLES[table].source}
        where {where.sql} order by seq desc, file desc limit {limit:d}"""
        return ((join(*row[:2]), *row[2:]) for row in self._store.tuples(sql, **where.values))

    def same_jobs(self, table: str, keys: Sequence[int], other: str) -> list[tuple[int, int]]:
        own = defaultdict(list)
        for key, row in self.table(table).read(_JOB, keys).items():
            own[tuple(row.values())].append(key)
        # The times take less room in a parameter than the ids, and they have an index.
        created = OneOf("created_at", tuple({job[-1] for job in own}))
        found = self.newest(other, created, _JOB[1:], _NO_LIMIT) if own else ()
        return [(key, row[0]) for row in found for key in own.get(tuple(row[1:]), ())]
