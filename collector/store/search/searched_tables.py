"""The tables that can be searched, and which of their fields the full-text index holds as tags.

Beside a row's words, the index holds a tag such as `§failed` for each value that searches often
filter by, so that words and filters are one index lookup. Each table's text view writes them.
A field without a tag can be searched too, by reading the rows.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from collector.model.keys import LAST_MS
from collector.model.record import COMPLETED, FAILED, OPEN_STATUSES
from collector.query.tree import Compare, OneOf, Value

_MAX_DIGITS = 16


class Tags(NamedTuple):
    """A row matches if it has one of these tags."""

    names: tuple[str, ...]
    # A row has exactly one tag of a family, so two conditions on it reduce to the tags they share.
    family: str | None = None
    # The row must have none of the tags instead.
    is_negated: bool = False
    # Rows that do not match may have the tags too, so each one found is checked.
    is_approximate: bool = False


# Gives the tags for a condition on one field, or None if the index cannot answer that condition.
Tagger = Callable[[OneOf | Compare], Tags | None]


class Source(NamedTuple):
    """Some of a row's text, and how it is stored."""

    sql: str
    # `json` is what a search finds in a value. `whole_json` omits nothing, as a purge must not.
    kind: Literal["plain", "error", "json", "whole_json", "runs"] = "plain"


@dataclass(frozen=True)
class SearchedTable:
    """A table with the integer key `seq`, and its index.

    For a table `x`, the view `x_text` has `seq` and `words`, `x_fts` is the FTS5 index over that
    view, and `x_terms` is the index's `fts5vocab` table of the type `instance`.
    """

    name: str
    # The column that the key is made from (see model/keys.py), or None if it is no time.
    time_field: str | None
    taggers: Mapping[str, Tagger]
    # Every row has one of these. FTS5 can only subtract matches from others, so it needs them.
    every_row: tuple[str, ...] = ()
    # The SQL of fields that are no column.
    computed: Mapping[str, str] = field(default_factory=dict)
    error_field: str = "last_error"
    # The letter of each text field that has a tag only in rows since format 2.
    later_tags: Mapping[str, str] = field(default_factory=dict)
    # The table with the rest of each row, which the SQL below may read.
    details: str | None = None
    # Where `query` looks for the words of each text field, and for `data` and `result` as JSON.
    texts: Mapping[str, tuple[Source, ...]] = field(default_factory=dict)
    documents: Mapping[str, str] = field(default_factory=dict)
    # Whether the index holds the words of `texts["any"]` and of the documents.
    has_indexed_texts: bool = True
    # Whether the indexes of the other tables hold the rest of them, under each row's job.
    is_indexed_by_job: bool = False


def text_tags(letter: str) -> Tagger:
    """For a text field whose tag is a letter and the text in hexadecimal."""

    def tags(term: OneOf | Compare) -> Tags | None:
        if isinstance(term, OneOf):
            return Tags(tuple(letter + str(value).encode().hex() for value in term.values))
        return None

    return tags


def family_tags(family: str, value_by_tag: Mapping[str, Value]) -> Tagger:
    """For a field whose value follows from which tag of a family the row has."""

    def tags(term: OneOf | Compare) -> Tags | None:
        if isinstance(term, OneOf):
            return Tags(tuple(tag for tag, v in value_by_tag.items() if v in term.values), family)
        return None

    return tags


def flag_tag(tag: str) -> Tagger:
    """For a true-or-false field, whose tag only the rows have for which it is true."""

    def tags(term: OneOf | Compare) -> Tags | None:
        if isinstance(term, OneOf) and len(term.values) == 1:
            return Tags((tag,), is_negated=not term.values[0])
        return None

    return tags


def _duration_tags(term: OneOf | Compare) -> Tags | None:
    """A duration's tags hold its number of digits and the first two: 1234 has d4 and d4x12."""
    if not (isinstance(term, Compare) and term.operator == "gte" and isinstance(term.value, int)):
        return None
    least = str(term.value)
    is_round = least[:2] in ("0", "10")  # Then all durations of as many digits qualify.
    leads = () if is_round else range(int(least[:2]), 10 if len(least) == 1 else 100)
    longer = range(len(least) + (not is_round), _MAX_DIGITS + 1)
    names = [f"d{len(least)}x{lead}" for lead in leads] + [f"d{digits}" for digits in longer]
    return Tags(tuple(names), is_approximate=True)


_TEXT_TAGGERS = {
    "queue": text_tags("q"),
    "name": text_tags("n"),
    "trace_id": text_tags("t"),
    "error_group": text_tags("g"),
}

_LABELS = (Source("id"), Source("name"), Source("trace_id"))
_ERRORS = (Source("last_error", "error"), Source("runs", "runs"))
_DATA, _LOGS, _STACKS = (Source(name, "json") for name in ("data", "logs", "stacktrace"))
_JOB_TEXT = (*_LABELS, Source("otel_trace_id"), _DATA, _LOGS, *_ERRORS)
# Format 1 left the trace in the options, as JSON inside a string.
_OTEL_TRACE = """
select iif(more_words is not null, jobs.otel_trace_id, (
  select iif(json_valid(context), substr(context ->> 'traceparent', 4, 32), '')
  from (select iif(json_valid(opts), opts ->> 'tm', '') as context)
)) from job_details as details where details.seq = jobs.seq
"""
# The payload's bytes. One that was cut or withheld says how large it was.
_SIZE = "iif(payload = 'cut', data ->> 'bytes', nullif(length(cast(data as blob)), 0))"
_LACKS_STACK = "last_error != '' and stacktrace in ('', '[]')"

