"""The parts of a job that finishes and unfinished jobs store alike, as a reader gives them."""

from typing import Any

import orjson

from collector.history.finishes import JobRef, Run

DETAILS = (
    *("opts", "stacktrace", "runs", "logs", "progress", "scheduler_id", "stalls", "error_group"),
    *("otel_trace_id", "parent_queue", "parent_id", "root_queue", "root_id"),
)


def decoded(row: dict[str, Any]) -> dict[str, Any]:
    """The row has the DETAILS, `worker` and `last_error`."""
    for name in ("parent", "root"):
        queue, id = row.pop(f"{name}_queue"), row.pop(f"{name}_id")
        row[name] = JobRef(queue=queue, id=id) if id else None
    lists = {name: orjson.loads(row[name] or "[]") for name in ("stacktrace", "logs")}
    return row | lists | {"runs": runs(row["runs"], row["worker"], row["last_error"])}


def runs(stored: str, last_worker: str, last_error: str) -> list[Run]:
    """The worker and the error of a job's last run are stored in the job's own row."""
    found = orjson.loads(stored or "[]")
    listed = []
    for run in found:
        ready_at, started_at, ended_at, outcome, worker, error = [*run, *[None] * 6][:6]
        is_last = run is found[-1]
        own_error = last_error if is_last and outcome == "failed" else ""
        listed.append(
            Run(
                ready_at=ready_at,
                started_at=started_at,
                ended_at=ended_at,
                outcome=outcome,
                worker=last_worker * is_last if worker is None else worker,
                error=own_error if error is None else error,
            )
        )
    return listed
