"""Seeding a history file through the store itself, without Redis."""

import functools
import json
import random
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from collector.core.clock import HOUR, now_ms
from collector.core.settings import load
from collector.model.record import Attempt, Batch, Cursor, Record, Scan, Unfinished
from collector.store.database import open_for_writing
from collector.store.retention import Retention
from collector.store.write import store

QUEUES = ("emails", "orders", "a,b")
NAMES = ("send", "charge", "sync", "{odd} name")
ERRORS = ("connect ECONNREFUSED 10.0.0.{}:443", "Order {} has no lines", "HTTP 500 for user {}")


def finish(id, finished_at=None, **fields):
    """A Record with plausible defaults. `data` may be any JSON value."""
    finished_at = now_ms() if finished_at is None else finished_at
    if not isinstance(fields.setdefault("data", "{}"), str):
        fields["data"] = json.dumps(fields["data"])
    defaults = {
        "queue": "emails",
        "name": "send",
        "state": "Completed",
        "created_at": finished_at - 30,
        "duration_ms": 20,
        "wait_ms": 10,
        "payload": "full",
        "opts": "{}",
        "trace_id": str(id),
        "finished_on": finished_at,
        "stream_id": f"{finished_at}-0",
    }
    return Record(id=str(id), finished_at=finished_at, **defaults | fields)


def unfinished(id, status="waiting", since=None, **fields):
    """An Unfinished with plausible defaults. `data` may be any JSON value."""
    since = now_ms() if since is None else since
    defaults = {"queue": "emails", "name": "send", "created_at": since, "trace_id": str(id)}
    defaults |= {"payload": "full", "opts": "{}", "status_since": since, "seen_at": since}
    fields["data"] = json.dumps(fields.get("data", {}))
    return Unfinished(id=str(id), status=status, **defaults | fields)


def attempt(job, number, ended_at, error="Timed out", **fields):
    """An Attempt of a Record or an Unfinished."""
    defaults = {"outcome": "retried", "started_at": ended_at - 5, "worker": "", "stack": ""}
    defaults |= {"event_id": f"{ended_at}-{job.id}", "ended_at": ended_at, "error": error}
    return Attempt(
        job.queue, job.id, job.name, job.created_at, job.trace_id, number, **defaults | fields
    )


def random_finishes(count, start, length=6 * HOUR, seed=1):
    """Finishes of several queues, names and outcomes, spread over a span."""
    chance = random.Random(seed)
    records = []
    for number in range(count):
        outcome = chance.choices(("clean", "recovered", "failed"), (6, 1, 2))[0]
        records.append(
            finish(
                f"r{number}",
                start + chance.randrange(length),
                queue=chance.choice(QUEUES),
                name=chance.choice(NAMES),
                state="Failed" if outcome == "failed" else "Completed",
                attempts=1 if outcome == "clean" else 2,
                last_error="" if outcome == "clean" else chance.choice(ERRORS).format(number % 200),
                duration_ms=chance.choice((None, *[int(chance.lognormvariate(5, 2))] * 9)),
                wait_ms=chance.choice((None, *[int(chance.lognormvariate(2, 2))] * 9)),
                data={"customer": f"cus_{number % 50}", "email": f"user{number}@example.com"},
            )
        )
    return records


def open_history(path):
    make_history(path)
    return open_for_writing(path)


def make_history(path):
    """Copy an empty history there, unless there is a file. That is quicker than migrating."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(0o600)
        path.write_bytes(_empty_history())


@functools.cache
def _empty_history():
    with TemporaryDirectory() as folder:
        path = Path(folder, "history.db")
        open_for_writing(path).close()
        return path.read_bytes()


def seed(path, records=(), gaps=(), recorded_since=None, *, unfinished=(), attempts=()):
    """Add rows. With `recorded_since`, the finishes' queues count as followed since then."""
    queues = {record.queue for record in records} if recorded_since else ()
    cursors = {
        queue: Cursor(f"bull:{queue}:events", "bull", queue, queue, recorded_since, "0-0")
        for queue in queues
    }
    batch = Batch(list(records), list(gaps), cursors, changes=list(unfinished))
    batch.attempts, batch.scans = list(attempts), dict.fromkeys(queues, Scan(now_ms()))
    with closing(open_history(path)) as db:
        return store.commit(db, batch)


def sweep(path, now, **settings):
    """One pass of retention: `sweep(path, now, STORE_COMPLETED_TTL_HOURS=2)`."""
    loaded = load({name: str(value) for name, value in settings.items()})
    with closing(open_for_writing(path)) as db:
        return sum(Retention(db, loaded).sweep(now))
