"""Compiling a query tree for SQLite: into a key range, a lookup and SQL conditions."""

import sqlite3
from dataclasses import dataclass, field
from functools import partial

from collector.model.keys import LAST_MS, first_seq
from collector.query.filters import FilterError
from collector.query.tree import (
    CHOSEN_INSTANCE,
    SIGNS,
    AllOf,
    AnyOf,
    AtPath,
    Compare,
    Condition,
    Not,
    OneOf,
    Query,
    StartsWith,
    Value,
    all_terms,
)
from collector.query.words import parse_words
from collector.store.search import lookups, paths
from collector.store.search.lookups import EVERY_ROW, Lookup
from collector.store.search.row_tests import RowTest
from collector.store.search.searched_tables import JOBS, SearchedTable


@dataclass
class Compiled:
    """A row matches if it passes every part. search.py decides in which order to try them."""

    db: sqlite3.Connection
    table: SearchedTable
    low: int = 0  # The first key that may match.
    high: int = first_seq(LAST_MS)  # The first key beyond those.
    lookup: Lookup = EVERY_ROW
    # SQL conditions that are tried only on the rows of the lookup.
    checks: list[str] = field(default_factory=list)
    # SQL conditions that no index helps with.
    conditions: list[str] = field(default_factory=list)
    # The terms that are tested in Python, on the rows that pass all else.
    tested: list[Query] = field(default_factory=list)
    # The bound parameters of all conditions.
    values: dict[str, Value] = field(default_factory=dict)

    @property
    def with_details(self) -> str:
        return self.table.joins if self.tested else ""

    def row_test(self) -> RowTest:
        return RowTest(AllOf(tuple(self.tested)), self.table, partial(_condition, self))


def compile_query(db: sqlite3.Connection, query: Query, table: SearchedTable) -> Compiled:
    compiled = Compiled(db, table)
    for term in all_terms(query):
        _add(compiled, term)
    return compiled


def _add(compiled: Compiled, query: Query) -> None:
    match query:
        case Compare(name, "gte", int(time_ms)) if name == compiled.table.time_field:
            compiled.low = max(compiled.low, first_seq(time_ms))
        case Compare(name, "lt", int(time_ms)) if name == compiled.table.time_field:
            compiled.high = min(compiled.high, first_seq(time_ms))
        case OneOf(name) if name == CHOSEN_INSTANCE:
            pass
        case OneOf("id"):  # SQLite has an index of its own for this.
            compiled.conditions.append(_condition(compiled, query))
        case OneOf("error_group", (str(group),)):
            _add_error_group(compiled, group)
        case _:
            _add_term(compiled, query)


def _add_term(compiled: Compiled, term: Query) -> None:
    """The index narrows the rows. Unless it is certain of them, SQL or else Python tests each."""
    possible, certain = lookups.bounds(term, compiled.table)
    compiled.lookup = lookups.all_of([compiled.lookup, possible])
    if possible == certain:
        return
    if _is_about_fields(term):
        sql: str | None = _condition(compiled, term)
    else:
        compiled.tested.append(term)
        sql = _may_match(compiled, term)
    if sql:
        is_narrowed = isinstance(term, Condition | AtPath) and possible != EVERY_ROW
        (compiled.checks if is_narrowed else compiled.conditions).append(sql)


def _may_match(compiled: Compiled, term: Query) -> str | None:
    """SQL that spares Python most of the rows which a term about a path rules out."""
    table, path = compiled.table, term.term if isinstance(term, Not) else term
    if not isinstance(path, AtPath):
        return None
    verdict = paths.verdict(path, table.documents[path.root], partial(_bind, compiled))
    return verdict and f"{verdict} is not {path is not term}"


def _is_about_fields(query: Query) -> bool:
    if isinstance(query, AllOf | AnyOf):
        return all(map(_is_about_fields, query.terms))
    return _is_about_fields(query.term) if isinstance(query, Not) else isinstance(query, Condition)


def _add_error_group(compiled: Compiled, group: str) -> None:
    """An id that earlier rules gave selects the groups that its errors are in today."""
    later = compiled.db.execute(
        "select error_group from earlier_groups where earlier = ?", (group,)
    )
    _add_term(compiled, OneOf("error_group", (group, *(id for (id,) in later))))


def _condition(compiled: Compiled, term: Query) -> str:
    if isinstance(term, AllOf | AnyOf):
        word = " and " if isinstance(term, AllOf) else " or "
        return f"({word.join(_condition(compiled, part) for part in term.terms)})"
    if isinstance(term, Not):
        return f"(({_condition(compiled, term.term)}) is not true)"
    assert isinstance(term, Condition)
    column = column_sql(compiled.table, term.field)
    match term:
        case StartsWith(_, text):  # Not `like`, which ignores case.
            return f"substr({column}, 1, {len(text)}) = {_bind(compiled, text)}"
        case OneOf(_, values) | Compare(_, "in", tuple(values)):
            return f"{column} in ({', '.join(_bind(compiled, value) for value in values)})"
        case Compare(_, "isnull"):
            return f"{column} is null"
    assert not isinstance(term.value, tuple)
    return f"{column} {SIGNS.get(term.operator, term.operator)} {_bind(compiled, term.value)}"


def _bind(compiled: Compiled, value: Value) -> str:
    name = f"v{len(compiled.values)}"
    compiled.values[name] = value
    return f":{name}"


def column_sql(table: SearchedTable, name: str) -> str:
    """A column by any name. With its table's name, an unknown one is an error and not a string."""
    if name == "instance":
        raise FilterError(
            "instance is a field of a fleet only, and this is one collector's history. "
            'Leave it out, or search for such text in quotation marks: "instance:a".'
        )
    if name in table.computed:
        return f"({table.computed[name]})"
    return '{}."{}"'.format(table.name, name.replace('"', '""'))


def match_expression(words: str) -> str:
    """A plain MATCH expression for the finishes that may have these words."""
    return lookups.expression(lookups.bounds(parse_words(words), JOBS).possible, JOBS)
