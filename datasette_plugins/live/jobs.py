"""Jobs as Redis holds them, redacted and cut as they would be for the history."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, chain
from typing import Any, NamedTuple

import orjson

from collector.model.record import COMPLETED, Record
from collector.model.snapshot import JobSnapshot, whole_number
from collector.redaction.privacy import Privacy, label
from collector.sources.redis import keys
from collector.sources.redis.hashes import Lookup, read_hashes
from collector.sources.redis.io.client import Redis, is_denied
from collector.sources.redis.io.wire import Command, RedisDown
from collector.sources.redis.keys import Queue
from collector.tracking.logs import logs_as_text, progress_as_text, read_logs, secrets_of
from collector.tracking.records import add_outcome, describe
from datasette_plugins.console.display import dashed
from datasette_plugins.console.snippets import readable

_MOST_ACTIVE = 5000
_PREVIEW_LENGTH = 300
_PAGE_BYTES = 8 * 2**20  # The jobs after so many bytes are listed by id alone.


class Span(NamedTuple):
    """Some of a state's jobs, by their positions in it."""

    state: str
    first: int
    last: int


class Place(NamedTuple):
    """Where a job is. It has a score if its state is a sorted set."""

    queue: Queue
    id: bytes
    state: str
    score: bytes | None

    @property
    def key(self) -> bytes:
        return self.queue.base + self.id


@dataclass
class LiveJob:
    record: Record
    queue: str  # Where the job is. The record may name another, whose privacy is stricter.
    state: str
    started_at: int | None
    due_at: int | None
    priority: int | None
    progress: str = ""
    parent: tuple[str, str] | None = None
    logs: list[str] = field(default_factory=list)

    @property
    def percent_done(self) -> float | None:
        """By BullMQ's convention, a progress that is a bare number is a percentage."""
        is_number = re.fullmatch(r"[0-9]{1,3}(\.[0-9]+)?", self.progress)
        return float(self.progress) if is_number and float(self.progress) <= 100 else None

    @property
    def stacks(self) -> list[str]:
        return list(orjson.loads(self.record.stacktrace))

    def as_json(self) -> dict[str, Any]:
        """With BullMQ's own names for its fields."""
        record = self.record
        texts = {"data": record.data, "opts": record.opts, "returnvalue": record.result}
        texts |= {"progress": self.progress, "stacktrace": record.stacktrace}
        return {
            "id": record.id,
            "queue": record.queue,
            "name": record.name,
            "state": dashed(self.state),
            "timestamp": record.created_at,
            "processedOn": self.started_at,
            "finishedOn": record.finished_on,
            "attemptsMade": record.attempts,
            "failedReason": record.last_error,
            "payload": record.payload,
            "logs": self.logs,
        } | {name: orjson.Fragment(text or "null") for name, text in texts.items()}


def list_jobs(
    redis: Redis, privacy: Privacy, queue: Queue, spans: tuple[Span, ...]
) -> list[LiveJob]:
    """A page of jobs. Within a state, the next to run comes first, or else the latest to finish."""
    places = [
        Place(queue, id, state, score)
        for state, first, last in spans
        for id, score in _members(redis, queue, state, first, last)
    ]
    return previews(redis, privacy, places)


def previews(redis: Redis, privacy: Privacy, places: Sequence[Place]) -> list[LiveJob]:
    """Those of the jobs that Redis still holds, with only what a list shows."""
    hashes = chain.from_iterable(read_hashes(redis, [Lookup(place.key) for place in places]))
    jobs = []
    budget = _PAGE_BYTES
    for place in places:
        found = _allowed(next(hashes)) if budget > 0 else JobSnapshot()
        if isinstance(found, JobSnapshot):
            budget -= sum(len(value) for value in found if isinstance(value, bytes))
            job = _clean(privacy, place, found)
            preview = readable(job.record.data[:_PREVIEW_LENGTH])
            job.record = replace(job.record, data=preview, opts="", result="", stacktrace="[]")
            jobs.append(replace(job, progress=""))
    return jobs