JOBS = SearchedTable(
    name="jobs",
    time_field="finished_at",
    taggers={
        **_TEXT_TAGGERS,
        "state": family_tags(
            "outcome", {"clean": COMPLETED, "recovered": COMPLETED, "failed": FAILED}
        ),
        "errored": family_tags("outcome", {"clean": False, "recovered": True, "failed": True}),
        "stalled": flag_tag("stalled"),
        "duration_ms": _duration_tags,
    },
    every_row=("clean", "recovered", "failed"),
    computed={
        "stalled": "stalls > 0",
        "otel_trace": _OTEL_TRACE,
        "lacks_stack": f"select {_LACKS_STACK} from job_details as d where d.seq = jobs.seq",
        "size": f"select {_SIZE} from job_details as details where details.seq = jobs.seq",
    },
    later_tags={"worker": "w", "scheduler_id": "k"},
    details="job_details",
    texts={
        # Plain words skip the results of format 1, or every search would read all those rows.
        "any": (*_JOB_TEXT, Source("iif(more_words is null, '', result)", "json")),
        "error": _ERRORS,
        "stack": (_STACKS,),
        "log": (_LOGS,),
        "result": (Source("result", "json"),),
    },
    documents={"data": "data", "result": "result"},
)

UNFINISHED = SearchedTable(
    name="unfinished",
    time_field=None,
    taggers=_TEXT_TAGGERS,
    computed={
        "errored": "attempts > 0 or status = 'retrying'",
        "stalled": "stalls > 0",
        "has_setbacks": "attempts > 0 or stalls > 0",
        "open_until": f"iif(status in {OPEN_STATUSES}, {LAST_MS}, status_since)",
        "dropped_ids": "select nullif(dropped_ids, '') from unfinished_details as details"
        " where details.seq = unfinished.seq",
        "state": "status",
        "size": f"select {_SIZE} from unfinished_details as details"
        " where details.seq = unfinished.seq",
        "otel_trace": "otel_trace_id",
        "lacks_stack": f"select {_LACKS_STACK} from unfinished_details as details"
        " where details.seq = unfinished.seq",
        **dict.fromkeys(("duration_ms", "wait_ms", "resolved_at"), "null"),
    },
    details="unfinished_details",
    texts={
        "any": (*_JOB_TEXT, Source("deduplication_id"), Source("dropped_ids")),
        "error": _ERRORS,
        "stack": (_STACKS,),
        "log": (_LOGS,),
        "result": (),
    },
    documents={"data": "data", "result": "null"},
)

SAME_JOB = (
    "job.id = attempts.id and job.queue = attempts.queue and job.created_at = attempts.created_at"
)


def _of_job(finished: str, unfinished: str | None = None) -> str:
    """For an attempt, a value of its job's latest finish, or else of the unfinished job."""
    latest = "select {} from {} as job join {} using (seq) where {} order by job.seq desc limit 1"
    of_finish = latest.format(finished, JOBS.name, JOBS.details, SAME_JOB)
    of_other = latest.format(unfinished or finished, UNFINISHED.name, UNFINISHED.details, SAME_JOB)
    return f"coalesce(({of_finish}), ({of_other}))"


_JOB_DATA, _JOB_LOGS = (Source(_of_job(name), "json") for name in ("data", "logs"))
_JOB_RESULT = Source(_of_job("result", "null"), "json")
_JOB_TRACE = Source(_of_job("otel_trace_id"))

ATTEMPTS = SearchedTable(
    name="attempts",
    time_field="ended_at",
    taggers=_TEXT_TAGGERS,
    error_field="error",
    computed={
        "attempts": "attempt",
        "lacks_stack": "error != '' and stack = ''",
        "duration_ms": "ended_at - started_at",
        "wait_ms": "null",
        "errored": _of_job("errored", "true"),
        "stalled": "outcome = 'stalled'",
        "state": _of_job("state", "status"),
        "resolved_at": _of_job("resolved_at", "null"),
        "scheduler_id": _of_job("scheduler_id"),
        "otel_trace": _JOB_TRACE.sql,
        "size": _of_job(_SIZE),
    },
    texts={
        "any": (*_LABELS, Source("error", "error"), _JOB_DATA, _JOB_LOGS, _JOB_RESULT, _JOB_TRACE),
        "error": (Source("error", "error"),),
        "stack": (Source("stack"),),
        "log": (_JOB_LOGS,),
        "result": (_JOB_RESULT,),
    },
    documents={"data": _JOB_DATA.sql, "result": _JOB_RESULT.sql},
    has_indexed_texts=False,
    is_indexed_by_job=True,
)
