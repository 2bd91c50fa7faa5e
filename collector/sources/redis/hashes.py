"""Reading jobs' hashes, logs and locks, in bounded pipelines."""

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from collector.core.limits import MAX_READ_BYTES
from collector.model.queues import JobKey, Queue
from collector.model.snapshot import JobSnapshot
from collector.sources.redis import keys
from collector.sources.redis.io.client import Redis, refusal
from collector.sources.redis.io.wire import Command, ReplyError
from collector.sources.redis.keys import JOB_FIELDS
from collector.tracking.job_reader import Found, Lookup

_PIPELINE_BYTES = 2 * 2**20
_PIPELINE_JOBS = 1000
_OTHER_FIELDS_BYTES = 500
_LOCK = b":lock"  # After a job's key. A worker holds it for the whole of a run.
_LOGS_PER_PIPELINE = 25  # Redis cannot tell a list's bytes, so only the number of jobs bounds it.


def read_hashes(
    redis: Redis, lookups: Sequence[Lookup], fields: Sequence[str]
) -> Iterator[list[Found]]:
    """The sizes of what may be large are asked for first, and decide where a pipeline ends."""
    for start in range(0, len(lookups), _PIPELINE_JOBS):
        group = [(x, keys.job(x.queue, x.id)) for x in lookups[start : start + _PIPELINE_JOBS]]
        probes = [("HSTRLEN", key, JOB_FIELDS[name]) for x, key in group for name in x.unsized]
        sizes = iter(redis.pipeline("hstrlen", probes))
        names = tuple(JOB_FIELDS[name] for name in fields)
        plans: list[_Plan] = []
        total = 0
        for lookup, key in group:
            plan = _plan(lookup, key, sizes, names)
            if plans and total + plan.size > _PIPELINE_BYTES:
                yield _fetch(redis, plans)
                plans, total = [], 0
            plans.append(plan)
            total += plan.size
        yield _fetch(redis, plans)


class _Plan(Struct, gc=False):
    queue: Queue
    commands: list[Command]
    size: int
    too_large: dict[str, Any] | None


def _plan(lookup: Lookup, key: bytes, sizes: Iterator[Any], names: tuple[bytes, ...]) -> _Plan:
    total = lookup.known_bytes + _OTHER_FIELDS_BYTES
    too_large = None
    gone = False
    for field in lookup.unsized:
        size = next(sizes)
        if type(size) is not int:
            continue  # HMGET will meet the same error.
        if size > MAX_READ_BYTES:
            too_large = (too_large or {}) | {field: size}
            # The error's message is part of its stack, and about as large.
            left_out = (field, "failed_reason") if field == "stacktrace" else (field,)
            names = tuple(b"" if n in map(JOB_FIELDS.get, left_out) else n for n in names)
        else:
            total += size
            gone |= size == 0 and field == "data"
    commands: list[Command] = [] if gone else [("HMGET", key, *names)]
    if commands and lookup.asks_if_running:
        commands.append(("TYPE", key + _LOCK))
    return _Plan(lookup.queue, commands, total, too_large)


def _fetch(redis: Redis, plans: list[_Plan]) -> list[Found]:
    replies = iter(redis.pipeline("hmget", [each for plan in plans for each in plan.commands]))
    found: list[Found] = []
    for plan in plans:
        reply = next(replies) if plan.commands else None
        is_running = len(plan.commands) > 1 and next(replies) == b"string"
        if type(reply) is list:
            reply = JobSnapshot(*reply) if any(reply) else None
            if reply and is_running:
                reply = replace(reply, is_running=True)
            if reply and plan.too_large:
                reply = replace(reply, **plan.too_large)
        elif reply is not None:
            reply = refusal(plan.queue, reply)
        found.append(reply)
    return found


def read_fields(
    redis: Redis, jobs: Sequence[JobKey], fields: Sequence[str], operation: str = "hmget"
) -> list[Found]:
    names = [JOB_FIELDS[name] for name in fields]
    replies = redis.pipeline(operation, [("HMGET", keys.job(*job), *names) for job in jobs])
    return [
        refusal(queue, reply)
        if isinstance(reply, ReplyError)
        else (JobSnapshot(**dict(zip(fields, reply, strict=True))) if any(reply) else None)
        for (queue, _), reply in zip(jobs, replies, strict=True)
    ]


def read_logs(redis: Redis, jobs: Sequence[JobKey], most: int) -> Iterator[list[bytes]]:
    for start in range(0, len(jobs), _LOGS_PER_PIPELINE):
        group = jobs[start : start + _LOGS_PER_PIPELINE]
        commands = [("LRANGE", keys.job(*job) + b":logs", -most, -1) for job in group]
        for reply in redis.pipeline("logs", commands):
            yield reply if isinstance(reply, list) else []


def are_abandoned(redis: Redis, jobs: Sequence[JobKey]) -> list[bool]:
    kinds = redis.pipeline("locks", [("TYPE", keys.job(*job) + _LOCK) for job in jobs])
    return [kind == b"none" for kind in kinds]
