"""Testing a row exactly against a query. The index only proposes rows; this decides."""

from collections.abc import Callable
from typing import Any, assert_never

from collector.query import payloads
from collector.query.matching import Text, path_test, text_test
from collector.query.text import error_name, searchable
from collector.query.tree import (
    AllOf,
    AnyOf,
    AtPath,
    Compare,
    Condition,
    Not,
    Nothing,
    OneOf,
    Query,
    StartsWith,
    WholeValue,
    Words,
)
from collector.store.search.searched_tables import SearchedTable, StoredText
from collector.store.write.more_words import run_errors

# A row's columns by their SQL, and what has been worked out from them so far.
_Row = dict[object, Any]
_Test = Callable[[_Row], bool]


class RowTest:
    """Select `columns` from the table, and call this with their values."""

    def __init__(
        self, query: Query, table: SearchedTable, sql_of: Callable[[Condition], str]
    ) -> None:
        self.columns: dict[str, None] = {}
        self._table = table
        self._sql_of = sql_of
        self._test = self._compile(query)

    def __call__(self, values: list[Any]) -> bool:
        return self._test(dict(zip(self.columns, values, strict=True)))

    def _compile(self, query: Query) -> _Test:
        match query:
            case AllOf(terms) | AnyOf(terms):
                tests = list(map(self._compile, terms))
                combine = all if isinstance(query, AllOf) else any
                return tests[0] if len(tests) == 1 else lambda row: combine(t(row) for t in tests)
            case Not(term):
                test = self._compile(term)
                return lambda row: not test(row)
            case Nothing():
                return lambda row: False
            case OneOf() | Compare() | StartsWith():
                sql = self._select(self._sql_of(query))
                return lambda row: bool(row[sql])
            case Words() | WholeValue():
                return self._text_test(query)
            case AtPath():
                return self._path_test(query)
            case _:
                assert_never(query)

    def _select(self, sql: str) -> str:
        self.columns[sql] = None
        return sql

    def _text_test(self, term: Words | WholeValue) -> _Test:
        sources = self._table.texts[term.field]
        for source in sources:
            self._select(source.sql)
        holds = text_test(term)

        def test(row: _Row) -> bool:
            if sources not in row:
                row[sources] = Text(*(t for s in sources for t in texts_of(s, row[s.sql])))
            return holds(row[sources])

        return test

    def _path_test(self, term: AtPath) -> _Test:
        sql = self._select(self._table.documents[term.root])
        holds = path_test(term)

        def test(row: _Row) -> bool:
            if (sql, "decoded") not in row:
                row[sql, "decoded"] = payloads.decode(row[sql] or "{}")
            return holds(row[sql, "decoded"])

        return test


def texts_of(source: StoredText, value: str | None) -> tuple[str, ...]:
    if not value:
        return ()
    match source.kind:
        case "plain":
            return (value,)
        case "error":
            return (value, *error_name(value))
        case "json":
            return tuple(searchable(value))
        case "runs":
            return tuple(run_errors(value))
