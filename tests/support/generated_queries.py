"""Generated jobs and queries, with a plain evaluation that knows no index or parser."""

import json
import random
import re
import unicodedata
from contextlib import closing

from msgspec.structs import replace

from collector.model.record import Batch
from collector.query.parser import parse
from collector.store.database import open_for_writing
from collector.store.write import store
from tests.support.history import attempt, finish, unfinished

NOW = 1_900_000_000_000
WORDS = ("invoice", "invite", "overdue", "Crème", "mail", "42", "420")
EMAILS = ("ann.lee@ex.com", "mary-ann.lee@ex.com", "ann_lee@ex.com", "ann.lee@ex.com.au")
SCALARS = (42, "42", 420, 7, -7, 1.5, 42.0, True, None, "", 'a "b"\nc', "a\\n", "{x}", *WORDS[:4])
LABELS = {
    "queue": ("mail", "mail out", "Mail"),
    "name": ("send", "sendAll", "é"),
    "worker": ("", "w1", "w12"),
    "scheduler": ("", "nightly", "night"),
}


def sentence(chance):
    return " ".join(chance.choices(WORDS + EMAILS, k=chance.randint(1, 2)))


def document(chance, depth=2):
    def value():
        kind = chance.random()
        if kind < 0.3 and depth:
            return document(chance, depth - 1)
        if kind < 0.5:
            return [value() for _ in range(chance.randint(0, 2))]
        return sentence(chance) if kind < 0.6 else chance.choice(SCALARS)

    return {key: value() for key in chance.sample(("a", "b", "c d"), chance.randint(1, 3))}


def make_job(chance, number):
    """A job as a plain dict."""
    state = chance.choice(("completed", "failed", "retrying", "waiting"))
    throws = chance.randint(state in ("failed", "retrying"), 2)
    errors = [sentence(chance) for _ in range(throws)]
    is_finished = state in ("completed", "failed")
    return {field: chance.choice(values) for field, values in LABELS.items()} | {
        "id": str(number),
        "is_finished": is_finished,
        "state": state,
        "data": document(chance),
        "result": document(chance, 1) if state == "completed" else None,
        "log": [sentence(chance)][: chance.randint(0, 1)],
        "error": errors,
        "stack": [sentence(chance)] if errors else [],
        "attempts": throws + (state == "completed"),
        "duration": chance.choice((None, 5, 999, 1000, 1001, 61_000)) if is_finished else None,
        "stalled": chance.random() < 0.2,
        "recovered": state == "completed" and throws > 0,
    }


def record(job):
    at = NOW + 100 * int(job["id"])
    fields = {name: job[name] for name in ("queue", "name", "worker", "attempts", "data")} | {
        "scheduler_id": job["scheduler"],
        "stalls": int(job["stalled"]),
        "last_error": (job["error"] or [""])[-1],
        "stacktrace": json.dumps(job["stack"]),
        "logs": json.dumps(job["log"]) if job["log"] else "",
        "runs": json.dumps([[1, 2, 3, "retried", "", error] for error in job["error"]]),
    }
    if not job["is_finished"]:
        return unfinished(job["id"], job["state"], at, **fields)
    result = json.dumps(job["result"]) if job["result"] else ""
    state = job["state"].capitalize()
    return finish(job["id"], at, state=state, result=result, duration_ms=job["duration"], **fields)


def seed_jobs(path):
    """Write the file. Returns for each table its rows as plain dicts by key."""
    chance = random.Random(15)
    jobs = {str(number): make_job(chance, number) for number in range(160)}
    batch, tries = Batch(), {}
    for job in jobs.values():
        stored = record(job)
        (batch.records if job["is_finished"] else batch.changes).append(stored)
        for number, error in enumerate(job["error"], 1):
            thrown = attempt(stored, number, stored.created_at + number, error, worker="w1")
            batch.attempts.append(replace(thrown, stack=job["stack"][0]))
            own = {"error": [error], "attempts": number, "duration": 5, "worker": "w1"}
            tries[job["id"], number] = job | own | {"stalled": False}
    with closing(open_for_writing(path)) as db:
        store.commit(db, batch)
        rows = {
            table: {seq: jobs[id] for seq, id in db.execute(f"select seq, id from {table}")}
            for table in ("jobs", "unfinished")
        }
        attempts = db.execute("select seq, id, attempt from attempts")
        return rows | {"attempts": {seq: tries[id, number] for seq, id, number in attempts}}


def flat(value):
    """A JSON value's keys and scalars as one text."""
    if isinstance(value, dict):
        return " ".join(f"{key} {flat(item)}" for key, item in value.items())
    if isinstance(value, list):
        return " ".join(map(flat, value))
    return value if isinstance(value, str) else json.dumps(value)


