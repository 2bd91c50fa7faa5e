"""Redis CPU spent on the collector under live load, as a share of what BullMQ spends.

BullMQ works on a primary with two like replicas, and the collector reads one of them. Our cost is
the difference between the replicas' CPU times, user and system, so it includes parsing, replies
and system calls. Timing one Redis with and without a collector does not work: on a busier machine
BullMQ's commands arrive in larger batches, which saves Redis more than the collector costs.

Feeding replicas costs the primary too, so BullMQ's part is the lesser of its time per job in that
run and in one without them.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks import rig
from benchmarks.load import Load
from benchmarks.report import Row, at_most, number
from tests.support import RedisServer

_SHARE_OF_BULLMQ = 15
_SHARE_OF_CORE = 3  # For a queue that removes its jobs at once, where that is more.


class _Case(NamedTuple):
    kind: str
    rate: int
    handler_ms: int = 50  # Long enough for early reads at the usual pace to find every payload.
    removes_at_once: bool = False


_CASES = (
    _Case("retained", 1000),
    _Case("retained", 500, 5),
    _Case("auto-removed", 1000),
    _Case("auto-removed", 100),
    _Case("auto-removed", 500, 10, removes_at_once=True),
    _Case("auto-removed", 500, 5, removes_at_once=True),
    _Case("auto-removed", 100, 10, removes_at_once=True),
)


def run(bench: rig.Bench) -> Iterator[Row]:
    for index, case in enumerate(_CASES):
        yield _measure(bench.folder / str(index), case, case.rate * bench.size(15, 2))


def _measure(folder: Path, case: _Case, count: int) -> Row:
    rate = case.rate
    shape = {"handler_ms": case.handler_ms, "auto_remove": case.kind != "retained"}
    with rig.redis_with_queues(folder) as primary:
        alone = Load(primary, count // 4, rate, **shape).run()
        primary.client.config_set("repl-diskless-sync-delay", 0)
        replica_of = ("--replicaof", "127.0.0.1", primary.port)
        with (
            RedisServer(folder / "read", *replica_of) as read,
            RedisServer(folder / "unread", *replica_of) as unread,
        ):
            primary.wait_until(lambda: primary.client.wait(2, 100) == 2)
            with rig.following(read, folder) as app:
                before = rig.cpu_seconds(read.client) - rig.cpu_seconds(unread.client)
                outcome = Load(primary, count, rate, **shape).run()
                ours = rig.cpu_seconds(read.client) - rig.cpu_seconds(unread.client) - before
                kept = rig.check_recorded(app, outcome.finishes)
    bullmq = min(alone.redis_seconds_per_job, outcome.redis_seconds_per_job)
    share, of_core = 100 * ours / count / bullmq, 100 * ours / outcome.seconds
    detail = (
        f"{number(ours / count * 1e6)} µs a job on {number(bullmq * 1e6)};"
        f" {number(of_core)}% of a core;"
        f" {number(outcome.rate)} jobs/s reached, {kept / count:.1%} of payloads read"
    )
    measure = f"Redis CPU spent on us, {case.kind} jobs of {case.handler_ms} ms at {rate:,}/s"
    row = at_most(measure, share, _SHARE_OF_BULLMQ, "%", detail)
    if case.removes_at_once:
        target = f"{row.target}, or {_SHARE_OF_CORE}% of a core"
        return row._replace(target=target, met=row.met or of_core <= _SHARE_OF_CORE)
    return row
