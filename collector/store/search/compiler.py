"""Compiling a query tree for SQLite: into a lookup, SQL conditions, and a test in Python."""

import sqlite3
from collections.abc import Iterator

from collector.query import tree
from collector.query.filters import FilterError
from collector.query.tree import (
    CHOSEN_INSTANCE,
    EVERY_ROW,
    SIGNS,
    AllOf,
    AnyOf,
    AtPath,
    Compare,
    Condition,
    Not,
    OneOf,
    Query,
    Value,
    Words,
)
from collector.query.words import parse_words
from collector.store.actions import SqliteActions
from collector.store.search import lookups, verdicts
from collector.store.search.row_tests import RowTest
from collector.store.search.searched_tables import JOBS, SearchedTable

_DEEPEST = 4  # Brackets within more are left to Python, since SQLite's parser has a small stack.


class Compiled:
    """The index narrows the rows. Unless it is certain of them, SQL or else Python tests each."""

    def __init__(
        self, db: sqlite3.Connection, table: SearchedTable, query: Query, *, uses_index: bool
    ) -> None:
        self.table = table
        self.low, self.high = tree.key_range(query, table.time_field)
        self.lookup: Query = EVERY_ROW
        self.values: dict[str, Value] = {}  # The parameters of all its SQL.
        # Each is true or false where SQL can tell, and null where `test` has to.
        self.conditions: list[str] = []
        self._is_unsure = False  # Whether the latest condition may be null.
        tested = []
        for term in _terms(db, table, query):
            possible, certain = lookups.bounds(term, table) if uses_index else lookups.Bounds()
            self.lookup = tree.all_of([self.lookup, possible])
            if possible != certain:
                self.conditions.append(self._sql(term))
            if self._is_unsure:
                tested.append(term)
                self._is_unsure = False
        self.test = RowTest(AllOf(tuple(tested)), table, self._comparison)
        self._reads_text_only = bool(tested) and len(tested) == len(self.conditions)

    def source(self, *, from_index: bool) -> str:
        """What to select from. Its first table is scanned, and SQLite drops an unread left join."""
        name, details, joins = self.table.name, self.table.details, self.table.joins
        if details and self._reads_text_only and not from_index:
            return f"{details} left join {name} using (seq)"
        hits = f"(select rowid as seq from {name}_fts(:match)) left join {name} using (seq)"
        # It does not drop those of an attempt, of which one reads the other.
        is_joined = self.conditions if details else self.test.columns
        return f"{hits if from_index else name} {joins if is_joined else ''}"

    def _sql(self, query: Query, depth: int = 0) -> str:
        match query:
            case AllOf(terms) | AnyOf(terms) if terms and depth < _DEEPEST:
                word = " and " if isinstance(query, AllOf) else " or "
                return f"({word.join(self._sql(term, depth + 1) for term in terms)})"
            case Not(term) if depth < _DEEPEST:
                return f"(not {self._sql(term, depth + 1)})"
            case OneOf() | Compare():
                return f"(({self._comparison(query)}) is true)"
        self._is_unsure = True
        if isinstance(query, AtPath):
            return verdicts.of_path(query, self.table.documents[query.root], self._bind)
        if isinstance(query, Words) and depth:  # It is never false, so alone it rules out no row.
            return verdicts.of_words(query, self.table.documents["data"], self._bind)
        return "null"

    def _comparison(self, term: Condition) -> str:
        column = column_sql(self.table, term.field)
        match term:
            case Compare(_, "prefix", str(text)):  # Not `like`, which ignores case.
                return f"substr({column}, 1, {len(text)}) = {self._bind(text)}"
            case OneOf(_, values):
                return f"{column} in ({', '.join(map(self._bind, values))})"
            case Compare(_, "isnull"):
                return f"{column} is null"
        return f"{column} {SIGNS.get(term.operator, term.operator)} {self._bind(term.value)}"

    def _bind(self, value: Value) -> str:
        name = f"v{len(self.values)}"
        self.values[name] = value
        return f":{name}"


def _terms(db: sqlite3.Connection, table: SearchedTable, query: Query) -> Iterator[Query]:
    """What a row must pass, apart from the range of keys."""
    for term in tree.all_terms(query):
        match term:
            case Compare(field, "gte" | "lt", int()) if field == table.time_field:
                pass
            case OneOf(field) if field == CHOSEN_INSTANCE:
                pass
            case OneOf("error_group", (str(group),)):
                yield OneOf("error_group", (group, *SqliteActions(db).successors(group)))
            case _:
                yield term


def column_sql(table: SearchedTable, name: str) -> str:
    """A column by any name. In these quotation marks an unknown one is an error, not a string."""
    if name == "instance":
        raise FilterError(
            "instance is a field of a fleet only, and this is one collector's history. "
            'Leave it out, or search for such text in quotation marks: "instance:a".'
        )
    return f"({table.computed[name]})" if name in table.computed else f"`{name.replace('`', '``')}`"


def match_expression(words: str) -> str:
    """A plain MATCH expression for the finishes that may have these words."""
    return lookups.expression(lookups.bounds(parse_words(words), JOBS).possible, JOBS)
