"""Compiling a query tree for ClickHouse: into one condition with bound values.

Each term first asks the text index for its words, and then tests the row exactly.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, assert_never

from collector.fleet.search import comparisons, paths, patterns
from collector.fleet.search.bound import Bound
from collector.fleet.search.searched_tables import (
    ATTEMPTS,
    JOBS,
    JOBS_OF_ATTEMPTS,
    NUMBERS,
    SearchedTable,
)
from collector.model.keys import first_seq
from collector.query.filters import FilterError
from collector.query.text import tokens
from collector.query.tree import (
    AllOf,
    AnyOf,
    AtPath,
    Compare,
    Not,
    OneOf,
    Phrase,
    Query,
    StartsWith,
    WholeValue,
    Words,
    all_terms,
    key_phrase,
    value_phrase,
)

# ClickHouse reads a statement of up to 256 KiB.
_MOST_CHARACTERS = 200_000
_JOB = "instance, queue, id, created_at"

# Gives the tokens of a table's index that start with a prefix, or None if it cannot list them.
Speller = Callable[[str, str], Sequence[str] | None]


class Condition(NamedTuple):
    """Use it as in `store.rows(f"select … where {condition.sql}", **condition.values)`."""

    sql: str
    values: dict[str, Any]  # They are named v0, v1 and so on.


def compile_query(
    query: Query,
    table: SearchedTable,
    spell: Speller = lambda table, prefix: None,
    bind: Bound | None = None,
) -> Condition:
    bind = bind or Bound()
    compiler = _Compiler(table, bind, spell)
    sql = (_AttemptCompiler(compiler, query) if table is ATTEMPTS else compiler).sql(query)
    if len(sql) > _MOST_CHARACTERS:
        raise FilterError("This query has too many terms for ClickHouse. Leave some of them out.")
    return Condition(sql, bind.values)


class _Compiler:
    def __init__(self, table: SearchedTable, bind: Bound, spell: Speller) -> None:
        self.table = table
        self.bind = bind
        self.spell = spell

    def sql(self, query: Query) -> str:
        bind = self.bind
        match query:
            case AnyOf() if at_path := _at_one_path(query):
                return self._at_path(at_path)
            case AllOf(terms):
                return _all(map(self.sql, terms))
            case AnyOf(terms):
                return _any(map(self.sql, terms))
            case Not(term):
                return f"(not ifNull({self.sql(term)}, false))"
            case Words(field, phrase):
                test = f"match({self.table.texts[field].folded}, {bind(patterns.phrase(phrase))})"
                return test if field == "stack" else _all([self._indexed(phrase), test])
            case WholeValue():
                return self._whole_value(query)
            case AtPath():
                return self._at_path([query])
            case StartsWith(field, text):
                test = f"startsWith({self._column(field)}, {bind(text)})"
                return _all([self._indexed_field(field, text, is_prefix=True), test])
            case OneOf("error_group", (str(group),)):
                return self._error_group(group)
            case OneOf(field, values):
                narrowing = _any(self._indexed_field(field, str(value)) for value in values)
                return _all([narrowing, self._comparison(Compare(field, "in", values))])
            case Compare():
                return self._comparison(query)
            case _:
                assert_never(query)

    def _at_path(self, terms: list[AtPath]) -> str:
        values = _any(self._indexed(value_phrase(term)) for term in terms)
        test = paths.condition(self.bind, self.table.documents[terms[0].root], terms)
        return _all([self._indexed(key_phrase(terms[0])), values, test])

    def _indexed(self, phrase: Phrase | None) -> str:
        """What the index must hold for a row that has the phrase."""
        if not (phrase and phrase.tokens):
            return "true"
        whole = list(phrase.tokens[: -1 if phrase.is_prefix else None])
        tests = [f"hasAllTokens(terms, {self.bind(whole, 'Array(String)')})"] if whole else []
        if phrase.is_prefix:
            spellings = self.spell(self.table.name, phrase.tokens[-1])
            if spellings is None:  # ClickHouse then reads its index's whole dictionary.
                tests.append(f"terms like {self.bind(f'%{phrase.tokens[-1]}%')}")
            elif spellings:
                tests.append(f"hasAnyTokens(terms, {self.bind(list(spellings), 'Array(String)')})")
            else:
                return "false"
        return _all(tests)

    def _indexed_field(self, field: str, text: str, *, is_prefix: bool = False) -> str:
        is_indexed = field in self.table.indexed and text.isascii()
        return self._indexed(Phrase(tuple(tokens(text)), is_prefix) if is_indexed else None)

    def _whole_value(self, term: WholeValue) -> str:
        text, words = self.table.texts[term.field], tuple(tokens(term.value))
        if not words:
            return "false"
        tests = [] if term.field == "stack" else [self._indexed(Phrase(words, is_prefix=False))]
        tests.append(f"match({text.folded}, {self.bind(patterns.whole_value(term))})")
        if term.kind == "email":  # Folding makes one address of josé@ and jose@.
            tests.append(f"match({text.stored}, {self.bind(patterns.as_written(term.value))})")
        return _all(tests)

    def _comparison(self, term: Compare) -> str:
        match term:
            case Compare(field, "gte" | "lt", int(time_ms)) if field == self.table.time_field:
                return self._comparison(Compare("seq", term.operator, first_seq(time_ms)))
            case Compare("resolved_at") if self.table.name == JOBS.name:
                rows = "select seq, file from resolutions final"
                if term.operator == "isnull":
                    return f"((seq, file) global not in ({rows}))"
                test = comparisons.condition(self.bind, "resolved_at", True, term)
                return f"((seq, file) global in ({rows} where {test}))"
        column = self._column(term.field)
        return f"({comparisons.condition(self.bind, column, term.field in NUMBERS, term)})"

    def _column(self, field: str) -> str:
        if field not in self.table.fields:
            raise FilterError(f"{field[:80]!r} is no field of {self.table.name}.")
        return self.table.fields[field]

    def _error_group(self, group: str) -> str:
        id = self.bind(group)
        return f"(error_group = {id} or error_group global in ({later_groups(id)}))"


def later_groups(id: str) -> str:
    """A select of the groups that hold the errors of an id, if only earlier rules gave it.

    `error_groups` keeps a regrouped id until it expires, so the rows tell whether one is in use.
    They are read only for an id that has successors.
    """
    linked = f"earlier_groups where earlier = {id}"
    in_use = " union all ".join(
        f"""select error_group from {table}
        where (select count() from {linked}) > 0 and error_group = {id} group by error_group"""
        for table in ("jobs", "attempts")
    )
    return f"select distinct error_group from {linked} and earlier global not in ({in_use})"


class _AttemptCompiler(_Compiler):
    """An attempt holds no payload, so some terms go to its job."""

    def __init__(self, own: _Compiler, query: Query) -> None:
        super().__init__(own.table, own.bind, own.spell)
        self._own = own
        self._jobs = [_Compiler(table, own.bind, own.spell) for table in JOBS_OF_ATTEMPTS]
        # Only the jobs of the attempts that pass the simple terms are looked at.
        simple = own.sql(AllOf(tuple(filter(self._is_own_field, all_terms(query)))))
        self._has_attempt = f"created_at global in (select created_at from attempts where {simple})"

    def sql(self, query: Query) -> str:
        match query:
            case AnyOf() if _at_one_path(query):
                return self._of_latest(query)
            case AllOf() | AnyOf() | Not():
                return super().sql(query)
            case Words("any") | WholeValue("any"):
                return _any([self._own.sql(query), self._of_latest(query)])
            case Words("error" | "stack") | WholeValue("error" | "stack"):
                return self._own.sql(query)
        return self._own.sql(query) if self._is_own_field(query) else self._of_latest(query)

    def _is_own_field(self, term: Query) -> bool:
        return isinstance(term, OneOf | Compare | StartsWith) and term.field in self.table.fields

    def _hits(self, term: Query) -> str:
        """The rows of jobs that match. An unfinished one has the place 0, before every finish."""
        return " union all ".join(
            f"select {_JOB}, {'seq' if job.table.time_field else '0'} as place"
            f" from {job.table.source} where {job.sql(term)} and {self._has_attempt}"
            for job in self._jobs
        )

    def _of_latest(self, term: Query) -> str:
        """The term holds for the job's latest finish, or else for the unfinished job."""
        return f"""(({_JOB}) global in (
          with hits as ({self._hits(term)})
          select {_JOB} from (
            select *, true as is_hit from hits union all
            select {_JOB}, seq, false from jobs
            where created_at global in (select created_at from hits)
          ) group by {_JOB} having argMax(is_hit, (place, is_hit))))"""


def _at_one_path(query: AnyOf) -> list[AtPath]:
    """The terms, if they all compare the value at one path."""
    terms = [t for t in query.terms if isinstance(t, AtPath) and t.operator != "notnull"]
    is_one = len(terms) == len(query.terms) and len({(t.root, t.keys) for t in terms}) == 1
    return terms if is_one else []


def _all(parts: Iterable[str]) -> str:
    return _combined(parts, "and", neutral="true", deciding="false")


def _any(parts: Iterable[str]) -> str:
    return _combined(parts, "or", neutral="false", deciding="true")


def _combined(parts: Iterable[str], word: str, neutral: str, deciding: str) -> str:
    needed = [part for part in dict.fromkeys(parts) if part != neutral]
    if deciding in needed or not needed:
        return deciding if needed else neutral
    return f"({f' {word} '.join(needed)})"
