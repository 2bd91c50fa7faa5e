"""Many rows at once, from ClickHouse."""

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

    def jobs_of(self, attempts: Sequence[int], table: str) -> list[int]:
        jobs = {tuple(row.values()) for row in self.table("attempts").read(_JOB, attempts).values()}
        # The times take less room in a parameter than the ids, and they have an index.
        created = OneOf("created_at", tuple({job[-1] for job in jobs}))
        found = self.newest(table, created, _JOB[1:], _NO_LIMIT) if jobs else ()
        return [key for key, *job in found if tuple(job) in jobs]