def texts(job, field):
    results = [flat(job["result"])] if job["result"] else []
    if field:
        return results if field == "result" else job[field]
    own = [job["id"], job["name"], flat(job["data"]), *job["error"], *job["log"]]
    return own + results


def plain(text):
    letters = unicodedata.normalize("NFD", text).encode("ascii", "ignore").decode()
    return " " + " ".join(re.findall("[a-z0-9]+", letters.lower()))


def values_at(value, keys):
    inside = [v for item in value for v in values_at(item, keys)] if type(value) is list else []
    if not keys:
        return [value, *inside]
    return (
        values_at(value[keys[0]], keys[1:]) if type(value) is dict and keys[0] in value else inside
    )


def number(value):
    is_number = type(value) in (int, float) or (type(value) is str and value.isdigit())
    return float(value) if is_number else None


def text_term(chance):
    field = chance.choice(("", "", "", "error", "stack", "log", "result"))
    word, other = chance.choices(WORDS, k=2)
    start, email = word[: chance.randint(1, 5)], chance.choice(EMAILS)
    typed, holds = chance.choice(
        (
            (start, lambda text: plain(start) in plain(text)),
            (f'"{word} {other}"', lambda text: plain(f"{word} {other}") + " " in plain(text) + " "),
            (email, lambda text: email in text.split()),
        )
    )
    return f"{field}:{typed}".lstrip(":"), lambda job: any(map(holds, texts(job, field)))


def path_term(chance):
    root = chance.choice(("data", "data", "result"))
    keys = chance.choices(("a", "b", "c d"), k=chance.choice((1, 1, 2)))
    wanted = chance.choice([value for value in SCALARS if type(value) is not float] + [1.5])
    written = wanted if type(wanted) is str else json.dumps(wanted)

    def equals(value):
        if type(value) in (int, float):
            return f"{value:g}" == written
        return type(value) not in (list, dict) and flat(value) == written

    typed, holds = chance.choice(
        (
            *[(json.dumps(wanted), equals)] * 3,
            ("inv*", lambda value: type(value) is str and value.startswith("inv")),
            ("*", lambda value: value is not None),
            (">=42", lambda value: number(value) is not None and number(value) >= 42),
            ("<7", lambda value: number(value) is not None and number(value) < 7),
        )
    )
    field = ".".join([root, *(json.dumps(key) if " " in key else key for key in keys)])
    return f"{field}:{typed}", lambda job: any(map(holds, values_at(job[root], keys)))


def field_term(chance):
    field = chance.choice((*LABELS, "id"))
    value = chance.choice(LABELS.get(field, ("4", "10", "101")))
    state = chance.choice(("completed", "failed", "retrying"))
    return chance.choice(
        (
            *[(f'{field}:"{value}"', lambda job: job[field] == value)] * 2,
            *[(f'{field}:"{value}"*', lambda job: job[field] and job[field].startswith(value))] * 2,
            (f"state:{state}", lambda job: job["state"] == state),
            ("is:unresolved", lambda job: job["state"] == "failed"),
            ("is:recovered", lambda job: job["recovered"]),
            ("is:stalled", lambda job: job["stalled"]),
            ("duration:>1s", lambda job: (job["duration"] or 0) > 1000),
            ("duration:<=1000", lambda job: (job["duration"] or 2000) <= 1000),
            ("attempts:>=2", lambda job: job["attempts"] >= 2),
        )
    )


def make_query(chance, depth=3):
    """A query's text, and its meaning as a function of a job."""
    kind = chance.choice(("term", "not", "and", "and", "or")) if depth else "term"
    if kind == "term":
        return chance.choice((text_term, path_term, field_term))(chance)
    (one, first), (two, second) = (make_query(chance, chance.randrange(depth)) for _ in "ab")
    if kind == "not":
        return f"-({one})", lambda job: not first(job)
    if kind == "and":
        return f"{one} {two}", lambda job: first(job) and second(job)
    return f"({one} OR {two})", lambda job: first(job) or second(job)


def check_generated_queries(rows, matches, seed, count):
    """`matches(query, limit, before)` gives the keys of a store's newest matches among the rows."""
    chance = random.Random(seed)
    selective = 0
    for _ in range(count):
        text, means = make_query(chance)
        expected = sorted((key for key, job in rows.items() if means(job)), reverse=True)
        first = list(matches(parse(text), 3, None))
        rest = matches(parse(text), 1000, first[-1]) if first[2:] else ()
        assert [*first, *rest] == expected, text
        selective += 0 < len(expected) < len(rows)
    assert selective > count / 3  # So many queries select some rows and not others.
