"""Testing a row exactly against a query. The index only proposes rows; this decides."""

from collections.abc import Callable, Sequence
from typing import Any

from collector.query import payloads
from collector.query.matching import Text, path_test, text_test
from collector.query.tree import AtPath, Condition, Query, Term, WholeValue, Words, predicate
from collector.store.search.searched_tables import SearchedTable

# A row's columns by their SQL, and what has been worked out from them so far.
_Row = dict[object, Any]


class RowTest:
    """Select `columns` from the table, and call this with their values."""

    def __init__(
        self, query: Query, table: SearchedTable, sql_of: Callable[[Condition], str]
    ) -> None:
        self.columns: dict[str, None] = {}
        self._table = table
        self._sql_of = sql_of
        self._test = predicate(query, self._of_term)

    def __call__(self, values: Sequence[Any]) -> object:
        return self._test(dict(zip(self.columns, values, strict=False)))

    def _of_term(self, term: Term) -> Callable[[_Row], object]:
        if isinstance(term, Words | WholeValue):
            return self._text_test(term)
        if isinstance(term, AtPath):
            return self._path_test(term)
        self.columns[sql := self._sql_of(term)] = None
        return lambda row: row[sql]

    def _text_test(self, term: Words | WholeValue) -> Callable[[_Row], object]:
        sources, holds = self._table.texts[term.field].items(), text_test(term)
        self.columns |= dict.fromkeys(self._table.texts[term.field])

        def test(row: _Row) -> bool:
            if (key := (term.field, "text")) not in row:
                row[key] = Text(*(t for sql, read in sources if row[sql] for t in read(row[sql])))
            return holds(row[key])

        return test

    def _path_test(self, term: AtPath) -> Callable[[_Row], object]:
        sql, holds = self._table.documents[term.root], path_test(term)
        self.columns[sql] = None

        def test(row: _Row) -> bool:
            if (key := (sql, "decoded")) not in row:
                row[key] = payloads.decode(row[sql] or "{}")
            return holds(row[key])

        return test
