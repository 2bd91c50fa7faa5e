"""Reading jobs and their logs, and putting a row into the form that tracking knows."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import orjson

from collector.core.limits import MAX_READ_BYTES
from collector.model.queues import JobKey
from collector.model.record import storable
from collector.model.snapshot import JobSnapshot
from collector.sources.postgres.database import NOW_MS, Database

# As stored, and so compressed. A statement ends with the row that passes it.
READ_BYTES = 2**19
COLUMNS = {
    "name": "name",
    "data": "data",
    "opts": "opts",
    "created_at": "added_at_ms",
    "processed_on": "processed_at_ms",
    "finished_on": "finished_at_ms",
    "attempts": "attempts_made",
    "starts": "attempts_started",
    "failed_reason": "failed_reason",
    "stacktrace": "stacktrace",
    "stalls": "stalled_count",
    "worker": "processed_by",
    "scheduler": "scheduler_id",
    "result": "return_value",
    "progress": "progress",
}
_LARGE = ("data", "stacktrace", "result", "progress")
_COUNTS = ("attempts", "starts", "stalls")
_JOBS_PER_READ = 500
_LOGS_PER_READ = 25
_LOG_CHARACTERS = 100_000
# Each key of a JSON list, with its place `n`. Joining `lateral` keeps to one index probe for each.
_KEYS = """(
  select n, key ->> 0 as queue, key ->> 1 as id
  from jsonb_array_elements(%s::jsonb) with ordinality as keys (key, n)
) k"""
_JOB = "lateral (select * from job where queue = k.queue and id = k.id limit 1) j"


def snapshot(db: Database, row: Mapping[str, Any], fields: Sequence[str]) -> JobSnapshot:
    """`row` has each column as bytes. A value that was too large to read is `#` and its size."""
    values = {field: row.get(COLUMNS.get(field, "")) for field in fields}
    for field in _COUNTS:
        if values.get(field) == b"0":
            values[field] = None
    for field in _LARGE:
        if text := values.get(field):
            size = int(text[1:]) if text.startswith(b"#") else len(text)
            values[field] = size if size > MAX_READ_BYTES else compact(text)
    if "failed_reason" in values and row.get("state") == b"failed":  # What it threw had no message.
        values["failed_reason"] = values["failed_reason"] or b""
    if opts := values.get("opts"):
        values["opts"] = compact(opts)
    if "parent" in values and (parent_id := row.get("parent_id")):
        key = f"{db.prefix}:{(row.get('parent_queue') or b'').decode()}"
        values["parent"] = orjson.dumps({"id": parent_id.decode(), "queueKey": key})
    is_running = "starts" in values and row.get("state") == b"active"
    return JobSnapshot(**values, is_running=is_running)


def compact(text: bytes) -> bytes:
    """Without the spaces that jsonb adds. Parsing it would round its numbers."""
    # JSON has no raw control characters, so two of them can stand in for the escapes.
    parts = text.replace(b"\\\\", b"\0").replace(b'\\"', b"\1").split(b'"')
    parts[::2] = b'"'.join(parts[::2]).replace(b" ", b"").split(b'"')
    return b'"'.join(parts).replace(b"\1", b'\\"').replace(b"\0", b"\\\\")


def read_rows(
    db: Database, jobs: Sequence[JobKey], fields: Sequence[str]
) -> Iterator[list[dict[str, Any] | None]]:
    selected = {COLUMNS[field]: _as_text(field) for field in fields if field in COLUMNS}
    sizes = [f"coalesce(pg_column_size({column}), 0)" for column in selected]
    selected |= {column: f"{column}::text" for column in ("state", "parent_queue", "parent_id")}
    sql = f"""select n, total, {", ".join(selected.values())} from (
      select *, sum(size) over (order by n) as total
      from (select n, j.*, {" + ".join(["0", *sizes])} as size from {_KEYS}, {_JOB}) sized
    ) summed where total - size < {READ_BYTES}"""
    start = 0
    while group := jobs[start : start + _JOBS_PER_READ]:
        rows = db.select("jobs", sql, _keys(group))
        read = rows[-1][0] if rows and rows[-1][1] >= READ_BYTES else len(group)
        found: list[dict[str, Any] | None] = [None] * read
        for n, _, *values in rows:
            pairs = zip(selected, values, strict=True)
            found[n - 1] = {name: text.encode() for name, text in pairs if text is not None}
        yield found
        start += read


def _as_text(field: str) -> str:
    column = COLUMNS[field]
    if field not in _LARGE:
        return f"left({column}::text, {MAX_READ_BYTES})"
    size = f"octet_length({column}::text)"
    return f"""case when pg_column_size({column}) > 8000 and {size} > {MAX_READ_BYTES}
      then '#' || {size} else {column}::text end"""


def peek(db: Database, jobs: Sequence[JobKey], fields: Sequence[str]) -> list[JobSnapshot | None]:
    rows = chain.from_iterable(read_rows(db, jobs, fields))
    return [snapshot(db, row, fields) if row else None for row in rows]


def read_logs(db: Database, jobs: Sequence[JobKey], most: int) -> Iterator[list[bytes]]:
    lines = f"""array(
      select left("row", {_LOG_CHARACTERS}) from job_log where queue = k.queue and job_id = k.id
      order by idx desc limit {most:d}
    )"""
    for start in range(0, len(jobs), _LOGS_PER_READ):
        for (newest_first,) in about(db, jobs[start : start + _LOGS_PER_READ], lines):
            yield [line.encode() for line in reversed(newest_first)]


def are_abandoned(db: Database, jobs: Sequence[JobKey]) -> list[bool]:
    return [bool(is_so) for (is_so,) in about(db, jobs, f"locked_until_ms < {NOW_MS}")]


def had_children(db: Database, jobs: Sequence[JobKey]) -> list[bool]:
    question = """(select true from job_dependency
    where parent_queue = k.queue and parent_id = k.id and status = 'processed' limit 1)"""
    return [bool(is_so) for (is_so,) in about(db, jobs, question)]


def about(db: Database, jobs: Sequence[JobKey], columns: str) -> list[tuple[Any, ...]]:
    """One row for each job, whose own columns are null if it does not exist."""
    sql = f"select {columns} from {_KEYS} left join {_JOB} on true order by n"
    return db.select("jobs", sql, _keys(jobs)) if jobs else []


def _keys(jobs: Sequence[JobKey]) -> list[tuple[str, str]]:
    return [(storable(queue.name), storable(id.decode(errors="replace"))) for queue, id in jobs]
