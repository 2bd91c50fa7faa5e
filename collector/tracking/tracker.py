"""The job tracker: follows one queue's jobs through their events, from `added` to their fate."""

from collections.abc import Iterable

from msgspec import Struct, field

from collector.model.events import Event
from collector.model.record import COMPLETED, FAILED, MAX_RUNS, EndedStatus
from collector.model.snapshot import JobSnapshot
from collector.tracking.job import Job, Outcome, Run, State

_JOB_BYTES = 700
_HASH_BYTES = 500
_RUN_BYTES = 350
_MAX_PROGRESS_BYTES = 4096
_RETAINED_FOR_TRUST = 100
_MAX_PENDING_RUNS = 5000  # More than one read of events brings.
_ONE_SCRIPT_MS = 10
# PostgreSQL times an event before it commits, so a later listing may still show the state before.
_COMMIT_MS = 1000
# For this long after a throw, the hash is read at every start to learn which worker has the job.
_WATCH_WORKERS_MS = 600_000

# The events that move an unfinished job, and the outcome that each gives to a run that it ends.
_MOVES: dict[str, Outcome] = {
    "waiting": "unknown",
    "delayed": "unknown",
    "waiting-children": "waiting-children",
    "active": "stalled",
}
# Old versions say more in `prev`: that a run threw, or that it had waited for children.
_BY_PREVIOUS: dict[bytes | None, Outcome] = {
    b"failed": "retried",
    b"waiting-children": "waiting-children",
}


class Finish(Struct, gc=False):
    job: Job
    state: str
    event: Event
    index: int  # The event's place among those that were fed with it.
    attempts: int | None = None
    # Later events show that the hash now describes a manual retry, or another job with this id.
    retried: bool = False
    reused: bool = False
    successor_id: bytes | None = None  # Added with the finish, and maybe counted as dropped before.


class Ending(Struct, gc=False):
    """A job that will never finish."""

    job: Job | None  # None for one that BullMQ refused to add.
    status: EndedStatus
    event: Event
    index: int


Fate = Finish | Ending


class Update(Struct, gc=False):
    """What follows from a series of events."""

    fates: list[Fate] = field(default_factory=list)
    # Unfinished jobs whose hash may now say something new.
    changed: dict[bytes, Job] = field(default_factory=dict)
    added: list[bytes] = field(default_factory=list)
    stalls: int = 0


