"""The workload as finished records, for histories too large to run through BullMQ."""

import itertools
import random
from collections import Counter
from collections.abc import Iterator

import orjson

from benchmarks import workload
from collector.model.record import COMPLETED, FAILED, Record

WORKER = "synthetic"  # How the names of their workers start.

_RECOVERED_SHARE = 0.02
_FLOW_EVERY = 200
_FLOW_CHILDREN = 4
_SCHEDULED_EVERY = 500
_BACKOFF_MS = 1000
_OPTS = '{"attempts":2,"backoff":{"type":"fixed","delay":1000},"removeOnComplete":{"count":1000}}'
_FRAMES = (
    "\n    at handle (/app/dist/jobs/handlers.js:84:11)"
    "\n    at process.processTicksAndRejections (node:internal/process/task_queues:95:5)"
    "\n    at async /app/node_modules/bullmq/dist/cjs/classes/worker.js:512:32"
    "\n    at async Worker.run (/app/node_modules/bullmq/dist/cjs/classes/worker.js:241:24)"
)


def records(count: int, from_ms: int, to_ms: int) -> Iterator[Record]:
    """Finishes spread evenly over a span, with small flows and one of 1% of the rows."""
    rng = random.Random(1)
    finishes = _finishes(count, from_ms, to_ms, rng)
    for block in itertools.count():
        is_large = block == count * 9 // 10 // _FLOW_EVERY
        children = min(count // 100, 10_000) if is_large else _FLOW_CHILDREN
        if not (chunk := list(itertools.islice(finishes, _FLOW_EVERY + children * is_large))):
            return
        _link(chunk[-children - 1 :], rng)
        yield from chunk


def _link(flow: list[Record], rng: random.Random) -> None:
    *children, parent = flow
    parent.id = parent.trace_id = workload.uuid(rng)
    parent.created_at = flow[0].created_at
    for child in children:
        child.id = workload.uuid(rng)
        child.trace_id = child.parent_id = child.root_id = parent.id
        child.parent_queue = child.root_queue = parent.queue
        child.execution_depth = 1


def _finishes(count: int, from_ms: int, to_ms: int, rng: random.Random) -> Iterator[Record]:
    ids: Counter[str] = Counter()
    runs = [int(rng.lognormvariate(4.5, 1.1)) for _ in range(4099)]
    waits = [int(rng.lognormvariate(3, 1.5)) for _ in range(4093)]
    for index, job in zip(range(count), workload.jobs(), strict=False):
        at = from_ms + (to_ms - from_ms) * index // count
        run, wait = runs[index % len(runs)] * (len(job.name) - 8), waits[index % len(waits)]
        ready = at - run - wait
        ids[job.queue] += 1
        job_id = str(ids[job.queue])
        record = Record(
            job.queue,
            job_id,
            COMPLETED,
            at,
            name=job.name,
            created_at=ready,
            duration_ms=run,
            wait_ms=wait,
            payload="full",
            data=job.data,
            opts=_OPTS,
            result=f'{{"ok":true,"reference":"ref_{index}"}}',
            runs=f'[[{ready},{at - run},{at},"completed"]]',
            trace_id=job_id,
            worker=f"{WORKER}-{index % 6}",
            stream_id=f"{at}-0",
            finished_on=at,
        )
        if job.error:
            record.state, record.result = FAILED, ""
            _add_first_attempt(record, job.error, run, wait)
        elif rng.random() < _RECOVERED_SHARE:
            _add_first_attempt(record, workload.error(rng, index), run, wait)
        elif index % _SCHEDULED_EVERY == 1:
            record.scheduler_id = f"regular-{job.name}"
            record.id = record.trace_id = f"repeat:{record.scheduler_id}:{ready}"
        yield record


def _add_first_attempt(record: Record, error: str, run: int, wait: int) -> None:
    at = record.finished_at
    threw_at = at - run - wait - _BACKOFF_MS
    record.created_at = threw_at - run - wait
    record.attempts, record.last_error = 2, error
    stacks = [f"Error: {error}{_FRAMES}"] * (2 if record.state == FAILED else 1)
    record.stacktrace = orjson.dumps(stacks).decode()
    runs = [
        [record.created_at, threw_at - run, threw_at, "retried"],
        [at - run - wait, at - run, at, record.state.lower()],
    ]
    record.runs = orjson.dumps(runs).decode()
