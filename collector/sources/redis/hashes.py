"""Reading jobs' hashes in pipelines that are bounded in bytes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from collector.core.limits import MAX_READ_BYTES
from collector.model.snapshot import JobSnapshot
from collector.sources.redis.io.client import Redis
from collector.sources.redis.io.wire import Command, ReplyError
from collector.sources.redis.keys import JOB_FIELDS

_PIPELINE_BYTES = 2 * 2**20
_PIPELINE_JOBS = 1000
_OTHER_FIELDS_BYTES = 500


@dataclass(slots=True)
class Lookup:
    key: bytes
    # The fields that may be large, whose sizes are asked for first.
    measure: tuple[str, ...] = ("data", "stacktrace", "result", "progress")
    known_bytes: int = 0
    asks_if_running: bool = False


# A hash, None if the job is gone, or Redis's reason for refusing.
Found = JobSnapshot | ReplyError | None

_ALL_FIELDS = JobSnapshot._fields[:-1]
# Without the result and the progress, for callers that have those from events or need neither.
WITHOUT_RESULT = _ALL_FIELDS[:-2]


def read_hashes(
    redis: Redis, lookups: Sequence[Lookup], fields: tuple[str, ...] = _ALL_FIELDS
) -> Iterator[list[Found]]:
    """The hashes in order, one pipeline's worth at a time.

    `fields` must be JobSnapshot's first fields, in their order.
    """
    for start in range(0, len(lookups), _PIPELINE_JOBS):
        group = lookups[start : start + _PIPELINE_JOBS]
        probes = [
            ("HSTRLEN", each.key, JOB_FIELDS[name]) for each in group for name in each.measure
        ]
        sizes = iter(redis.pipeline("hstrlen", probes))
        names = tuple(JOB_FIELDS[name] for name in fields)
        plans: list[_Plan] = []
        total = 0
        for lookup in group:
            plan = _plan(lookup, sizes, names)
            if plans and total + plan.size > _PIPELINE_BYTES:
                yield _fetch(redis, plans)
                plans, total = [], 0
            plans.append(plan)
            total += plan.size
        yield _fetch(redis, plans)


@dataclass(slots=True)
class _Plan:
    commands: list[Command]
    size: int
    too_large: dict[str, Any] | None


def _plan(lookup: Lookup, sizes: Iterator[Any], names: tuple[bytes, ...]) -> _Plan:
    total = lookup.known_bytes + _OTHER_FIELDS_BYTES
    too_large = None
    gone = False
    for field in lookup.measure:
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
    commands: list[Command] = [] if gone else [("HMGET", lookup.key, *names)]
    if commands and lookup.asks_if_running:  # A worker holds this lock for the whole of a run.
        commands.append(("TYPE", lookup.key + b":lock"))
    return _Plan(commands, total, too_large)


def _fetch(redis: Redis, plans: list[_Plan]) -> list[Found]:
    replies = iter(redis.pipeline("hmget", [each for plan in plans for each in plan.commands]))
    found: list[Found] = []
    for plan in plans:
        reply = next(replies) if plan.commands else None
        is_running = len(plan.commands) > 1 and next(replies) == b"string"
        if type(reply) is list:
            reply = JobSnapshot(*reply) if any(reply) else None
            if reply and is_running:
                reply = reply._replace(is_running=True)
            if reply and plan.too_large:
                reply = reply._replace(**plan.too_large)
        found.append(reply)
    return found
