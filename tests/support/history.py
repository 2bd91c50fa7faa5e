"""Seeding a history file through the store itself, without Redis."""

import json
import random
from contextlib import closing

from collector.clock import HOUR, now_ms
from collector.history import store
from collector.history.database import open_for_writing
from collector.history.record import Batch, Cursor, Record
from collector.history.retention import Retention
from collector.settings import load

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


def seed(path, records=(), gaps=(), recorded_since=None):
    """Add records and gaps. With `recorded_since`, their queues count as followed since then."""
    queues = {record.queue for record in records} if recorded_since else ()
    cursors = {
        queue: Cursor(f"bull:{queue}:events", "bull", queue, queue, recorded_since, "0-0")
        for queue in queues
    }
    with closing(open_for_writing(path)) as db:
        return store.commit(db, Batch(list(records), list(gaps), cursors))


def sweep(path, now, **settings):
    """One pass of retention: `sweep(path, now, STORE_COMPLETED_TTL_HOURS=2)`."""
    loaded = load({name: str(value) for name, value in settings.items()})
    with closing(open_for_writing(path)) as db:
        return sum(Retention(db, loaded).sweep(now))
