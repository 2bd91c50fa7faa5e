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
from collector.query.tree import Compare, Condition, OneOf, Phrase, StartsWith, Value

_MAX_DIGITS = 16
OUTCOMES = ("clean", "recovered", "failed")  # Each finish has one of these tags.


class Tags(NamedTuple):
    """A row matches if it has one of these tags."""

    names: tuple[str, ...]
    # The row must have none of the tags instead.
    is_negated: bool = False
    # Rows that do not match may have the tags too, so each one found is checked.
    is_approximate: bool = False


# Gives the tags for a condition on one field, or None if the index cannot answer that condition.
Tagger = Callable[[Condition], Tags | None]


class StoredText(NamedTuple):
    """Some of a row's text, and how it is stored."""

    sql: str
    # `json` is what a search finds in a value.
    kind: Literal["plain", "error", "json", "runs"] = "plain"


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
    # Every row has one of these in the index.
    every_row: tuple[Phrase, ...] = (Phrase(("§q",), is_prefix=True),)
    # The SQL of fields that are no column.
    computed: Mapping[str, str] = field(default_factory=dict)
    # The table with the rest of each row, which the SQL below may read.
    details: str | None = None
    joins: str = ""  # What the SQL of texts and documents reads. A join is faster than a subquery.
    # Where `query` looks for the words of each text field, and for `data` and `result` as JSON.
    texts: Mapping[str, tuple[StoredText, ...]] = field(default_factory=dict)
    documents: Mapping[str, str] = field(default_factory=dict)
    # Whether the index holds the words of `texts["any"]` and of the documents.
    has_indexed_texts: bool = True
    # Whether the indexes of the other tables hold the rest of them, under each row's job.
    is_indexed_by_job: bool = False


def _text_tags(letter: str) -> Tagger:
    """For a text field whose tag is a letter and the text in hexadecimal."""

    def tags(term: Condition) -> Tags | None:
        if isinstance(term, Compare):
            return None
        values = (term.text,) if isinstance(term, StartsWith) else term.values
        # Not every field has a tag for the empty text.
        return Tags(tuple(letter + str(v).encode().hex() for v in values)) if all(values) else None

    return tags


def _outcome_tags(*values: Value) -> Tagger:
    """For a field whose value follows from which of the OUTCOMES the row has."""

    def tags(term: Condition) -> Tags | None:
        if isinstance(term, OneOf):
            return Tags(tuple(t for t, v in zip(OUTCOMES, values, strict=True) if v in term.values))
        return None

    return tags


def _flag_tag(tag: str) -> Tagger:
    """For a true-or-false field, whose tag only the rows have for which it is true."""

    def tags(term: Condition) -> Tags | None:
        if isinstance(term, OneOf) and len(term.values) == 1:
            return Tags((tag,), is_negated=not term.values[0])
        return None

    return tags


def _duration_tags(term: Condition) -> Tags | None:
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
    "queue": _text_tags("q"),
    "name": _text_tags("n"),
    "trace_id": _text_tags("t"),
    "error_group": _text_tags("g"),
}

_LABELS = (StoredText("id"), StoredText("name"), StoredText("trace_id"))
_ERRORS = (StoredText("last_error", "error"), StoredText("runs", "runs"))
_DATA, _LOGS, _STACKS = (StoredText(name, "json") for name in ("data", "logs", "stacktrace"))
_JOB_TEXT = (*_LABELS, StoredText("otel_trace_id"), _DATA, _LOGS, *_ERRORS)
# The payload's bytes. One that was cut or withheld says how large it was.
_SIZE = """iif(payload = 'cut',
  coalesce(data ->> '_hoofprint_bytes', data ->> 'bytes', data ->> '$[0]._hoofprint_bytes'),
  nullif(length(cast(data as blob)), 0))"""
_LACKS_STACK = "last_error != '' and stacktrace in ('', '[]')"
# Whether a job finished again after a retry by hand. Only its id's next finish can be the same
# job, and the index of ids finds that at once, among those with `finished_on` and those without.
_NEXT_FINISH = """
select created_at from jobs as later indexed by jobs_by_id
where id = jobs.id and queue = jobs.queue and seq > jobs.seq and finished_on {}
order by finished_on, seq limit 1
"""
_RAN_AGAIN = f"""created_at != 0 and (created_at is ({_NEXT_FINISH.format("is null")})
  or created_at is ({_NEXT_FINISH.format(">= coalesce(jobs.finished_on, jobs.created_at)")}))"""