class Tracker:
    def __init__(self) -> None:
        self.waiting: dict[bytes, Job] = {}
        self.running: dict[bytes, Job] = {}
        self.unsaved: dict[bytes, Job] = {}  # Changed since they were stored, oldest first.
        self.size = 0
        self.is_paused = False  # Only if it is known to be.
        self.last_throw_ms = -_WATCH_WORKERS_MS
        self._now = 0.0
        self._retained_in_a_row = 0
        self._has_seen_deduplicated = False
        self._last_added: Event | None = None

    def feed(self, events: Iterable[Event], now: float = 0) -> Update:
        self._now = now
        update = Update()
        finished: dict[bytes, list[Finish]] = {}
        for index, event in enumerate(events):
            job_id, kind = event.job_id, event.kind
            if job_id is None:
                self.is_paused = kind == "paused" or (self.is_paused and kind != "resumed")
                continue
            if job_id in finished:
                _note_later_event(finished[job_id], event)
            if kind in _MOVES:
                self._move(job_id, event, update)
            elif kind == "added":
                self._add(job_id, event, index, update)
            elif kind in ("completed", "failed"):
                finished.setdefault(job_id, []).append(self._finish(job_id, event, index, update))
            elif kind == "progress":
                self._progress(job_id, event)
            elif kind == "stalled":
                self._stall(job_id, event, update)
            elif kind == "removed" and event.previous not in (b"completed", b"failed"):
                job = self.drop(job_id) or Job(job_id, event.time_ms)
                update.fates.append(Ending(job, "removed", event, index))
            elif kind in ("duplicated", "deduplicated", "debounced"):
                self._refuse(event, index, update.fates)
        return update

    def note_listed(
        self, job_id: bytes, state: State, due_ms: int | None, seen: Event, now: float
    ) -> Job:
        """Note that a scan found a job in this state, unless a later event of the job is known."""
        self._now = now
        if not (job := self.get(job_id)):
            job = self.put(Job(job_id, seen.time_ms))
        # BullMQ 4 lists a job as active a moment before it sends the event, which will follow.
        if job.seen_ms < seen.time_ms - _COMMIT_MS and not (state == "active" and job.since_ms):
            if job.state != state:
                self._enter_unseen(job, state, seen)
            job.due_ms = due_ms
            job.seen_ms, job.seen_position = seen.time_ms, seen.position
        job.early_starts = -1
        if job_id not in self.unsaved:
            self.unsaved[job_id], job.unsaved_from, job.unsaved_since = job, seen.position, now
        return job

    def get(self, job_id: bytes) -> Job | None:
        return self.waiting.get(job_id) or self.running.get(job_id)

    def holds(self, job: Job) -> bool:
        return self.running.get(job.id) is job or self.waiting.get(job.id) is job

    def tables(self) -> tuple[dict[bytes, Job], dict[bytes, Job]]:
        """The unfinished jobs. The waiting ones come first, since they are forgotten first."""
        return self.waiting, self.running

    @property
    def retains_jobs(self) -> bool:
        """Whether this queue's latest jobs were all still there after they finished."""
        return self._retained_in_a_row >= _RETAINED_FOR_TRUST

    def note_removal(self, was_removed: bool) -> None:
        self._retained_in_a_row = 0 if was_removed else self._retained_in_a_row + 1

    def remember(self, job: Job, early: JobSnapshot | None) -> None:
        """Keep a job's hash, or with None let go of it."""
        if self.holds(job):
            job.early = early
            self.size -= job.size
            job.size = _size(job)
            self.size += job.size

    def put(self, job: Job) -> Job:
        (self.running if job.state == "active" else self.waiting)[job.id] = job
        job.size = _size(job)
        self.size += job.size
        return job

    def drop(self, job_id: bytes) -> Job | None:
        if job := self.running.pop(job_id, None) or self.waiting.pop(job_id, None):
            self.size -= job.size
            self.unsaved.pop(job_id, None)
        return job

    def clear(self) -> None:
        self.waiting, self.running, self.unsaved, self.size = {}, {}, {}, 0
        self.is_paused = False

    def _touch(self, job: Job, event: Event) -> None:
        job.seen_ms, job.seen_position = event.time_ms, event.position
        if job.id not in self.unsaved:
            self.unsaved[job.id] = job
            job.unsaved_from, job.unsaved_since = event.position, self._now

    def _add(self, job_id: bytes, event: Event, index: int, update: Update) -> None:
        # An earlier job with this id was drained or cleaned, which has no event.
        if (earlier := self.drop(job_id)) and not earlier.is_only_listed:
            update.fates.append(Ending(earlier, "vanished", event, index))
        now, self._last_added = event.time_ms, event
        job = update.changed[job_id] = self.put(Job(job_id, now, event.name, event.position, now))
        job.since_ms = job.ready_ms = now
        job.has_full_counts = True
        self._touch(job, event)
        update.added.append(job_id)
        if event.name is None:  # In PostgreSQL, a successor follows the finish and has no name.
            finishes = (fate for fate in reversed(update.fates) if type(fate) is Finish)
            if kept := next((each for each in finishes if each.job.may_have_duplicates), None):
                kept.successor_id = job_id

    def _move(self, job_id: bytes, event: Event, update: Update) -> None:
        now, kind = event.time_ms, event.kind
        if job := self.running.pop(job_id, None):
            run = job.runs[-1]
            if kind == "active" and run.is_listed:  # The event of that very start.
                del job.runs[-1]
                job.starts -= 1
            run.ended_ms, run.end_position = now, event.position
            run.outcome = _BY_PREVIOUS.get(event.previous) or _MOVES[kind]
            if kind == "delayed":
                run.pause_ms = max(0, (event.due_ms or now) - now)
            elif kind == "waiting" and not event.previous:
                run.outcome = "delayed"  # An old version's rate limit. Every retry has `prev`.
            self.waiting[job_id] = update.changed[job_id] = job
        elif not (job := self.waiting.get(job_id)):
            job = update.changed[job_id] = self.put(Job(job_id, now))
            job.retried_from = event.previous if event.reopens_id else None
        job.since_ms = now
        self._touch(job, event)

        if kind == "waiting":
            # A delayed job has waited since it was due, however late a worker promoted it.
            job.state, job.ready_ms = kind, min(now, job.due_ms) if job.due_ms else now
            job.due_ms = None
        elif kind == "active":
            # It may have been promoted before it was due, with no event.
            self._start(job, Run(job.ready_ms or (job.due_ms and min(job.due_ms, now)), now))
            # The hash now names the worker. That can be read at the finish if the hash stays,
            # unless the run throws and another worker takes the job at once.
            may_throw = now - self.last_throw_ms < _WATCH_WORKERS_MS
            if job.early is None or not self.retains_jobs or (may_throw and job.early.may_retry):
                update.changed[job_id] = job
        elif kind == "delayed":
            job.state, job.ready_ms, job.due_ms = kind, None, max(now, event.due_ms or now)
        else:
            job.state, job.ready_ms, job.due_ms = "waiting-children", None, None

    def _start(self, job: Job, run: Run) -> None:
        self.running[job.id] = self.waiting.pop(job.id)
        job.runs.append(run)
        job.state, job.ready_ms, job.due_ms = "active", None, None
        job.starts += 1
        while len(job.runs) > MAX_RUNS:
            if job.runs[0].is_pending and len(job.runs) <= _MAX_PENDING_RUNS:
                break
            job.uncounted += job.runs.pop(0).is_pending

    def _enter_unseen(self, job: Job, state: State, seen: Event) -> None:
        """The job changed its state without an event that we read."""
        if self.running.pop(job.id, None):
            run = job.runs[-1]
            run.ended_ms, run.is_settled = seen.time_ms, True
            # Old versions send no event when a job begins to wait for its children.
            run.outcome = "waiting-children" if state == "waiting-children" else "unknown"
            job.uncounted += run.outcome == "unknown"
            self.waiting[job.id] = job
        job.state, job.since_ms, job.ready_ms = state, 0, None
        if state == "active":
            self._start(job, Run(None, seen.time_ms, is_listed=True))

    def _finish(self, job_id: bytes, event: Event, index: int, update: Update) -> Finish:
        job = self.drop(job_id) or Job(job_id, event.time_ms)
        outcome: Outcome = "completed" if event.kind == "completed" else "failed"
        # Old versions fail a parent inside Redis, with no event for what ended its last run.
        if event.previous == b"waiting-children":
            outcome = "waiting-children"
        job.stalls += event.is_stall
        update.stalls += event.is_stall
        if job.runs and job.runs[-1].ended_ms is None:
            job.runs[-1].ended_ms, job.runs[-1].outcome = event.time_ms, outcome
        finish = Finish(job, COMPLETED if event.kind == "completed" else FAILED, event, index)
        # With `keepLastIfActive`, BullMQ adds the last job that it dropped as the kept one ends.
        added = self._last_added if job.may_have_duplicates or job.added_ms is None else None
        if added and event.time_ms - added.time_ms <= _ONE_SCRIPT_MS:
            finish.successor_id = added.job_id
        update.fates.append(finish)
        update.changed.pop(job_id, None)
        return finish

    def _progress(self, job_id: bytes, event: Event) -> None:
        if (job := self.get(job_id)) and event.progress is not None:
            is_small = len(event.progress) <= _MAX_PROGRESS_BYTES
            job.progress = event.progress if is_small else len(event.progress)
            self._touch(job, event)

    def _stall(self, job_id: bytes, event: Event, update: Update) -> None:
        """BullMQ sends `stalled` after the `waiting` that ended the run."""
        update.stalls += 1
        if job := self.waiting.get(job_id):
            job.stalls += 1
            self._touch(job, event)
            if job.runs and job.runs[-1].outcome in ("unknown", "delayed"):
                job.runs[-1].outcome, job.runs[-1].is_settled = "stalled", False
                update.changed[job_id] = job

    def _refuse(self, event: Event, index: int, fates: list[Fate]) -> None:
        """BullMQ kept the job that the event names, and dropped another in its favour."""
        if kept := self.get(event.job_id or b""):
            kept.may_have_duplicates = True
        if event.kind == "debounced" and self._has_seen_deduplicated:
            return
        if event.kind == "deduplicated":
            # Some versions send `debounced` just before it, for the same job.
            self._has_seen_deduplicated = True
            if fates and fates[-1].event.kind == "debounced":
                fates.pop()
            # With `replace`, the dropped job is the one that had been waiting.
            last = fates[-1] if fates else None
            if type(last) is Ending and last.job and last.job.id == event.dropped_id:
                fates[-1] = Ending(last.job, "deduplicated", event, index)
                return
        fates.append(Ending(None, "deduplicated", event, index))


def _size(job: Job) -> int:
    size = _JOB_BYTES + len(job.name or b"") + len(job.logs) + _RUN_BYTES * len(job.runs)
    return size + (_HASH_BYTES + job.early.size if job.early else 0)


def _note_later_event(finishes: list[Finish], event: Event) -> None:
    latest = finishes[-1]
    if event.kind == "retries-exhausted":
        latest.attempts = event.attempts
    elif event.kind == "added":
        while finishes[1:]:
            finishes.pop(0).reused = True
        latest.reused = True
    elif event.kind in _MOVES:
        latest.retried = True
