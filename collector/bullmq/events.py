"""Following one queue's jobs through their events, from `added` to a finish."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from collector.bullmq.hashes import JobHash
from collector.bullmq.keys import whole_number
from collector.bullmq.lineage import Lineage
from collector.bullmq.streams import Entry, id_ms
from collector.history.schema import COMPLETED, FAILED

MAX_RUNS = 100
_JOB_BYTES = 500
_HASH_BYTES = 500
_TRUSTED_AFTER = 100

_FINISHES = {b"completed": (COMPLETED, b"returnvalue"), b"failed": (FAILED, b"failedReason")}
# The events of an unfinished job, and what each makes of a run that it interrupts.
_OF_UNFINISHED = {
    b"waiting": "retried",
    b"delayed": "delayed",
    b"waiting-children": "waiting-children",
    b"active": "stalled",
}
# New versions give the same reason, but after a `stalled` event and with `prev` last.
_OLD_STALL_LIMIT = [b"prev", b"active", b"failedReason", b"job stalled more than allowable limit"]


class Job:
    """What the events, and an early read of the hash, have shown of an unfinished job."""

    __slots__ = (
        "added_ms",
        "due_ms",
        "early",
        "early_starts",
        "first_event",
        "id",
        "lineage",
        "name",
        "ready_ms",
        "runs",
        "setbacks",
        "size",
        "stalls",
        "starts",
    )

    def __init__(self, job_id: bytes, first_event: bytes) -> None:
        self.id = job_id
        self.first_event = first_event
        self.name: bytes | None = None
        self.added_ms: int | None = None
        self.due_ms: int | None = None
        self.ready_ms: int | None = None
        self.runs: list[list[Any]] = []  # [ready, started, ended, outcome]
        self.starts = 0
        self.setbacks = 0  # Runs that may have ended in an error.
        self.stalls = 0
        self.early: JobHash | None = None
        self.early_starts = 0  # `starts` when `early` was read.
        self.lineage: Lineage | None = None
        self.size = _JOB_BYTES


@dataclass(slots=True)
class Finish:
    job: Job
    state: str
    event_id: bytes
    event_ms: int
    index: int  # Of the event among those fed with it.
    outcome: bytes | None  # The result, or the error's message.
    attempts: int | None = None
    # What a later event says of the hash: it has moved on, or is another job's.
    retried: bool = False
    reused: bool = False


@dataclass(slots=True)
class Progress:
    """What a batch of events came to."""

    finishes: list[Finish] = field(default_factory=list)
    # Unfinished jobs whose hash may now say something new.
    changed: dict[bytes, Job] = field(default_factory=dict)
    added: list[bytes] = field(default_factory=list)
    events: Counter[bytes] = field(default_factory=Counter)
    stalls: int = 0


def reopens(event: dict[bytes, bytes]) -> bool:
    """Whether an event brings back the id of a job that had finished."""
    kind = event.get(b"event")
    return kind == b"added" or (kind == b"waiting" and event.get(b"prev") in _FINISHES)


class Tracker:
    def __init__(self) -> None:
        self.waiting: dict[bytes, Job] = {}
        self.running: dict[bytes, Job] = {}
        self.size = 0
        self._retained_in_a_row = 0

    def feed(self, entries: Iterable[Entry]) -> Progress:
        progress = Progress()
        finished: dict[bytes, list[Finish]] = {}
        kinds = []
        job_id: bytes | None
        for index, (event_id, event) in enumerate(entries):
            # The order of fields varies, but this one is by far the most common.
            if len(event) > 3 and event[0] == b"event" and event[2] == b"jobId":
                kind, job_id = event[1], event[3]
            else:
                kind, job_id = _field(event, b"event") or b"", _field(event, b"jobId")
            kinds.append(kind)
            if job_id is None:
                continue
            if finished and job_id in finished:
                _note_later_event(finished[job_id], kind, event)
            if kind == b"added":
                self._add(job_id, event_id, event, progress)
            elif kind in _OF_UNFINISHED:
                self._move(job_id, event_id, kind, event, progress)
            elif kind in _FINISHES:
                finish = self._finish(job_id, event_id, kind, event, index, progress)
                progress.finishes.append(finish)
                progress.changed.pop(job_id, None)
                finished.setdefault(job_id, []).append(finish)
            elif kind == b"stalled":
                self._stall(job_id)
                progress.stalls += 1
            elif kind == b"removed":
                self.drop(job_id)
        progress.events.update(kinds)
        return progress

    def tables(self) -> tuple[dict[bytes, Job], dict[bytes, Job]]:
        """The unfinished jobs, those that can best be spared first."""
        return self.waiting, self.running

    def holds(self, job: Job) -> bool:
        return self.running.get(job.id) is job or self.waiting.get(job.id) is job

    @property
    def retains_jobs(self) -> bool:
        """Whether this queue's latest jobs were all still there after they finished."""
        return self._retained_in_a_row >= _TRUSTED_AFTER

    def note_removal(self, was_removed: bool) -> None:
        self._retained_in_a_row = 0 if was_removed else self._retained_in_a_row + 1

    def remember(self, job: Job, early: JobHash, lineage: Lineage | None) -> None:
        if self.holds(job):
            size = _JOB_BYTES + _HASH_BYTES + early.size
            self.size += size - job.size
            job.size, job.early, job.early_starts, job.lineage = size, early, job.starts, lineage

    def drop(self, job_id: bytes) -> Job | None:
        if job := self.running.pop(job_id, None) or self.waiting.pop(job_id, None):
            self.size -= job.size
        return job

    def clear(self) -> None:
        self.waiting, self.running, self.size = {}, {}, 0

    def _add(self, job_id: bytes, event_id: bytes, event: list[bytes], progress: Progress) -> None:
        self.drop(job_id)
        job = self.waiting[job_id] = progress.changed[job_id] = Job(job_id, event_id)
        job.name = _field(event, b"name")
        job.added_ms = job.ready_ms = id_ms(event_id)
        job.size += len(job.name or b"")
        self.size += job.size
        progress.added.append(job_id)

    def _move(
        self,
        job_id: bytes,
        event_id: bytes,
        kind: bytes,
        event: list[bytes],
        progress: Progress,
    ) -> None:
        now = id_ms(event_id)
        if job := self.running.pop(job_id, None):
            # Old versions have no event for a wait for children, only for its end.
            cause = b"waiting-children" if _field(event, b"prev") == b"waiting-children" else kind
            job.runs[-1][2:] = now, _OF_UNFINISHED[cause]
            job.setbacks += cause in (b"waiting", b"delayed")
            self.waiting[job_id] = progress.changed[job_id] = job
        elif not (job := self.waiting.get(job_id)):
            job = self.waiting[job_id] = progress.changed[job_id] = Job(job_id, event_id)
            self.size += job.size

        if kind == b"waiting":
            # A delayed job has waited since it was due, however late a worker promoted it.
            job.ready_ms, job.due_ms = min(now, job.due_ms or now), None
        elif kind == b"active":
            self.running[job_id] = self.waiting.pop(job_id)
            job.runs.append([job.ready_ms or job.due_ms, now, None, None])
            job.ready_ms = job.due_ms = None
            job.starts += 1
            if job.starts > MAX_RUNS:
                del job.runs[0]
            # The worker's name appears now. It can wait for the finish if the hash will be there.
            if job.early is None or not self.retains_jobs:
                progress.changed[job_id] = job
        elif kind == b"delayed":
            job.ready_ms = None
            job.due_ms = max(now, whole_number(_field(event, b"delay")) or now)
        else:
            job.ready_ms = job.due_ms = None

    def _finish(
        self,
        job_id: bytes,
        event_id: bytes,
        kind: bytes,
        event: list[bytes],
        index: int,
        progress: Progress,
    ) -> Finish:
        now = id_ms(event_id)
        state, outcome_field = _FINISHES[kind]
        job = self.drop(job_id) or Job(job_id, event_id)
        outcome, ending = _field(event, outcome_field), kind
        if state == FAILED:
            # Old versions fail jobs inside Redis, with no event for what ended their last run.
            if _field(event, b"prev") == b"waiting-children":
                ending = b"waiting-children"
            elif event[4:] == _OLD_STALL_LIMIT:
                job.stalls += 1
                progress.stalls += 1
        if job.runs and job.runs[-1][2] is None:
            job.runs[-1][2:] = now, ending.decode()
        return Finish(job, state, event_id, now, index, outcome)

    def _stall(self, job_id: bytes) -> None:
        """`stalled` follows the `waiting` that ended the run."""
        if job := self.waiting.get(job_id):
            job.stalls += 1
            if job.runs and job.runs[-1][3] == "retried":
                job.runs[-1][3] = "stalled"
                job.setbacks -= 1


def _field(event: list[bytes], name: bytes) -> bytes | None:
    for index in range(0, len(event), 2):
        if event[index] == name:
            return event[index + 1]
    return None


def _note_later_event(finishes: list[Finish], kind: bytes, event: list[bytes]) -> None:
    latest = finishes[-1]
    if kind == b"retries-exhausted":
        latest.attempts = whole_number(_field(event, b"attemptsMade"))
    elif kind == b"added":
        while finishes[1:]:
            finishes.pop(0).reused = True
        latest.reused = True
    elif kind in _OF_UNFINISHED:
        latest.retried = True
