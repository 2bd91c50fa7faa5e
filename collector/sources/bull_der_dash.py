"""Reading the database of bull-der-dash, a Go monitor for BullMQ, as records."""

import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from collector.core.clock import now_ms
from collector.core.errors import HoofprintError, UsageError
from collector.core.limits import MAX_READ_BYTES
from collector.core.settings import Settings
from collector.model.queues import QueueNames
from collector.model.record import FAILED, STATES, Record
from collector.model.snapshot import JobSnapshot, whole_number
from collector.redaction.privacy import Privacy, Raw, label
from collector.tracking.records import describe

_BATCH_ROWS = 500
_BATCH_BYTES = 2 * 2**20
_STATES = {state.lower().encode(): state for state in STATES}
_OTHER_STATES = ("waiting", "active", "delayed", "paused", "prioritized", "waiting-children")
_FIND_ROOTS = """
create temp table roots as
select cast(trace_id as blob) as trace_id, cast(queue as blob) as queue, cast(id as blob) as id
from job_history where coalesce(execution_depth, 0) = 0
  and trace_id in (select trace_id from job_history where execution_depth > 0);
create index temp.roots_by_trace on roots (trace_id);
"""


class _Row(NamedTuple):
    """A row of `job_history`, read as bytes because SQLite allows any type in any column."""

    queue: bytes | None
    id: bytes | None
    name: bytes | None
    state: bytes | None
    attempts: bytes | None
    execution_depth: bytes | None
    trace_id: bytes | None
    created_at: bytes | None
    finished_at: bytes | None
    last_error: bytes | None
    opts: bytes | None
    data: Raw

    @property
    def is_from_event_only(self) -> bool:
        """Whether BullMQ removed the job before bull-der-dash could read it.

        Such a row holds what the finish event said, so its `data` is the job's result.
        """
        return not (self.name or self.opts or whole_number(self.created_at))


