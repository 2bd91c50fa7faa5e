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

from benchmarks import rig
from benchmarks.load import Load
from benchmarks.report import Row, at_most, number
from tests.support import RedisServer

_HANDLER_MS = 50  # Long enough for early reads to find, and so to pay for, every payload.
_CASES = (("retained", 1000), ("auto-removed", 1000), ("auto-removed", 100))


def run(bench: rig.Bench) -> Iterator[Row]:
    for kind, rate in _CASES:
        yield _measure(bench.folder / f"{kind}-{rate}", kind, rate, rate * bench.size(15, 2))


def _measure(folder: Path, kind: str, rate: int, count: int) -> Row:
    shape = {"handler_ms": _HANDLER_MS, "auto_remove": kind != "retained"}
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
    detail = (
        f"{number(ours / count * 1e6)} µs a job on {number(bullmq * 1e6)};"
        f" {number(outcome.rate)} jobs/s reached, {kept / count:.1%} of payloads read"
    )
    measure = f"Redis CPU spent on us, {kind} jobs at {rate:,}/s"
    return at_most(measure, 100 * ours / count / bullmq, 15, "%", detail)
