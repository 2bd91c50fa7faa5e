"""Reading a queue's job schedulers and legacy repeatable jobs, each with its next job.

BullMQ keeps both kinds in the sorted set `repeat`, with the next due time as the score. That time
is also the end of the next job's id, so no cron pattern has to be understood.
"""

import hashlib
import re
from collections.abc import Iterable, Iterator
from typing import Any

from collector.model.queues import Queue
from collector.model.snapshot import JobSnapshot, whole_number
from collector.redaction.privacy import label
from collector.sources.answers import MAX_SCHEDULERS, Scheduler
from collector.sources.redis import keys
from collector.sources.redis.io.client import Redis
from collector.sources.redis.io.wire import Command
from collector.sources.redis.keys import JOB_FIELDS
from collector.sources.source import Pause

_REPEAT = "repeat"
_FIELDS = ("name", "pattern", "every", "tz", "endDate", "limit", "ic")
_JOB_FIELDS = ("name", "opts", "created_at", "processed_on", "scheduler")
_PAGE = 250
_PAUSE_SECONDS = 0.01
_MOST_DUE_TOGETHER = 50
# BullMQ 4 has no hash for a repeatable job. Its member is name:id:endDate:tz:pattern.
_OLD_MEMBER = re.compile(rb"(.*):([^:]*):([0-9]*):([^:]*):([^:]+)", re.DOTALL)


def read_schedulers(
    redis: Redis, queue: Queue, known: Iterable[str], pause: Pause
) -> list[Scheduler]:
    key = keys.of(queue, _REPEAT)
    scores: dict[bytes, Any] = {}
    for first in range(0, MAX_SCHEDULERS, _PAGE):
        (flat,) = redis.ask(
            "schedulers", queue, ("ZRANGE", key, first, first + _PAGE - 1, "WITHSCORES")
        )
        scores |= zip((flat or [])[::2], (flat or [])[1::2], strict=True)
        if len(flat or []) < 2 * _PAGE or pause(_PAUSE_SECONDS):
            break
    # A scheduler that runs while the pages are read moves in the set, and may be on none of them.
    listed = set(map(label, scores))
    for page in _pages([id.encode() for id in known if id not in listed], pause):
        replies = redis.ask("schedulers", queue, *[("ZSCORE", key, member) for member in page])
        scores |= {member: score for member, score in zip(page, replies, strict=True) if score}
    found = [Scheduler(member, whole_number(score) or 0) for member, score in scores.items()]
    for some in _pages(found, pause):
        commands = [("HMGET", b"%s:%s" % (key, each.member), *_FIELDS) for each in some]
        for scheduler, reply in zip(some, redis.ask("schedulers", queue, *commands), strict=True):
            _describe(scheduler, reply or [None] * len(_FIELDS))
        _read_jobs(redis, queue, some)
        for scheduler in some:
            if scheduler.is_old and not scheduler.job:
                _find_job(redis, queue, scheduler)
    return found


def _pages(items: list[Any], pause: Pause) -> Iterator[list[Any]]:
    for start in range(0, len(items), _PAGE):
        if start:
            pause(_PAUSE_SECONDS)
        yield items[start : start + _PAGE]


def _describe(scheduler: Scheduler, fields: list[bytes | None]) -> None:
    name, pattern, every, tz, end, limit, count = fields
    id_part = scheduler.member
    if count is None and (old := _OLD_MEMBER.fullmatch(scheduler.member)):
        scheduler.is_old = True
        id_part = _md5(old[1] + old[2] + _md5(scheduler.member))
        if name is None:
            name, end, tz = old[1], old[3], old[4]
            pattern, every = (None, old[5]) if old[5].isdigit() else (old[5], None)
    scheduler.job_id = b"repeat:%s:%d" % (id_part, scheduler.slot_ms)
    scheduler.name, scheduler.every_ms = label(name), whole_number(every)
    scheduler.pattern, scheduler.tz = label(pattern) or None, label(tz) or None
    scheduler.end_ms = whole_number(end)
    scheduler.has_reached_limit = 0 < (whole_number(limit) or 0) <= (whole_number(count) or 0)


def _md5(text: bytes) -> bytes:
    return hashlib.md5(text, usedforsecurity=False).hexdigest().encode()


def _read_jobs(redis: Redis, queue: Queue, schedulers: list[Scheduler]) -> None:
    fields = [JOB_FIELDS[name] for name in _JOB_FIELDS]
    commands: list[Command] = []
    for scheduler in schedulers:
        commands.append(("ZSCORE", keys.of_state(queue, "delayed"), scheduler.job_id))
        commands.append(("HMGET", keys.job(queue, scheduler.job_id), *fields))
    replies = redis.ask("schedulers", queue, *commands)
    for scheduler, score, job in zip(schedulers, replies[::2], replies[1::2], strict=True):
        if job and any(job):
            scheduler.job = JobSnapshot(**dict(zip(_JOB_FIELDS, job, strict=True)))
            scheduler.delayed_until = int(float(score)) // keys.DUE_TIME_STEP if score else None


def _find_job(redis: Redis, queue: Queue, scheduler: Scheduler) -> None:
    """Look among the jobs that are due in its slot, since each of them names its scheduler."""
    scores = [(scheduler.slot_ms + ms) * keys.DUE_TIME_STEP for ms in (0, 1000)]
    delayed = keys.of_state(queue, "delayed")
    command = ("ZRANGE", delayed, *scores, "BYSCORE", "LIMIT", 0, _MOST_DUE_TOGETHER)
    ids = redis.ask("schedulers", queue, command)[0] or []
    commands = [("HMGET", keys.job(queue, id), JOB_FIELDS["scheduler"]) for id in ids]
    for id, reply in zip(ids, redis.ask("schedulers", queue, *commands), strict=True):
        if reply == [scheduler.member]:
            scheduler.job_id = id
            _read_jobs(redis, queue, [scheduler])
