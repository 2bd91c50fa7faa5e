"""Where each field of a query is in the file's tables. The fleet has its own."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from collector.model.keys import LAST_MS
from collector.model.record import OPEN_STATUSES
from collector.query.text import error_name, searchable
from collector.store.write.more_words import run_errors

# The SQL of some columns, each with the function that gives the texts which a search finds in it.
Texts = Mapping[str, Callable[[str], Sequence[str]]]


@dataclass(frozen=True)
class SearchedTable:
    """A table with the integer key `seq`, and its index.

    For a table `x`, the view `x_text` has `seq` and `words`, `x_fts` is the FTS5 index over that
    view, and `x_terms` is the index's `fts5vocab` table of the type `instance`.
    """

    name: str
    # The column that the key is made from (see model/keys.py), or None if it is no time.
    time_field: str | None
    # The table with the rest of each row.
    details: str | None
    # The fields that the index holds as a tag: this letter, and the value in hexadecimal.
    tags: Mapping[str, str]
    # The SQL of fields that are no column.
    computed: Mapping[str, str]
    # Where `query` looks for the words of each text field, and for `data` and `result` as JSON.
    texts: Mapping[str, Texts]
    documents: Mapping[str, str]

    @property
    def joins(self) -> str:
        """What the SQL above reads beside the table. A join is faster than a subquery."""
        return f"left join {self.details} using (seq)" if self.details else _JOB_OF_ATTEMPT


def _plain(text: str) -> Sequence[str]:
    return (text,)


def _error(text: str) -> Sequence[str]:
    return (text, *error_name(text))


_KEY = "cast(seq as text)"
_TAGS = {"queue": "q", "name": "n", "trace_id": "t", "error_group": "g"}
_LABELS: Texts = dict.fromkeys(("id", "name", "trace_id"), _plain)
_ERRORS: Texts = {"last_error": _error, "runs": run_errors}
_ANY: Texts = {
    **_LABELS,
    "otel_trace_id": _plain,
    "data": searchable,
    "logs": searchable,
    **_ERRORS,
}
_OF_EVERY_JOB = {"error": _ERRORS, "stack": {"stacktrace": searchable}, "log": {"logs": searchable}}
# The payload's bytes. One that was cut or withheld says how large it was.
_SIZE = """iif(payload = 'cut',
  coalesce(data ->> '_hoofprint_bytes', data ->> 'bytes', data ->> '$[0]._hoofprint_bytes'),
  nullif(length(cast(data as blob)), 0))"""
_COMPUTED = {
    "stalled": "stalls > 0",
    "size": _SIZE,
    "lacks_stack": "last_error != '' and stacktrace in ('', '[]')",
}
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
    details="job_details",
    tags={**_TAGS, "worker": "w", "scheduler_id": "k"},
    computed={
        **_COMPUTED,
        "record": _KEY,
        "ran_again": _RAN_AGAIN,
        "flow_queue": "iif(root_id = '', queue, root_queue)",
        "flow_id": "iif(root_id = '', id, root_id)",
    },
    texts={
        **_OF_EVERY_JOB,
        "any": {**_ANY, "result": searchable},
        "result": {"result": searchable},
    },
    documents={"data": "data", "result": "result"},
)

UNFINISHED = SearchedTable(
    name="unfinished",
    time_field=None,
    details="unfinished_details",
    tags=_TAGS,
    computed={
        **_COMPUTED,
        **dict.fromkeys(("duration_ms", "wait_ms", "resolved_at"), "null"),
        "key": _KEY,
        "errored": "attempts > 0 or status = 'retrying'",
        "open_until": f"iif(status in {OPEN_STATUSES}, {LAST_MS}, status_since)",
        "state": "status",
        "ran_again": "false",
        "unknown_runs": _UNKNOWN_RUNS,
    },
    texts={
        **_OF_EVERY_JOB,
        "any": {**_ANY, "deduplication_id": _plain, "dropped_ids": _plain},
        "result": {},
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


_JOB_OF_ATTEMPT = f"""
left join (select seq as finish, data, logs, result from job_details) as finished
  on finish = (select max(+job.seq) from jobs as job where {SAME_JOB})
left join (select seq as open_job, data, logs from unfinished_details) as other
  on open_job = iif(finish, null, (select max(+job.seq) from unfinished as job where {SAME_JOB}))
"""
_JOB_DATA = "coalesce(finished.data, other.data)"
_JOB_LOGS: Texts = {"coalesce(finished.logs, other.logs)": searchable}
_JOB_RESULT: Texts = {"finished.result": searchable}
_JOB_TRACE = """coalesce((select otel_trace_id from jobs where seq = finish),
  (select otel_trace_id from unfinished where seq = open_job))"""

ATTEMPTS = SearchedTable(
    name="attempts",
    time_field="ended_at",
    details=None,
    tags=_TAGS,
    computed={
        "key": _KEY,
        "attempts": "attempt",
        "has_stack": "stack != ''",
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
        "otel_trace_id": _of_job("otel_trace_id"),
        "size": _of_job(_SIZE),
    },
    texts={
        "any": {
            **_LABELS,
            "error": _error,
            _JOB_DATA: searchable,
            **_JOB_LOGS,
            **_JOB_RESULT,
            _JOB_TRACE: _plain,
        },
        "error": {"error": _error},
        "stack": {"stack": _plain},
        "log": _JOB_LOGS,
        "result": _JOB_RESULT,
    },
    documents={"data": _JOB_DATA, "result": "finished.result"},
)
