"""Compiling a query tree for ClickHouse: into one condition with bound values.

Each term first asks the text index for its words, and then tests the row exactly.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, Literal, NamedTuple

from collector.fleet.search import comparisons, paths, patterns
from collector.fleet.search.bound import Bound
from collector.fleet.search.searched_tables import (
    ATTEMPTS,
    JOB_OF_ATTEMPT,
    JOBS,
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
    WholeValue,
    Words,
    all_terms,
    key_phrase,
    parts,
    value_phrase,
)

# ClickHouse reads a statement of up to 256 KiB.
_MOST_CHARACTERS = 200_000
_JOB = "instance, queue, id, created_at"

# Gives the tokens of a table's index that start with a prefix, or None if it cannot list them.
Speller = Callable[[str, str], Sequence[str] | None]
# One term, or alternatives that read the same text or path, which is then written and read once.
_Alike = tuple[Any, ...]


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
    sql = (_AttemptCompiler if table is ATTEMPTS else _Compiler)(table, bind, spell).where(query)
    if len(sql) > _MOST_CHARACTERS:
        raise FilterError("This query has too many terms for ClickHouse. Leave some of them out.")
    return Condition(sql, bind.values)


class _Compiler:
    def __init__(self, table: SearchedTable, bind: Bound, spell: Speller) -> None:
        self.table = table
        self.bind = bind
        self.spell = spell

    def where(self, query: Query) -> str:
        return _boolean(query, lambda terms: _all([self.narrowing(terms), self.test(terms)]))

    def narrowing(self, terms: _Alike) -> str:
        """What the index holds for every row that matches."""
        match terms[0]:
            case Words(field) | WholeValue(field) if field != "stack":
                return self._indexed(*(term.phrase for term in terms))
            case AtPath() as first:
                values = self._indexed(*map(value_phrase, terms))
                return _all([self._indexed(key_phrase(first)), values])
            case Compare(field, "prefix", str(text)) if field in self.table.indexed:
                return self._indexed(_phrase(text, is_prefix=True))
            case OneOf(field, given) if field in self.table.indexed:
                return self._indexed(*(_phrase(str(value), is_prefix=False) for value in given))
        return "true"

    def _indexed(self, *phrases: Phrase | None) -> str:
        """What the index must hold for a row that has one of the phrases."""
        known = [phrase for phrase in phrases if phrase and phrase.tokens]
        if len(known) < len(phrases):
            return "true"
        if known[1:] and not any(phrase.is_prefix for phrase in known):
            # Each function takes ClickHouse a millisecond to plan, so one asks for a word of each.
            return self._has("Any", [max(phrase.tokens[::-1], key=len) for phrase in known])
        return _any(map(self._has_phrase, known))

    def _has_phrase(self, phrase: Phrase) -> str:
        if not phrase.is_prefix:
            return self._has("All", phrase.tokens)
        *whole, prefix = phrase.tokens
        if (spellings := self.spell(self.table.name, prefix)) is None:
            last = f"terms like {self.bind(f'%{prefix}%')}"  # It reads the whole dictionary.
        else:
            last = self._has("Any", spellings) if spellings else "false"
        return _all([self._has("All", whole) if whole else "true", last])

    def _has(self, which: Literal["All", "Any"], words: Sequence[str]) -> str:
        return f"has{which}Tokens(terms, {self.bind(list(words), 'Array(String)')})"

    def test(self, terms: _Alike) -> str:
        bind, texts = self.bind, self.table.texts
        match term := terms[0]:
            case Words(field):
                pattern = patterns.phrases(each.phrase for each in terms)
                return f"match({texts[field].folded}, {bind(pattern)})"
            case WholeValue(field, value, kind):
                tests = [f"match({texts[field].folded}, {bind(patterns.whole_value(term))})"]
                if kind == "email":  # Folding makes one address of josé@ and jose@.
                    tests.append(
                        f"match({texts[field].stored}, {bind(patterns.as_written(value))})"
                    )
                return _all(tests) if term.phrase.tokens else "false"
            case AtPath(root):
                return paths.condition(bind, self.table.documents[root], terms)
            case OneOf("error_group", (str(group),)):
                later = later_groups(bind(group))
                return f"(error_group = {bind(group)} or error_group global in ({later}))"
        return self._comparison(term)

    def _comparison(self, term: OneOf | Compare) -> str:
        match term:
            case Compare(field, "gte" | "lt", int(time_ms)) if field == self.table.time_field:
                return self._comparison(Compare("seq", term.operator, first_seq(time_ms)))
            case OneOf("resolved_at") | Compare("resolved_at") if self.table.name == JOBS.name:
                rows = "select seq, file from resolutions final"
                if term == Compare("resolved_at", "isnull"):
                    return f"((seq, file) global not in ({rows}))"
                test = comparisons.condition(self.bind, "resolved_at", True, term)
                return f"((seq, file) global in ({rows} where {test}))"
        column = self._column(term.field)
        return f"({comparisons.condition(self.bind, column, term.field in NUMBERS, term)})"

    def _column(self, field: str) -> str:
        if field not in self.table.fields:
            raise FilterError(f"{field[:80]!r} is no field of {self.table.name}.")
        return self.table.fields[field]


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
    """An attempt holds no payload, so its job answers some terms, all of them in one subquery."""

    def where(self, query: Query) -> str:
        rest = [term for term in all_terms(query) if any(map(self._asks_job, parts(term)))]
        own = super().where(AllOf(tuple(term for term in all_terms(query) if term not in rest)))
        asked: dict[_Alike, int] = {}

        def test(terms: _Alike) -> str:
            if not self._asks_job(term := terms[0]):
                return self.test(terms)
            answer = f"answers[{asked.setdefault(terms, len(asked) + 1)}]"
            is_in_both = isinstance(term, Words | WholeValue) and term.field == "any"
            return _any([answer, self.test(terms)]) if is_in_both else answer

        if not rest:
            return own
        holds = _boolean(AllOf(tuple(rest)), test)
        return f"""({own} and (seq, file) global in (
          select seq, file from (select *, words from attempts where {own}) as own
          global left join ({self._answers(asked, own)}) as job using ({_JOB}) where {holds}))"""

    def _asks_job(self, term: Query) -> bool:
        if isinstance(term, Words | WholeValue):
            return term.field not in ("error", "stack")
        if isinstance(term, OneOf | Compare):
            return term.field not in self.table.fields
        return isinstance(term, AtPath)

    def _answers(self, asked: Collection[_Alike], attempts: str) -> str:
        """For the jobs of these attempts, whether each term holds for the latest finish.

        An unfinished job counts only without one, since its key is smaller than that of any time.
        """
        job = _Compiler(JOB_OF_ATTEMPT, self.bind, self.spell)
        has_attempt = f"created_at global in (select created_at from attempts where {attempts})"
        narrowing = _any(map(job.narrowing, asked))
        if narrowing != "true":  # By the job, since a finish that fails may hide one that passes.
            narrowing = f"""created_at global in (select created_at from unfinished
              union all select created_at from jobs where {narrowing} and {has_attempt})"""
        rows = JOB_OF_ATTEMPT.source.format(both=has_attempt, finishes=narrowing)
        answers = ", ".join(f"ifNull({job.test(terms)}, false)" for terms in asked)
        return f"select {_JOB}, argMax([{answers}], seq) as answers from {rows} group by {_JOB}"


def _boolean(query: Query, of_terms: Callable[[_Alike], str]) -> str:
    match query:
        case Not(term):
            return f"(not ifNull({_boolean(term, of_terms)}, false))"
        case AnyOf(terms) if len(set(map(_subject, terms))) == 1 and terms[1:]:
            return of_terms(terms)
        case AllOf(terms) | AnyOf(terms):
            join = _all if isinstance(query, AllOf) else _any
            return join(_boolean(term, of_terms) for term in terms)
    return of_terms((query,))


def _subject(term: Query) -> object:
    if isinstance(term, AtPath) and term.operator != "notnull":
        return term.root, term.keys
    return term.field if isinstance(term, Words) else object()


def _phrase(value: str, *, is_prefix: bool) -> Phrase | None:
    return Phrase(tuple(tokens(value)), is_prefix) if value.isascii() else None


def _all(tests: Iterable[str]) -> str:
    return _combined(tests, "and", neutral="true", deciding="false")


def _any(tests: Iterable[str]) -> str:
    return _combined(tests, "or", neutral="false", deciding="true")


def _combined(tests: Iterable[str], word: str, neutral: str, deciding: str) -> str:
    needed = [test for test in dict.fromkeys(tests) if test != neutral]
    if deciding in needed or not needed:
        return deciding if needed else neutral
    return f"({f' {word} '.join(needed)})"
