"""The incidents, errors and words that a release stored read like today's after the migration."""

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
from tests.fleet.test_frozen import create_released_tables, found
from tests.frozen.test_upgrade import RUNS_OF_FORMAT_1
from tests.support import ROOT, wait_for
from tests.support.clickhouse import Fleet

FROZEN = ROOT / "tests/frozen"
DECLINED, DECLINED_IN_FORMAT_1 = "23e2845c7b468a47", "3b38472d5f6c"
TIMED_OUT, TIMED_OUT_IN_FORMAT_1 = "7311fb6b0b1f695c", "ed05bfe5708e"
TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"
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


def runs(outcomes):
    return json.dumps([[1, 2, 3, outcome] for outcome in outcomes.split()])


@pytest.fixture(scope="module")
def shipped():
    """One of the two errors is stored as format 1 had grouped it, and so is one job's trace."""
    text = (FROZEN / "clickhouse-1.json").read_text().replace(DECLINED, DECLINED_IN_FORMAT_1)
    tables = json.loads(text)
    links = tables["error_aliases"]
    tables["error_aliases"] = [row for row in links if row["error_group"] == TIMED_OUT]
    opts = json.dumps({"tm": json.dumps({"traceparent": f"00-{TRACE}-00f067aa0ba902b7-01"})})
    tables["jobs"][0] |= {"id": "old", "more_words": None, "opts": opts, "result": '"Archived"'}
    for number, (attempts, stored, _) in enumerate(RUNS_OF_FORMAT_1, 1):
        old = tables["jobs"][0] | {"id": "ran", "opts": "{}", "result": "", "attempts": attempts}
        tables["jobs"].append(old | {"seq": int(old["seq"]) + 100 + number, "runs": runs(stored)})
    tables["incidents"] = [dict(zip(COLUMNS.split(", "), r, strict=True)) for r in released_rows()]
    return tables


@pytest.fixture(scope="module")
def upgraded(engine, shipped):
    fleet = Fleet(engine)
    create_released_tables(fleet.store, 1, shipped)
    connect(fleet.settings()).close()
    yield fleet
    fleet.drop()


def test_rows_from_a_file_of_format_1_get_their_words_and_trace(upgraded):
    wait_for(lambda: found(upgraded, f"archived {TRACE}") == ["old"])


def test_a_guess_of_which_runs_threw_becomes_unknown(upgraded):
    expected = [(runs(after), after.count("unknown")) for *_, after in RUNS_OF_FORMAT_1]
    select = "select runs, unknown_runs from jobs where id = 'ran' order by seq"
    wait_for(lambda: upgraded.rows(select) == expected)


def test_rows_of_format_1_get_todays_group_and_every_earlier_id_selects_them(upgraded, shipped):
    store = upgraded.store
    ages = {row["sample"]: row["first_seen"] for row in shipped["error_groups"]}
    reader = clickhouse_history(store)
    groups = "select distinct error_group from {} where error_group = '{}'"
    for table in ("jobs", "attempts"):
        wait_for(lambda table=table: not store.tuples(groups.format(table, DECLINED_IN_FORMAT_1)))
    listed = reader.error_groups.seen(Filters(), 10).rows
    assert {row["error_group"] for row in listed} == {DECLINED, TIMED_OUT}
    assert {row["sample"]: row["first_seen"] for row in listed} == ages
    for today, earlier in ((DECLINED, DECLINED_IN_FORMAT_1), (TIMED_OUT, TIMED_OUT_IN_FORMAT_1)):
        found = [reader.finishes.search(Filters(error_group=id), 9).rows for id in (today, earlier)]
        assert found[0] == found[1] != []
        assert reader.error_groups.sightings(today) == reader.error_groups.sightings(earlier) != []


def test_a_fleets_incidents_read_the_same(from_file, upgraded):
    store = upgraded.store
    rows = clickhouse_history(store).incidents.search(Filters(), 10).rows
    for name in ("summary", "severity", "selection"):
        assert [row[name] for row in rows] == [row[name] for row in from_file[0]]
    assert [each for (each,) in store.tuples("select wording from incidents order by id")] == (
        from_file[1]
    )