def find_job(redis: Redis, privacy: Privacy, queue: Queue, id: bytes) -> LiveJob | None:
    [[found]] = read_hashes(redis, [Lookup(queue.base + id)])
    if not isinstance(found := _allowed(found), JobSnapshot):
        return None
    [place] = locate(redis, queue, [id])
    job = _clean(privacy, place, found)
    if not privacy.skips(job.record.queue):  # Logs often quote the payload.
        [lines] = read_logs(redis, [place.key])
        job.logs = orjson.loads(logs_as_text(lines, found, privacy) or "[]")
    return job


def locate(redis: Redis, queue: Queue, ids: Sequence[bytes]) -> list[Place]:
    """Searching the waiting list would cost its length, so a job in no other place is waiting."""
    sets = keys.SORTED_SETS
    commands: list[Command] = [
        ("LRANGE", queue.key(keys.LISTS["active"]), 0, _MOST_ACTIVE),
        *(("ZSCORE", queue.key(suffix), id) for id in ids for suffix in sets.values()),
    ]
    replies = map(_allowed, redis.pipeline("live", commands))
    active = next(replies)
    places = []
    for id in ids:
        scores = [(state, score) for state in sets if type(score := next(replies)) is bytes]
        unscored = ("active" if isinstance(active, list) and id in active else "waiting", None)
        places.append(Place(queue, id, *(scores[0] if scores else unscored)))
    return places


def _members(
    redis: Redis, queue: Queue, state: str, first: int, last: int
) -> list[tuple[bytes, bytes | None]]:
    if state in keys.LISTS:  # Workers take from the right.
        ids = redis.call("live", "LRANGE", queue.key(keys.LISTS[state]), -last - 1, -first - 1)
        ids = ids if isinstance(_allowed(ids), list) else []
        return [(id, None) for id in reversed(ids) if not id.startswith(keys.V4_MARKER)]
    suffix = keys.SORTED_SETS[state]
    order = ("REV",) if suffix in keys.FINISHED_SETS.values() else ()
    flat = redis.call("live", "ZRANGE", queue.key(suffix), first, last, *order, "WITHSCORES")
    flat = flat if isinstance(_allowed(flat), list) else []
    return list(zip(flat[::2], flat[1::2], strict=True))


def _allowed(reply: Any) -> Any:
    if is_denied(reply):
        raise RedisDown(f"Redis refuses a read: {reply}. `hoofprint check` lists what to allow.")
    return reply


def _clean(privacy: Privacy, place: Place, found: JobSnapshot) -> LiveJob:
    queue, id, state, score = place
    is_completed = state == keys.FINISHED_SETS[COMPLETED]
    record = Record(_strictest(privacy, queue, label(id)), label(id), state.capitalize(), 0)
    outcome = found.result if is_completed else found.failed_reason
    describe(record, found, None, privacy, outcome=outcome)
    add_outcome(record, found)
    number = int(float(score)) if score and b"inf" not in score else 0
    return LiveJob(
        record,
        queue.label,
        state,
        started_at=whole_number(found.processed_on),
        due_at=number // keys.DUE_TIME_STEP if state == "delayed" else None,
        priority=number // keys.PRIORITY_STEP if state == "prioritized" else None,
        progress=""
        if privacy.skips(record.queue)
        else progress_as_text(found.progress, secrets_of(found, privacy), privacy),
        parent=found.parent_link(),
    )


def _strictest(privacy: Privacy, queue: Queue, id: str) -> str:
    """Job `b:1` of queue `a` has the key of job `1` of `a:b`, whose payloads may be skipped."""
    owners = accumulate(id.split(":")[:-1], "{}:{}".format, initial=queue.label)
    return next(filter(privacy.skips, owners), queue.label)
