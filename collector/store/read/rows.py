"""Many rows at once, from the file."""

from collections.abc import Iterator, Sequence
from typing import Any

from collector.history.rows import Rows
from collector.model.keys import SEQ_BITS
from collector.query.tree import Query
from collector.store.bulk_sql import select_rows
from collector.store.database import as_json
from collector.store.read.connection import Topic
from collector.store.read.table import SqliteTable
from collector.store.search.search import AMONG_KEYS
from collector.store.search.searched_tables import ATTEMPTS, JOBS, UNFINISHED

TABLES = {table.name: table for table in (JOBS, UNFINISHED, ATTEMPTS)}
_ROWS_PER_READ = 5000


class SqliteRows(Topic, Rows):
    time_shift = SEQ_BITS
    payloads_per_read = 50

    def table(self, name: str) -> SqliteTable:
        return SqliteTable(self._connection, TABLES[name])

    def newest(
        self, table: str, query: Query, fields: Sequence[str], limit: int
    ) -> Iterator[Sequence[Any]]:
        keys, columns = self.table(table).keys(query, limit), f"seq, null, {', '.join(fields)}"
        for start in range(0, len(keys), _ROWS_PER_READ):
            some = keys[start : start + _ROWS_PER_READ]
            yield from sorted(self._among(some, columns, table), reverse=True)

    def jobs_of(self, attempts: Sequence[int], table: str) -> list[int]:
        sql = f"""select job.seq
        from attempts cross join {table} as job using (id, queue, created_at)
        where attempts.{AMONG_KEYS}"""
        return [key for (key,) in self._connection.select(sql, keys=attempts)]

    def _among(self, keys: Sequence[int], columns: str, source: str) -> list[Any]:
        where = f"{source} where {AMONG_KEYS}"
        return select_rows(self._connection.db, columns, where, keys=as_json(keys))
