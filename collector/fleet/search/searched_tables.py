"""Where each field of a query is in the fleet's tables. The file has its own."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from collector.fleet.schema import TABLES, UNKNOWN_RUNS
from collector.model.keys import LAST_MS
from collector.model.record import OPEN_STATUSES
from collector.query.text import FIELD_BREAK
from collector.query.tree import CHOSEN_INSTANCE

NUMBERS = {"stalled", "size", "open_until", "lacks_stack", "ran_again"} | {
    name
    for table in ("jobs", "attempts", "unfinished", "resolutions")
    for _, name, definition in TABLES[table].parts()
    if "Int" in definition.split()[0]
}
UNKNOWN = "cast(null, 'Nullable(Int64)')"


class Text(NamedTuple):
    """The SQL of some of a row's text."""

    folded: str  # And in lower case.
    stored: str


@dataclass(frozen=True)
class SearchedTable:
    """A table with the key `(seq, file)`, and a text index on its column `terms`."""

    name: str
    # What a reader selects from.
    source: str
    # The column that `seq` is made from, or None if it is no time.
    time_field: str | None
    # The SQL of each field.
    fields: Mapping[str, str]
    texts: Mapping[str, Text]
    documents: Mapping[str, str]
    # The fields whose words are among the `terms`.
    indexed: tuple[str, ...] = ("id", "trace_id", "otel_trace_id")


def folded(column: str) -> str:
    """The shipper fills `folded_…` only where the column's own text would give other words."""
    return f"lower(if(empty(folded_{column}), {column}, folded_{column}))"


def _text(column: str) -> Text:
    return Text(folded(column), column)


def _joined(*texts: Text) -> Text:
    return Text(*(f" || '{FIELD_BREAK}' || ".join(parts) for parts in zip(*texts, strict=True)))


def _columns(table: str) -> dict[str, str]:
    names = ("instance", "file", *TABLES[table].shipped())
    return {name: name for name in names} | {CHOSEN_INSTANCE: "instance"}


def shortened(document: str) -> str:
    """Without long numbers. Before 26.9, ClickHouse refuses a whole document for one of those."""
    return f"replaceRegexpAll({document}, '[0-9]{{19}}[0-9]*', '1')"


_OF_EVERY_JOB = {
    "stalled": "(stalls > 0)",
    "lacks_stack": "(last_error != '' and stacktrace in ('', '[]'))",
    # The payload's bytes. One that was cut or withheld says how large it was.
    "size": f"""if(payload = 'cut',
      coalesce(
        JSONExtract({shortened("data")}, '_hoofprint_bytes', 'Nullable(Int64)'),
        JSONExtract({shortened("data")}, 'bytes', 'Nullable(Int64)'),
        JSONExtract({shortened("data")}, 1, '_hoofprint_bytes', 'Nullable(Int64)')
      ), nullIf(toInt64(length(data)), 0))""",
}
_WORDS = Text("words", "concat(id, ' ', name, ' ', trace_id, ' ', data)")
_ERRORS = Text(folded("last_error"), "last_error || ' ' || runs")
_LOGS, _RESULT, _NOTHING = _text("logs"), _text("result"), Text("''", "''")
_JOB_TEXTS = {"error": _ERRORS, "stack": _text("stacktrace"), "log": _LOGS}
# Whether a failed job failed again after a retry by hand.
_RAN_AGAIN = """((instance, queue, id, seq) global in (
  select instance, queue, id, arrayJoin(arrayPopBack(arraySort(groupArray(seq)))) from jobs
  where state = 'Failed' and created_at != 0 group by instance, queue, id, created_at
  having count() > 1
))"""

JOBS = SearchedTable(
    name="jobs",
    source="jobs",
    time_field="finished_at",
    fields={
        **_columns("jobs"),
        "ran_again": _RAN_AGAIN,
        "flow_queue": "if(root_id = '', queue, root_queue)",
        "flow_id": "if(root_id = '', id, root_id)",
        **_OF_EVERY_JOB,
    },
    texts={
        **_JOB_TEXTS,
        "result": _RESULT,
        "any": _joined(_WORDS, _LOGS, _ERRORS, _RESULT),
    },
    documents={"data": "data", "result": "result"},
)

UNFINISHED = SearchedTable(
    name="unfinished",
    source="present_unfinished",
    time_field=None,
    fields={
        **_columns("unfinished"),
        **_OF_EVERY_JOB,
        **dict.fromkeys(("duration_ms", "wait_ms", "resolved_at"), UNKNOWN),
        "errored": "(attempts > 0 or status = 'retrying')",
        "open_until": f"if(status in {OPEN_STATUSES}, {LAST_MS}, status_since)",
        "state": "status",
        "ran_again": "0",
        "unknown_runs": UNKNOWN_RUNS,
    },
    texts={
        **_JOB_TEXTS,
        "result": _NOTHING,
        "any": _joined(
            _WORDS, _LOGS, _ERRORS, Text("''", "deduplication_id || ' ' || dropped_ids")
        ),
    },
    documents={"data": "data", "result": "''"},
)

# Its other fields, texts and documents are those of its job.
ATTEMPTS = SearchedTable(
    name="attempts",
    source="attempts",
    time_field="ended_at",
    fields={
        **_columns("attempts"),
        "attempts": "attempt",
        "has_stack": "(stack != '')",
        "lacks_stack": "(error != '' and stack = '')",
        "duration_ms": "(ended_at - started_at)",
        "wait_ms": UNKNOWN,
        "stalled": "(outcome = 'stalled')",
    },
    texts={
        "any": Text(
            f"words || '{FIELD_BREAK}' || lower(trace_id)",
            "concat(id, ' ', name, ' ', trace_id, ' ', error)",
        ),
        "error": _text("error"),
        "stack": _text("stack"),
    },
    documents={},
    indexed=("id", "trace_id"),
)

# An attempt is not found by the errors of its job's other attempts.
_WORDS_BUT_ERRORS = _WORDS._replace(
    folded=f"""arrayStringConcat(arrayFilter(
      part -> not has(splitByString('{FIELD_BREAK}', {_ERRORS.folded}), part),
      splitByString('{FIELD_BREAK}', words)), '{FIELD_BREAK}')"""
)
_OF_BOTH = """instance, file, seq, queue, id, created_at, name, trace_id, otel_trace_id,
scheduler_id, payload, data, words, runs, last_error, folded_last_error, logs, folded_logs"""
# The same two tables as an attempt sees its job in them. The source has places for conditions.
JOB_OF_ATTEMPT = replace(
    JOBS,
    source=f"""(
      select {_OF_BOTH}, state, errored, unknown_runs, result, folded_result
      from jobs where {{both}} and {{finishes}}
      union all
      select {_OF_BOTH}, status, 1, {UNKNOWN_RUNS}, '', ''
      from unfinished final where not deleted and {{both}})""",
    fields={**JOBS.fields, "ran_again": "0"},
    texts={**JOBS.texts, "any": _joined(_WORDS_BUT_ERRORS, _LOGS, _RESULT)},
)
