"""The history files of a small fleet, for the tests of its summaries."""

import json
import shutil
from collections import Counter
from contextlib import closing

from msgspec.structs import replace

from collector.core.clock import DAY, HOUR, MINUTE, now_ms
from collector.model.record import Gap
from collector.store import meta
from collector.store.database import open_for_writing
from collector.store.write import queue_series
from tests.support import ROOT
from tests.support.history import ERRORS, attempt, finish, random_finishes, seed, unfinished

NOW = now_ms()
START = NOW // DAY * DAY - 3 * DAY - 5 * HOUR  # So that the history holds whole days.
FLOW_AT = START + DAY
RUNS = [[1, 2, 3, "retried", "w1", "Timed out"], [4, 5, 6, "failed"]]


def child(id, root="top", root_queue="orders", parent=None):
    return {
        "id": id,
        "trace_id": "top",
        "root_queue": root_queue,
        "root_id": root,
        "parent_queue": "emails" if parent else root_queue,
        "parent_id": parent or root,
        "execution_depth": 2 if parent else 1,
    }


def rows_of(instance):
    """`eu` and `us` have the same queues and job ids. Only `eu` has a flow with `imports`."""
    shift = {"eu": 0, "us": 7}[instance]
    at = FLOW_AT + shift
    records = random_finishes(900, START, NOW - START - MINUTE, seed=shift)
    for record in records[::9]:
        record.payload = ("cut", "missed")[record.finished_at % 2]
        if record.payload == "cut":
            record.data = json.dumps({"_hoofprint": "cut", "bytes": 10**6, "head": record.data})
    failed = {"state": "Failed", "last_error": "No stock", "worker": "w2", "created_at": FLOW_AT}
    flow = [
        finish(finished_at=at + 100, **child("leaf", parent="branch"), wait_ms=None),
        finish(finished_at=at + 200, **child("branch"), runs=json.dumps(RUNS), **failed),
        finish(finished_at=at + 300, **child("spare"), opts='{"idof":true}', **failed),
        finish(finished_at=at + 400, **child("branch"), created_at=FLOW_AT),
        finish("top", at + 500, queue="orders"),
        finish("top", at + 600, queue="emails"),  # Another flow with the same trace id.
    ]
    waiting = [
        unfinished(since=at, **child("slow")),
        unfinished(status="deduplicated", since=at, **child("twice")),
        unfinished("top", since=at, queue="a,b"),
    ]
    attempts = [
        attempt(job, 1, job.finished_at - 10, job.last_error or ERRORS[0].format(1) + " at first")
        for job in records[::5]
    ]
    if instance == "eu":
        attempts.append(attempt(flow[1], 1, at + 150))
        flow.append(finish("batch", at + 900, queue="imports", trace_id="batch"))
        flow.append(finish("mine", at, last_error="Only in Europe", state="Failed"))
    return records + flow, waiting, attempts


def write(folder):
    """Each instance's file, and `both`, which holds the finishes and attempts of `eu` and `us`."""
    paths = {name: folder / f"{name}.db" for name in ("eu", "us", "half", "old", "both")}
    for number, name in enumerate(("eu", "us")):
        records, waiting, attempts = rows_of(name)
        gaps = [
            Gap("emails", START + HOUR, START + 2 * HOUR + number, "trimmed", 12),
            Gap("orders", FLOW_AT, FLOW_AT + HOUR + number, "trimmed", None),
        ]
        seed(paths[name], records, gaps, START + number, unfinished=waiting, attempts=attempts)
        _watch(paths[name], number)
        for path in (paths[name], paths["both"]):
            _record_series(path, records, number)
        records, _, attempts = rows_of(name)
        seed(paths["both"], records, attempts=attempts)

    # This collector shares a Redis with `eu`, and follows another queue of it.
    part = finish(finished_at=FLOW_AT, queue="parts", **child("part", "batch", "imports"))
    seed(paths["half"], [replace(part, trace_id="batch")], recorded_since=START + DAY)

    # One error of a released file is thrown again after the upgrade.
    shutil.copyfile(ROOT / "tests/frozen/format-1.db", paths["old"])
    with closing(open_for_writing(paths["old"])) as db:
        sql = "select queue, last_error from jobs where id = 'declined'"
        queue, error = db.execute(sql).fetchone()
    again = [
        finish(f"again-{each}", NOW - MINUTE, queue=each, state="Failed", last_error=error)
        for each in (queue, "billing")
    ]
    seed(paths["old"], again)
    return paths


def _record_series(path, records, number):
    """Each instance has waiting jobs in a queue of its own, so that `both` holds their sum."""
    added = Counter((job.queue, job.finished_at // MINUTE * MINUTE) for job in records)
    queue = ("emails", "orders")[number]
    polls = [(queue, job.finished_at, job.finished_at % 50, job.wait_ms or 0) for job in records]
    with closing(open_for_writing(path)) as db:
        queue_series.add_arrivals(db, added)
        queue_series.add_depths(db, polls)


def _watch(path, number):
    with closing(open_for_writing(path)) as db:
        meta.put(db, meta.WATCHED_AT, NOW - number)
        db.executemany(
            """insert into incidents (kind, queue, subject, wording, selection, opened_at,
              closed_at, started_at, seen_at)
            values (?1, ?2, 'x', 'it broke', '{}', ?3, ?4, ?3 - 60, ?3)""",
            [
                ("retry_storm", "emails", START + number, START + HOUR),
                ("job_stuck", "orders", FLOW_AT + number, None),
                ("new_error", "orders", NOW - HOUR + number, NOW - MINUTE),
            ],
        )
        runs = json.dumps([{"id": "r", "state": "Failed", "finished_at": 5, "duration_ms": None}])
        db.executemany(
            """insert into schedulers (queue, scheduler_id, name, every_ms, status, problem,
              recent_runs, first_seen) values (?, ?, ?, 60000, ?, ?, ?, 1)""",
            [
                ("emails", "digest", "send", "ok", "", runs),
                ("emails", "gone", "sync", "removed", "", "[]"),
                ("orders", "nightly", "sync", "overdue", "late", "[]"),
                ("orders", "once", "sync", "ended", "", "[]"),
            ],
        )
