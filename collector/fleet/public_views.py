"""The views for ad-hoc SQL: those of the history file, with `instance`. See docs/sql.md."""

from collector.core.clock import HOUR
from collector.fleet.projections import SUMS, period


def _utc(column: str) -> str:
    return f"toString(fromUnixTimestamp64Milli({column}, 'UTC')) || 'Z'"


def _null_if_empty(*columns: str) -> str:
    return ", ".join(f"nullIf({column}, '') as {column}" for column in columns)


_HOURLY = ", ".join(f"{figure.of_rows} as {name}" for name, figure in SUMS.items())

PUBLIC_VIEWS = {
    "job_records": f"""
        select instance, seq, {_utc("finished_at")} as finished, id, queue, name, state,
          finished_at, created_at, duration_ms, wait_ms, attempts, stalls, errored, last_error,
          error_group, trace_id, execution_depth, parent_queue, parent_id, worker, scheduler_id,
          source, payload, {_null_if_empty("data", "opts", "result")}, stacktrace,
          {_null_if_empty("logs", "progress")}, nullIf(resolved, 0) as resolved_at, otel_trace_id,
          unknown_runs
        from jobs
        global left any join (
          select seq, file, resolved_at as resolved from resolutions final
        ) as resolution using (seq, file)
    """,
    "failures": "select * from job_records where state = 'Failed'",
    "unfinished_jobs": f"""
        select instance, seq, id, queue, name, status, status_since, created_at, due_at, attempts,
          max_attempts, stalls, last_error, error_group, trace_id, execution_depth, parent_queue,
          parent_id, worker, scheduler_id, deduplication_id, kept_id, count, payload,
          {_null_if_empty("data", "opts")}, stacktrace, {_null_if_empty("logs", "progress")},
          otel_trace_id
        from present_unfinished
    """,
    "unfinished_coverage": """
        select instance, queue, scanned_at, unfinished_problem as problem from queues final
        where claim global in (select claim from instances)
    """,
    "failed_attempts": f"""
        select instance, seq, {_utc("ended_at")} as ended, id, queue, name, attempt, outcome,
          started_at, ended_at, worker, error, error_group, stack, trace_id, created_at
        from attempts
    """,
    "hourly_totals": f"""
        select instance, formatDateTime(toDateTime(hour_number * 3600, 'UTC'), '%F %H:00Z') as hour,
          hour_number * {HOUR} as hour_ms, queue, name, state, seen as jobs, with_error as errored,
          intDivOrNull(run_sum, run_count) as avg_duration_ms,
          ifNull(run_max, 0) as max_duration_ms,
          intDivOrNull(wait_sum, wait_count) as avg_wait_ms, ifNull(wait_max, 0) as max_wait_ms
        from (
          select {period("jobs", HOUR)} as hour_number, instance, queue, name, state, {_HOURLY}
          from jobs group by hour_number, instance, queue, name, state
        )
    """,
}