class DashFile:
    def __init__(self, db: sqlite3.Connection, path: Path, settings: Settings) -> None:
        self._db = db
        self._path = path
        self._privacy = Privacy(settings)
        self._names = QueueNames(settings)

    def count(self) -> int:
        with _reading(self._path):
            return int(self._db.execute("select count(*) from job_history").fetchone()[0])

    def batches(self) -> Iterator[tuple[list[Record], list[str]]]:
        """Yield each batch's records, and a reason for each of its rows that was left out."""
        # One byte over the limit is enough for Privacy to withhold or cut a value.
        columns = [f"substr(cast({name} as blob), 1, :most + 1)" for name in _Row._fields[:-1]]
        size = "length(cast(data as blob))"
        columns.append(f"iif({size} > :most, {size}, cast(data as blob))")
        sql = f"select {', '.join(columns)} from job_history"
        records: list[Record] = []
        left_out: list[str] = []
        held = 0
        with _reading(self._path):
            self._db.executescript(_FIND_ROOTS)
            for values in self._db.execute(sql, {"most": MAX_READ_BYTES}):
                if isinstance(outcome := self._convert(_Row(*values)), str):
                    left_out.append(outcome)
                else:
                    records.append(outcome)
                    held += outcome.size
                if len(records) + len(left_out) >= _BATCH_ROWS or held >= _BATCH_BYTES:
                    yield records, left_out
                    records, left_out, held = [], [], 0
        yield records, left_out

    def _convert(self, row: _Row) -> Record | str:
        given_state = (row.state or b"").strip().lower()
        if not (state := _STATES.get(given_state)):
            named = label(given_state) if label(given_state) in _OTHER_STATES else "unknown"
            return f"not finished (state {named})"
        queue, job_id = label(row.queue), label(row.id)
        if not queue or not job_id:
            return "no queue or no id"
        if not self._names.wants(self._names.from_label(queue)):
            return "QUEUE_INCLUDE or QUEUE_EXCLUDE leaves the queue out"
        now = now_ms()
        finished_on = whole_number(row.finished_at) or None
        # A future time becomes the time of the import. `finished_on` keeps the original, by which
        # a second import recognizes the row.
        finished_at = min(finished_on, now) if finished_on else whole_number(row.created_at)
        if not finished_at or finished_at > now:
            return "no usable finish or creation time"

        record = Record(queue, job_id, state, finished_at, "import", finished_on=finished_on)
        payload, result = (None, row.data) if row.is_from_event_only else (row.data, None)
        job = JobSnapshot(
            row.name or b"", payload, row.opts, row.created_at, failed_reason=row.last_error
        )
        outcome = row.last_error if state == FAILED else result
        describe(record, job, None, self._privacy, outcome=outcome)
        record.attempts = whole_number(row.attempts) or 0
        self._place_in_flow(record, row, job)
        return record

    def _place_in_flow(self, record: Record, row: _Row, job: JobSnapshot) -> None:
        trace_id = label(row.trace_id)
        # bull-der-dash may have taken the trace id from a key that we redact.
        if trace_id not in ("", record.id) and trace_id not in self._privacy.json(row.data).secrets:
            record.trace_id = trace_id
        record.execution_depth = whole_number(row.execution_depth) or 0
        match job.option("parent") if record.execution_depth else None:
            case {"queue": str(queue_key), "id": str(parent_id)}:
                record.parent_queue = label(self._names.from_any_key(queue_key).label.encode())
                record.parent_id = label(parent_id.encode())
        if record.execution_depth:
            record.root_queue, record.root_id = self._root(record, row.trace_id)

    def _root(self, record: Record, trace_id: bytes | None) -> tuple[str, str]:
        """The queue and id of a flow's root, which bull-der-dash does not store.

        The root is the trace's only job at depth 0. If there are several, a job at depth 1 takes
        its parent. Otherwise the trace id stands in for the root's id, without a queue.
        """
        sql = "select queue, id from temp.roots where trace_id = ? limit 2"
        roots = [(label(queue), label(id)) for queue, id in self._db.execute(sql, (trace_id,))]
        if len(roots) == 1:
            return roots[0]
        if roots and record.execution_depth == 1 and record.parent_id:
            return record.parent_queue, record.parent_id
        return "", record.trace_id


@contextmanager
def opened(path: Path, settings: Settings) -> Iterator[DashFile]:
    """Open the database without changing it or its folder."""
    with ExitStack() as stack:
        with _reading(path):
            db = stack.enter_context(closing(_connect(path.resolve(), stack)))
            found = {name for _, name, *_ in db.execute("pragma table_info(job_history)")}
        if missing := [name for name in _Row._fields if name not in found]:
            lack = (
                f"`job_history` lacks {', '.join(missing)}" if found else "no `job_history` table"
            )
            raise UsageError(
                f"{path} is not a bull-der-dash database ({lack}). "
                "A Hoofprint file needs no import: point STORE_DB_PATH at it."
            )
        yield DashFile(db, path, settings)


def _connect(path: Path, stack: ExitStack) -> sqlite3.Connection:
    log = Path(f"{path}-wal")
    if not log.exists():
        options = "mode=ro" if Path(f"{path}-journal").exists() else "immutable=1"
        return sqlite3.connect(f"{path.as_uri()}?{options}", uri=True)
    if Path(f"{path}-shm").exists():
        return sqlite3.connect(f"{path.as_uri()}?mode=ro&readonly_shm=1", uri=True)
    # The newest rows are in the log, and reading it would create the `-shm` file.
    folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="hoofprint-import-"))
    shutil.copyfile(log, Path(folder, log.name))
    return sqlite3.connect(shutil.copyfile(path, Path(folder, path.name)))


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        raise HoofprintError(
            f"Cannot read {path}: {error}. Name bull-der-dash's SQLite file, "
            "and keep its -wal file beside it."
        ) from error