_UNKNOWN_RUNS = "(select count(*) from json_each(runs) where value ->> 3 = 'unknown')"

JOBS = SearchedTable(
    name="jobs",
    time_field="finished_at",
    taggers={
        **_TEXT_TAGGERS,
        "worker": _text_tags("w"),
        "scheduler_id": _text_tags("k"),
        "state": _outcome_tags(COMPLETED, COMPLETED, FAILED),
        "errored": _outcome_tags(False, True, True),
        "stalled": _flag_tag("stalled"),
        "duration_ms": _duration_tags,
    },
    every_row=tuple(Phrase((f"§{outcome}",), is_prefix=False) for outcome in OUTCOMES),
    computed={
        "stalled": "stalls > 0",
        "lacks_stack": f"select {_LACKS_STACK} from job_details as d where d.seq = jobs.seq",
        "ran_again": _RAN_AGAIN,
        "flow_queue": "iif(root_id = '', queue, root_queue)",
        "flow_id": "iif(root_id = '', id, root_id)",
        "size": f"select {_SIZE} from job_details as details where details.seq = jobs.seq",
    },
    details="job_details",
    joins="left join job_details using (seq)",
    texts={
        "any": (*_JOB_TEXT, StoredText("result", "json")),
        "error": _ERRORS,
        "stack": (_STACKS,),
        "log": (_LOGS,),
        "result": (StoredText("result", "json"),),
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
        "open_until": f"iif(status in {OPEN_STATUSES}, {LAST_MS}, status_since)",
        "dropped_ids": "select nullif(dropped_ids, '') from unfinished_details as details"
        " where details.seq = unfinished.seq",
        "state": "status",
        "ran_again": "false",
        "unknown_runs": _UNKNOWN_RUNS,
        "size": f"select {_SIZE} from unfinished_details as details"
        " where details.seq = unfinished.seq",
        "lacks_stack": f"select {_LACKS_STACK} from unfinished_details as details"
        " where details.seq = unfinished.seq",
        **dict.fromkeys(("duration_ms", "wait_ms", "resolved_at"), "null"),
    },
    details="unfinished_details",
    joins="left join unfinished_details using (seq)",
    texts={
        "any": (*_JOB_TEXT, StoredText("deduplication_id"), StoredText("dropped_ids")),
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


_JOB_DETAILS = f"""
left join (select seq as finish, data, logs, result from job_details) as finished
  on finish = (select max(+job.seq) from jobs as job where {SAME_JOB})
left join (select seq as open_job, data, logs from unfinished_details) as other
  on open_job = iif(finish, null, (select max(+job.seq) from unfinished as job where {SAME_JOB}))
"""
_JOB_DATA = StoredText("coalesce(finished.data, other.data)", "json")
_JOB_LOGS = StoredText("coalesce(finished.logs, other.logs)", "json")
_JOB_RESULT = StoredText("finished.result", "json")
_JOB_TRACE = StoredText(_of_job("otel_trace_id"))

ATTEMPTS = SearchedTable(
    name="attempts",
    time_field="ended_at",
    taggers=_TEXT_TAGGERS,
    computed={
        "attempts": "attempt",
        "lacks_stack": "error != '' and stack = ''",
        "duration_ms": "ended_at - started_at",
        "wait_ms": "null",
        "errored": _of_job("errored", "true"),
        "stalled": "outcome = 'stalled'",
        "state": _of_job("state", "status"),
        "resolved_at": _of_job("resolved_at", "null"),
        "ran_again": "false",  # An attempt is tested by its job's latest finish.
        "scheduler_id": _of_job("scheduler_id"),
        "unknown_runs": _of_job("unknown_runs", _UNKNOWN_RUNS),
        "otel_trace_id": _JOB_TRACE.sql,
        "size": _of_job(_SIZE),
    },
    texts={
        "any": (
            *_LABELS,
            StoredText("error", "error"),
            _JOB_DATA,
            _JOB_LOGS,
            _JOB_RESULT,
            _JOB_TRACE,
        ),
        "error": (StoredText("error", "error"),),
        "stack": (StoredText("stack"),),
        "log": (_JOB_LOGS,),
        "result": (_JOB_RESULT,),
    },
    documents={"data": _JOB_DATA.sql, "result": _JOB_RESULT.sql},
    joins=_JOB_DETAILS,
    has_indexed_texts=False,
    is_indexed_by_job=True,
)
