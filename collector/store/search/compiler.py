"""Compiling a query tree for SQLite: into a key range, FTS5 expressions and SQL conditions."""

import sqlite3
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial

from collector.model.keys import LAST_MS, first_seq
from collector.query.filters import FilterError
from collector.query.tree import (
    CHOSEN_INSTANCE,
    AllOf,
    Compare,
    Not,
    Nothing,
    OneOf,
    Operator,
    Phrase,
    Query,
    StartsWith,
    Value,
    parse_query,
)
from collector.store.search import row_tests
from collector.store.search.narrowing import Narrowing
from collector.store.search.row_tests import Condition, RowTest
from collector.store.search.searched_tables import SearchedTable, Tags

_MATCH_NOTHING = '"§"'  # No row has this token.
_CONDITIONS: dict[Operator, str] = {
    "exact": "{column} = {value}",
    "not": "{column} != {value}",
    "gt": "{column} > {value}",
    "gte": "{column} >= {value}",
    "lt": "{column} < {value}",
    "lte": "{column} <= {value}",
    "in": "{column} in ({value})",
    "notin": "{column} not in ({value})",
    "contains": "{column} like '%' || {value} || '%'",
    "startswith": "{column} like {value} || '%'",
    "endswith": "{column} like '%' || {value}",
    "like": "{column} like {value}",
    "notlike": "{column} not like {value}",
    "glob": "{column} glob {value}",
    "arraycontains": "{value} in (select value from json_each({column}))",
    "arraynotcontains": "{value} not in (select value from json_each({column}))",
    "date": "date({column}) = {value}",
    "isnull": "{column} is null",
    "notnull": "{column} is not null",
    "isblank": "({column} is null or {column} = '')",
    "notblank": "({column} is not null and {column} != '')",
}


@dataclass
class Compiled:
    """A row matches if it passes every part. search.py decides in which order to try them."""

    db: sqlite3.Connection
    table: SearchedTable
    narrowing: Narrowing
    low: int = 0  # The first key that may match.
    high: int = first_seq(LAST_MS)  # The first key beyond those.
    phrases: list[Phrase] = field(default_factory=list)
    tags: list[Tags] = field(default_factory=list)
    # SQL conditions that most rows with the tags pass.
    checks: list[str] = field(default_factory=list)
    # SQL conditions that no index helps with.
    conditions: list[str] = field(default_factory=list)
    # Trees of phrases that every match has in the index. See narrowing.py.
    narrowings: list[Query] = field(default_factory=list)
    # The terms that are tested in Python, on the rows that pass all else.
    tested: list[Query] = field(default_factory=list)
    # The bound parameters of all conditions.
    values: dict[str, Value] = field(default_factory=dict)

    def row_test(self) -> RowTest:
        return RowTest(AllOf(tuple(self.tested)), self.table, partial(_condition, self))

    def match(self, word_expressions: Iterable[str]) -> str | None:
        """The FTS5 expression for the tags and these words, or None if there are neither."""
        wanted = [_any_tag(tags.names) for tags in self.tags if not tags.is_negated]
        unwanted = [_any_tag(tags.names) for tags in self.tags if tags.is_negated]
        expression = " AND ".join([*wanted, *word_expressions])
        if not unwanted:
            return expression or None
        return " NOT ".join([f"({expression or _any_tag(self.table.every_row)})", *unwanted])


def compile_query(
    db: sqlite3.Connection, query: Query, table: SearchedTable, format_1_to: int | None = None
) -> Compiled:
    """With `format_1_to`, for the rows up to that key, whose index entries may hold less."""
    row_tests.register(db)
    compiled = Compiled(db, table, Narrowing(db, table, format_1_to))
    _add(compiled, query)
    return compiled


