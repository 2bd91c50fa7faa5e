"""Incidents that a release stored, as a sentence and a URL, read like today's in both stores."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from collector.fleet.read import clickhouse_history
from collector.fleet.shipping.shipper import connect
from collector.incidents import incidents
from collector.model.incident_wording import quotes
from collector.query.filters import Filters
from collector.store.database import open_for_writing
from tests.support import ROOT

FROZEN = ROOT / "tests/frozen"
COLUMNS = "id, kind, queue, subject, summary, url, opened_at, closed_at, started_at, seen_at"
# The kind, the sentence with its job text in braces, its past tense, and the link then and now.
RELEASED = [
    (
        "retry_storm",
        "2,140 jobs are retrying and 1 job has failed on {Host is down on port 9}",
        "2,140 jobs were retrying and 1 job failed on Host is down on port 9",
        "/console?queue=a+b&error_group=f00d&since_ms=60000",
        "/console?queue=a+b&error_group=f00d&since_ms=60000&until_ms=400000",
    ),
    (
        "failure_spike",
        "96 jobs have failed on various errors",
        "96 jobs failed on various errors",
        "/console?queue=a+b&errored=true&since_ms=60000",
        "/console?queue=a+b&errored=true&since_ms=60000&until_ms=400000",
    ),
    (
        "new_error",
        "at least 1,000 jobs have thrown a new error, {x is not on (f in a.js)}",
        "at least 1,000 jobs threw a new error, x is not on (f in a.js)",
        "/console?queue=a+b&error_group=f00d&since_ms=60000",
        "/console?queue=a+b&error_group=f00d&since_ms=60000&until_ms=400000",
    ),
    (
        "job_stuck",
        "job {é&1} ({encode (hd)}) is still running, though such jobs take up to 40 seconds",
        "job é&1 (encode (hd)) was still running, though such jobs took up to 40 seconds",
        "/job?queue=a+b&id=%C3%A9%261&at=60000",
        "/job?queue=a+b&id=%C3%A9%261&at=60000",
    ),
    (
        "flow_blocked",
        "{book} and 3 other parents wait for a child that has failed for good ({chapter})",
        "book and 3 other parents waited for a child that failed for good (chapter)",
        "/flow?trace_id=t1",
        "/flow?trace_id=t1",
    ),
    (
        "scheduler_overdue",
        "scheduler {nightly} has lost its next job and will not run",
        "scheduler nightly had lost its next job and would not run",
        "/schedulers?queue=a+b",
        "/schedulers?queue=a+b",
    ),
    ("new_error", "(purged)", "(purged)", "/console?queue=a+b", None),
]


def released_rows():
    for id, (kind, marked, _, url, _) in enumerate(RELEASED, 1):
        since = ", since 1 Jan 00:01 UTC" * (marked != "(purged)")
        summary = f"a b: {marked.replace('{', '').replace('}', '')}{since}"
        yield id, kind, "a b", "", summary, url, 100_000 - id, 400_000, 60_000, 240_000


@pytest.fixture
def from_file(tmp_path):
    path = shutil.copyfile(FROZEN / "format-2.db", tmp_path / "history.db")
    with closing(sqlite3.connect(path)) as db, db:
        db.executemany(f"insert into incidents ({COLUMNS}) values (?{', ?' * 9})", released_rows())
    with closing(open_for_writing(path)) as db:
        wordings = [each for (each,) in db.execute("select wording from incidents order by id")]
        return incidents.read(db, "true order by id"), wordings


def test_a_files_incidents_get_their_tense_marks_and_links(from_file):
    for (_, marked, past, _, url), row, wording in zip(RELEASED, *from_file, strict=True):
        assert row["summary"] == f"a b: {past}, from 1 Jan 00:01 to 00:04 UTC"
        assert quotes(wording) == [part.partition("}")[0] for part in marked.split("{")[1:]]
        assert row["url"] == url or not url


def test_a_fleets_incidents_read_the_same(from_file, new_fleet):
    store = new_fleet.store
    store.create_database()
    for statement in (FROZEN / "clickhouse-1.sql").read_text().splitlines():
        store.execute(statement)
    store.execute("insert into meta values ('format', 1, 1)")
    lines = "\n".join(map(json.dumps, released_rows()))
    store.insert("incidents", COLUMNS.split(", "), lines.encode())
    connect(new_fleet.settings()).close()
    rows = clickhouse_history(store).incidents.search(Filters(), 10).rows
    for name in ("summary", "severity", "selection"):
        assert [row[name] for row in rows] == [row[name] for row in from_file[0]]
    assert [each for (each,) in store.tuples("select wording from incidents order by id")] == (
        from_file[1]
    )
