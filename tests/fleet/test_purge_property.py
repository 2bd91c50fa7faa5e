"""In both stores, a purge chooses the jobs that a plain reading of their values gives."""

import json
import random
import re
from contextlib import closing

from collector.fleet.purge import scan as fleet_scan
from collector.query.erasure import Erasure
from collector.query.filters import Filters
from collector.store.database import open_for_reading
from collector.store.purge import scan as file_scan
from tests.support.history import attempt, finish, seed, unfinished

AT = 1_798_000_000_000
# Most of these also stand in every row as a key, a time, an outcome or a stack frame.
WORDS = "ann annex lee attempts 1798 17 retried true head de id run zoë 张 timestamp".split()  # noqa: SIM905


def make_job(chance, number):
    """A job, its failed attempt, and the values that its application wrote."""
    values = []

    def value(share=0.25):
        values.append(" ".join(chance.sample(WORDS, 2)) if chance.random() < share else "x")
        return values[-1]

    at, error, worker = AT + number, value(), value(0.05)
    values.append(amount := chance.choice((5, 17, 17980)))
    data = {"id": [value(), {"head": value()}], "de": json.dumps({"run": value()}), "n": amount}
    fields = {
        "data": data | {"attempts": True},
        "name": value(0.05),
        "opts": json.dumps({"attempts": 17, "timestamp": at, "de": {"id": value(0.1)}}),
        "runs": json.dumps([[at, at, at, "retried", worker, error]]),
        "stacktrace": json.dumps([f"{error}\n    at run (ann.js:1798:17)"]),
        "logs": json.dumps([value(0.1)]),
        "created_at": at - 30,
    }
    if number % 4:
        job = finish(f"j{number}", at, result=json.dumps({"true": value(0.1)}), **fields)
    else:
        job = unfinished(f"j{number}", "retrying", at, **fields)
    return job, attempt(job, 1, at, error, worker=worker), [str(each) for each in values]


def make_term(chance):
    """A term as it is typed, and the same as a test on a job's values."""
    words = " ".join(chance.sample(WORDS, chance.choice((1, 1, 1, 2))))
    is_quoted = " " in words or chance.random() < 0.5
    pattern = re.compile(rf"(?<!\S){words}" + r"(?!\S)" * is_quoted)
    return f'"{words}"' if is_quoted else words, lambda values: any(map(pattern.search, values))


def make_purge(chance):
    (a, has_a), (b, has_b) = make_term(chance), make_term(chance)
    return chance.choice(
        [
            (Filters(q=a), has_a),
            (Filters(q=f"{a} {b}"), lambda values: has_a(values) and has_b(values)),
            (Filters(query=f"{a} OR {b}"), lambda values: has_a(values) or has_b(values)),
            (Filters(query=f"{a} -{b}"), lambda values: has_a(values) and not has_b(values)),
            (Filters(query=f"{a} OR data.n:5"), lambda values: has_a(values) or "5" in values),
        ]
    )


def test_a_purge_chooses_nothing_more_and_nothing_less(fleet, tmp_path):
    chance, path = random.Random(20), tmp_path / "history.db"
    jobs, attempts, values = zip(*(make_job(chance, number) for number in range(80)), strict=True)
    finishes = [job for job in jobs if hasattr(job, "finished_at")]
    seed(path, finishes, unfinished=jobs[::4], attempts=attempts)
    fleet.ship(path)
    sizes = set()
    with closing(open_for_reading(path)) as db:

        def ids(table, seqs):
            return {id for seq, id in db.execute(f"select seq, id from {table}") if seq in seqs}

        for turn in range(150):
            filters, holds = make_purge(chance)
            expected = {job.id for job, own in zip(jobs, values, strict=True) if holds(own)}
            sizes.add(len(expected))

            found = file_scan.find(db, Erasure(filters))

            chosen = ids("jobs", found.seqs) | ids("unfinished", found.unfinished)
            assert chosen == expected, filters
            assert ids("attempts", found.attempts) <= expected, filters
            if turn % 10 == 0:
                found = fleet_scan.find(fleet.store, fleet_scan.Purge(filters, substring=False))
                assert {row.id for row in found.jobs + found.unfinished} == expected, filters
                assert {row.id for row in found.attempts} == expected, filters
    assert 0 in sizes and len(sizes) > 20
