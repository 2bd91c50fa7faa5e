"""Seeded trials of "What stands out", each on a history of its own that the store has written.

`python -m tests.history.trials` prints the figures of docs/methods.md.
"""

import json
import random
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from collector.core.clock import HOUR, SECOND, now_ms
from collector.model.record import Batch
from collector.query.filters import Filters
from collector.store.read import sqlite_history
from collector.store.read.connection import Connection
from collector.store.write import store
from tests.support.history import finish, open_history

# The field and the relation that must rank first, and the value if there is one.
CAUSES = {
    "tenant": ("data.tenant", "equals", "acme"),
    "version": ("data.app.version", "equals", "3.0.0"),
    "worker": ("worker", "equals", "pod-bad"),
    "missing field": ("data.customer.address", "missing", None),
    "large payload": ("size", "at_least"),
}
# Failures that no field causes. They come evenly, mostly from one name, or mostly in an outage.
ACCIDENTS = ("even", "one name", "outage")
NAMES = {"charge": 6, "refund": 3, "audit": 1}


def reader_of(db):
    return sqlite_history(Connection(db))


def _payload(chance, number, name, tenant):
    return {
        "requestId": chance.randbytes(8).hex(),
        "batch": number // 150,
        "tenant": tenant,
        "app": {"version": chance.choice(["2.7.1", "2.8.0", "2.8.0"]), "beta": number % 7 == 0},
        "customer": {"id": chance.randrange(400), "address": {"country": chance.choice("ABCDEF")}},
        "items": [{"sku": chance.randrange(60)} for _ in range(chance.randint(1, 3))],
        "note": "x" * chance.randrange(150),
        name: {"mode": chance.choice(["fast", "safe"])},
    } | ({"coupon": chance.randrange(5)} if chance.random() < 0.2 else {})


def _plant(cause, chance, data, fields):
    match cause:
        case "tenant":
            data["tenant"] = "acme"
        case "version":
            data["app"]["version"] = "3.0.0"
        case "worker":
            fields["worker"] = "pod-bad"
        case "missing field":
            del data["customer"]["address"]
        case "large payload":
            data["note"] = "x" * chance.randrange(3000, 9000)


def _finishes(kind, chance, count):
    start = now_ms() - 2 * HOUR
    share, risk = chance.uniform(0.05, 0.3), chance.uniform(0.2, 0.9)
    background = chance.uniform(0.005, 0.03)
    outage = chance.randrange(count * 9 // 10)
    stays = chance.choice([0, 0.9])  # In half the trials, a tenant's jobs come in bursts.
    tenant = "t0"
    for number in range(count):
        (name,) = chance.choices(list(NAMES), list(NAMES.values()))
        if chance.random() >= stays:
            tenant = f"t{int(chance.expovariate(0.2))}"
        data = _payload(chance, number, name, tenant)
        fields = {"name": name, "worker": f"pod-{chance.randrange(4)}"}
        if is_hit := kind in CAUSES and chance.random() < share:
            _plant(kind, chance, data, fields)
        is_hit |= kind == "one name" and name == "refund"
        is_hit |= kind == "outage" and outage <= number < outage + count // 10
        at = start + number * SECOND
        if chance.random() < (risk if is_hit else background):
            # It fails again after a backoff, and its handler notes that in the payload.
            runs = [[at - 9, at - 5, at, "retried", fields["worker"], "Boom"]]
            at += 60 * SECOND
            runs.append([at - 9, at - 5, at, "failed"])
            fields |= {"state": "Failed", "last_error": "Boom", "attempts": 2}
            fields |= {"runs": json.dumps(runs), "worker": f"pod-{chance.randrange(4)}"}
            data |= {"lastError": "Boom", "retryCount": 1}
        if chance.random() < 0.05:
            data, fields["payload"] = "", "missed"
        yield finish(number, at, data=data, **fields)


def run(kind, seed, count):
    """The suspects of one trial."""
    records = list(_finishes(kind, random.Random(f"{kind} {seed}"), count))
    with TemporaryDirectory() as folder, closing(open_history(Path(folder, "history.db"))) as db:
        store.commit(db, Batch(records))
        return reader_of(db).suspects.find(Filters()).rows


def ranks_first(cause, rows):
    wanted = CAUSES[cause]
    return any((r["field"], r["relation"], r["value"])[: len(wanted)] == wanted for r in rows[:1])


@click.command()
@click.option("--trials", default=100, help="Of each cause. Each accident gets twice as many.")
@click.option("--jobs", default=1000, help="In each trial.")
@click.option("--first-seed", default=1000)
def main(trials, jobs, first_seed):
    click.echo("| Failures | Trials | Cause ranks first | Anything else is reported |")
    click.echo("|---|---|---|---|")
    for kind in (*CAUSES, *ACCIDENTS):
        is_planted = kind in CAUSES
        seeds = range(first_seed, first_seed + trials * (2 - is_planted))
        results = [run(kind, seed, jobs) for seed in seeds]
        firsts = [is_planted and ranks_first(kind, rows) for rows in results]
        wrong = sum(len(rows) > first for rows, first in zip(results, firsts, strict=True))
        click.echo(f"| {kind} | {len(results)} | {sum(firsts) if is_planted else ''} | {wrong} |")


if __name__ == "__main__":
    main()
