"""Testing a row exactly against a query. The index only proposes rows; this decides."""

import json
import operator
import re
import sqlite3
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any, assert_never

from collector.query.text import FIELD_BREAK, error_name, fold, searchable, tokens, unescape
from collector.query.tree import (
    AllOf,
    AnyOf,
    AtPath,
    Compare,
    Not,
    Nothing,
    OneOf,
    Phrase,
    Query,
    StartsWith,
    WholeValue,
    Words,
)
from collector.store.migrations.fingerprint import fingerprint
from collector.store.search.searched_tables import SearchedTable, Source
from collector.store.write.more_words import run_errors

# Letters and digits, but not those of scripts that put no space between words.
_LETTER = "0-9a-z\u00c0-\u052f"
# For each kind of whole value, what must not stand before it and after it.
_BOUNDARIES = {
    "email": (rf"(?<![{_LETTER}_+%-])(?<![{_LETTER}_][.'])", rf"(?![_@]|[.-]?[{_LETTER}])"),
    "uuid": (rf"(?<![{_LETTER}])(?<![{_LETTER}][_-])", rf"(?![_-]?[{_LETTER}])"),
    "hex": (rf"(?<![{_LETTER}])", rf"(?![{_LETTER}])"),
}
_ORDERS = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}
NUMBER = re.compile(r"-?[0-9]+(?:\.[0-9]+)?(?:[eE][+-]?[0-9]{1,4})?")
_DECIMAL = re.compile(r"-?[0-9]+\.[0-9]+")
_INDEX = re.compile(r"[0-9]{1,9}")
_CONSTANTS = {True: "true", False: "false", None: "null"}


class _Number(str):
    """A JSON number as it was written, so that no digit of a long id is lost."""


_DECODER = json.JSONDecoder(parse_int=_Number, parse_float=_Number, strict=False)


def register(db: sqlite3.Connection) -> None:
    """Add the SQL function once. SQLite refuses to replace one while a statement is running."""
    try:
        db.execute("select hoofprint_released_group('')").fetchall()
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_ERROR:
            raise
        db.create_function("hoofprint_released_group", 1, _released_group, deterministic=True)


def _released_group(error: str) -> str:
    return fingerprint(error)[0] if error else ""


# A row's columns by their SQL, and what has been worked out from them so far.
_Row = dict[object, Any]
_Test = Callable[[_Row], bool]
Condition = OneOf | Compare | StartsWith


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
            case Phrase():
                return self._compile(Words("any", query))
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
        fits = _value_test(term)

        def test(row: _Row) -> bool:
            if (sql, "decoded") not in row:
                row[sql, "decoded"] = _decoded(row[sql])
            return any(map(fits, _values_at(row[sql, "decoded"], term.keys)))

        return test


class Text:
    """The text of some fields, as it is and as the index would hold it."""

    def __init__(self, *fields: str) -> None:
        self.fields = fields
        self.folded = FIELD_BREAK.join(map(fold, fields)).encode().lower()


def text_test(term: Words | WholeValue) -> Callable[[Text], bool]:
    if isinstance(term, Words):
        has_words = term.phrase.pattern().search
        return lambda text: bool(has_words(text.folded))
    before, after = _BOUNDARIES[term.kind]
    has_value = re.compile(before + re.escape(term.value) + after).search
    if not (words := tuple(tokens(term.value))):
        return lambda text: False
    has_words = Phrase(words, is_prefix=False).pattern().search
    return lambda text: bool(has_words(text.folded) and has_value("\n".join(text.fields).lower()))


def texts_of(source: Source, value: str | None) -> tuple[str, ...]:
    if not value:
        return ()
    match source.kind:
        case "plain":
            return (value,)
        case "error":
            return (value, *error_name(value))
        case "json":
            return tuple(searchable(value))
        case "whole_json":
            return (unescape(value),)
        case "runs":
            return tuple(run_errors(value))


def _decoded(text: str | None) -> Any:
    try:
        return _DECODER.decode(text or "{}")
    except (ValueError, RecursionError):  # A payload that is not JSON has no paths.
        return {}


def _values_at(document: Any, keys: tuple[str, ...]) -> Iterator[Any]:
    """An array stands for each of its elements, unless the next key is an index."""
    pending = [(document, 0)]
    while pending:
        value, depth = pending.pop()
        if depth == len(keys):
            yield value
            if type(value) is list:
                pending += ((element, depth) for element in value)
        elif type(value) is dict:
            if keys[depth] in value:
                pending.append((value[keys[depth]], depth + 1))
        elif type(value) is list:
            if not _INDEX.fullmatch(keys[depth]):
                pending += ((element, depth) for element in value)
            elif int(keys[depth]) < len(value):
                pending.append((value[int(keys[depth])], depth + 1))


def _value_test(term: AtPath) -> Callable[[Any], bool]:
    wanted = term.value
    if term.operator == "notnull":
        return lambda value: value is not None
    if term.operator == "startswith":
        return lambda value: isinstance(value, str) and value.startswith(wanted)
    if term.operator in _ORDERS:
        is_in_order, bound = _ORDERS[term.operator], Decimal(wanted)
        return lambda value: bool(
            isinstance(value, str)
            and NUMBER.fullmatch(value)
            and is_in_order(Decimal(value), bound)
        )
    number = shortest(wanted)

    def is_equal(value: Any) -> bool:
        if type(value) is _Number:
            return shortest(value) == number
        return wanted == (_CONSTANTS[value] if value is None or type(value) is bool else value)

    return is_equal


def shortest(number: str) -> str:
    """42.0 is 42, and 1.50 is 1.5. Any other text stays as it is."""
    return number.rstrip("0").rstrip(".") if _DECIMAL.fullmatch(number) else number