def _add(compiled: Compiled, query: Query) -> None:
    match query:
        case AllOf(terms):
            for term in terms:
                _add(compiled, term)
        case Nothing():
            compiled.high = 0
        case Phrase():
            compiled.phrases.append(query)
        case Compare(name, "gte", int(time_ms)) if name == compiled.table.time_field:
            compiled.low = max(compiled.low, first_seq(time_ms))
        case Compare(name, "lt", int(time_ms)) if name == compiled.table.time_field:
            compiled.high = min(compiled.high, first_seq(time_ms))
        case OneOf(name) if name == CHOSEN_INSTANCE:
            pass
        case OneOf("error_group", (str(group),)):
            _add_error_group(compiled, group)
        case OneOf() | Compare():
            _add_field(compiled, query)
        case StartsWith():
            _narrow(compiled, query)
            compiled.conditions.append(_condition(compiled, query))
        case Not(OneOf() | Compare() | StartsWith() as term):
            compiled.conditions.append(f"({_condition(compiled, term)}) is not true")
        case _:
            _narrow(compiled, query)
            compiled.tested.append(query)


def _narrow(compiled: Compiled, query: Query) -> None:
    if compiled.table.has_indexed_texts and (narrowing := compiled.narrowing.of(query)):
        compiled.narrowings.append(narrowing)


def _add_error_group(compiled: Compiled, group: str) -> None:
    """Rows of format 1 carry released ids and later rows new ones. Either id selects both."""

    def linked(sql: str) -> tuple[str, ...]:
        return tuple(id for (id,) in compiled.db.execute(sql, (group,)))

    own = (group, *linked("select released from error_successors where error_group = ?"))
    later = linked(
        "select error_group from error_aliases where alias = ? and kind in ('released', 'parent')"
    )
    _add_field(compiled, OneOf("error_group", own + later))
    if later:  # A new group can hold the errors of several released ones.
        error = column_sql(compiled.table, compiled.table.error_field)
        is_own = _condition(compiled, OneOf("error_group", own))
        released = f"hoofprint_released_group({error}) = {_bind(compiled, group)}"
        compiled.checks.append(f"({is_own} or {released})")


def _add_field(compiled: Compiled, term: OneOf | Compare) -> None:
    tagger = compiled.table.taggers.get(term.field)
    tags = tagger(term) if tagger else None
    if tags is None:
        if term.field in compiled.table.later_tags:
            _narrow(compiled, term)
        compiled.conditions.append(_condition(compiled, term))
        return
    if tags.is_approximate:
        compiled.checks.append(_condition(compiled, term))
    for earlier in compiled.tags:
        if tags.family and tags.family == earlier.family:
            compiled.tags.remove(earlier)
            tags = tags._replace(names=tuple(name for name in tags.names if name in earlier.names))
            break
    compiled.tags.append(tags)


def _condition(compiled: Compiled, term: Condition) -> str:
    if isinstance(term, StartsWith):  # Not `like`, which ignores case.
        text = _bind(compiled, term.text)
        return f"substr({column_sql(compiled.table, term.field)}, 1, length({text})) = {text}"
    if isinstance(term, OneOf):
        term = Compare(term.field, "in", term.values)
    values = term.value if isinstance(term.value, tuple) else (term.value,)
    marks = [_bind(compiled, value) for value in values]
    column = column_sql(compiled.table, term.field)
    return _CONDITIONS[term.operator].format(column=column, value=", ".join(marks))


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


def match_expression(query: str) -> str:
    """A plain MATCH expression for `q`. search.py finds the same rows faster."""
    return " AND ".join(map(phrase_expression, parse_query(query))) or _MATCH_NOTHING


def phrase_expression(phrase: Phrase) -> str:
    return quote(phrase.tokens) + "*" * phrase.is_prefix


def quote(tokens: Iterable[str]) -> str:
    return f'"{" ".join(tokens)}"'


def any_of(expressions: Iterable[str]) -> str:
    return f"({' OR '.join(expressions) or _MATCH_NOTHING})"


def _any_tag(names: Iterable[str]) -> str:
    return any_of(f'"§{name}"' for name in names)
