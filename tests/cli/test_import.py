"""`hoofprint import` of databases shaped like bull-der-dash's."""

import json
import shutil
import sqlite3
import subprocess
import sys
import tracemalloc
from contextlib import closing

import pytest

from collector.core.clock import DAY, HOUR, now_ms

NOW = now_ms()
USUAL = {
    "queue": "emails",
    "id": "1",
    "name": "send",
    "state": "Completed",
    "attempts": 1,
    "execution_depth": 0,
    "trace_id": None,
    "created_at": NOW - HOUR - 50,
    "finished_at": NOW - HOUR,
    "last_error": None,
    "data": "{}",
    "opts": "{}",
    "updated_at": NOW,
}


@pytest.fixture
def source(tmp_path):
    (tmp_path / "old data?").mkdir()
    return tmp_path / "old data?/bull-der-dash.db"


def write(path, rows):
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("pragma journal_mode = wal")
        db.execute(f"create table job_history ({', '.join(USUAL)}, primary key (queue, id))")
        marks = ", ".join(f":{name}" for name in USUAL)
        db.executemany(f"insert into job_history values ({marks})", (USUAL | row for row in rows))


def snapshot(folder):
    return {path.name: (path.stat().st_mtime_ns, path.read_bytes()) for path in folder.iterdir()}


def test_rows_are_redacted_searchable_and_added_once(cli, source):
    data = json.dumps({"to": "Crème", "apiKey": "hunter22"})
    failed = {"state": "Failed", "attempts": 3, "last_error": "Bad key hunter22", "data": data}
    write(source, [failed | {"trace_id": "hunter22"}, {"id": "2", "finished_at": NOW - 2 * DAY}])
    before = snapshot(source.parent)
    result = cli("import", source)
    assert "Added 2 jobs" in result.stdout
    assert "Retention will expire 1 completed job of them" in result.stdout
    assert snapshot(source.parent) == before
    assert b"hunter22" not in cli.db_path.read_bytes()
    row = json.loads(cli("search", "creme", "--json").stdout)
    expected = {"trace_id": "1", "last_error": "Bad key [redacted]", "state": "Failed"}
    assert row.items() >= (expected | {"attempts": 3, "finished_at": NOW - HOUR}).items()
    assert "Left out 2 jobs: already in the history" in cli("import", source).stdout
    cli("purge", "creme", "--yes")
    cli("import", source)
    assert cli.ids() == ["2"]


def test_odd_rows_are_kept_or_reported_and_cost_no_other(cli, source):
    write(
        source,
        [
            {"id": "no finish", "finished_at": 0},
            {"id": "future", "finished_at": NOW + 999 * DAY},
            {"id": "nulls", **dict.fromkeys(("name", "data", "opts", "attempts", "created_at"))},
            {"id": 7, "state": "failed", "finished_at": str(NOW - 9), "attempts": "many"},
            {"id": "bytes", "name": b"a\xff\0b", "data": b'{"a": "\xff'},
            {"id": "huge", "data": json.dumps("x" * 5 * 2**20)},
            {"id": "long", "data": json.dumps("y " * 2**18)},
            {"id": "skipped", "queue": "private", "data": '"diary"'},
            {"id": "excluded", "queue": "noise"},
            {"id": "running", "state": "Active"},
            {"id": "stateless", "state": None},
            {"id": None},
            {"id": "timeless", "finished_at": 0, "created_at": -5},
        ],
    )
    settings = {"STORE_SKIP_PAYLOAD_QUEUES": "priv*", "QUEUE_EXCLUDE": "noise"}
    assert cli("import", source, **settings).stdout.splitlines()[:6] == [
        f"Added 8 jobs to {cli.db_path}.",
        "Left out 1 job: QUEUE_INCLUDE or QUEUE_EXCLUDE leaves the queue out.",
        "Left out 1 job: not finished (state active).",
        "Left out 1 job: not finished (state unknown).",
        "Left out 1 job: no queue or no id.",
        "Left out 1 job: no usable finish or creation time.",
    ]
    assert dict(cli.rows("select id, payload from jobs where payload != 'full'")) == {
        "nulls": "missed",
        "skipped": "skipped",
    } | dict.fromkeys(("bytes", "huge", "long"), "cut")
    times = {id: rest for id, *rest in cli.rows("select id, finished_at, finished_on from jobs")}
    assert times["no finish"] == [USUAL["created_at"], None]
    assert NOW <= times["future"][0] <= now_ms() < times["future"][1]
    assert cli.rows("select name from jobs where id = 'bytes'") == [("a\ufffd\ufffdb",)]
    assert "Added 0 jobs" in cli("import", source, **settings).stdout


def test_the_data_of_a_job_that_was_removed_unread_is_its_result(cli, source):
    unread = {"name": "", "opts": "", "created_at": 0, "attempts": 0, "trace_id": ""}
    failed = {"state": "Failed", "last_error": "Declined"}
    write(
        source,
        [
            unread | {"id": "returned", "data": '{"receipt":7,"token":"hunter22"}'},
            unread | {"id": "returned nothing", "data": ""},
            unread | failed | {"id": "failed", "data": ""},
            # bull-der-dash keeps the result of an earlier job with the same id.
            unread | failed | {"id": "reused", "data": '{"receipt":6}'},
            unread | {"id": "skipped", "queue": "private", "data": '"diary"'},
            {"id": "read, without a name", "name": "", "data": '{"to":"ann"}'},
        ],
    )
    cli("import", source, STORE_SKIP_PAYLOAD_QUEUES="private")
    assert cli.rows(
        "select id, payload, data, result, last_error from job_records order by seq"
    ) == [
        ("returned", "missed", None, '{"receipt":7,"token":"[redacted]"}', ""),
        ("returned nothing", "missed", None, None, ""),
        ("failed", "missed", None, None, "Declined"),
        ("reused", "missed", None, None, "Declined"),
        ("skipped", "skipped", None, None, ""),
        ("read, without a name", "full", '{"to":"ann"}', None, ""),
    ]


def test_beside_a_collector_a_finish_that_it_has_is_not_added_again(
    start_hoofprint, bullmq, source
):
    collector = start_hoofprint("collect")
    finishes = bullmq.run("emails") + bullmq.run("emails", removeOnComplete=True)
    collector.wait_until(lambda: collector.count() == 2)
    seen = [{"id": each["id"], "finished_at": each["finished_at"]} for each in finishes]
    write(source, [*seen, {"id": "older"}])
    assert "Added 1 job" in collector.call("import", source).stdout
    assert collector.rows("select id from jobs where source = 'import'") == [{"id": "older"}]
    assert collector.count() == 3


def test_a_flow_keeps_its_root_and_parents(cli, source):
    def child(id, depth, queue, parent, trace="top"):
        opts = json.dumps({"parent": {"id": parent, "queue": f"bull:{queue}"}})
        return {"id": id, "execution_depth": depth, "trace_id": trace, "opts": opts}

    root = {"id": "top", "queue": "orders", "trace_id": "top"}
    orphan = child("orphan", 1, "orders", "open", trace="open")
    write(
        source, [child("leaf", 2, "emails", "mid"), child("mid", 1, "orders", "top"), root, orphan]
    )
    cli("import", source)
    assert cli.rows("select id, parent_queue, parent_id, root_queue, root_id from jobs") == [
        ("leaf", "emails", "mid", "orders", "top"),
        ("mid", "orders", "top", "orders", "top"),
        ("top", "", "", "", ""),
        ("orphan", "orders", "open", "", "open"),
    ]


_WRITER = """
import sqlite3, sys
db = sqlite3.connect(sys.argv[1])
db.execute("update job_history set id = 'only in the log'")
db.commit()
print(flush=True)
sys.stdin.read()
"""


@pytest.mark.parametrize("owner", ["running", "killed", "copied without -shm"])
def test_rows_in_a_log_are_read_and_its_folder_stays_untouched(cli, source, tmp_path, owner):
    write(source, [{}])
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", _WRITER, source], **pipes) as writer:
        writer.stdout.readline()
        if owner == "killed":
            writer.kill()
            writer.wait()
        elif owner != "running":
            without_shm = shutil.ignore_patterns("*-shm")
            shutil.copytree(source.parent, tmp_path / "copy", ignore=without_shm)
            source = tmp_path / "copy" / source.name
        before = snapshot(source.parent)
        cli("import", source)
        assert snapshot(source.parent) == before
    assert cli.ids() == ["only in the log"]


def test_memory_does_not_follow_the_size_of_the_source(cli, source):
    write(source, ({"id": n, "data": json.dumps("-" * 100_000)} for n in range(300)))
    tracemalloc.start()
    try:
        cli("import", source)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(cli.ids()) == 300 and peak < source.stat().st_size / 2


def test_pointing_the_store_at_such_a_file_explains_the_import(cli, source):
    write(source, [{}])
    before = snapshot(source.parent)
    for call in (["import", source], ["search"], ["backfill"], ["check"], ["purge", "send", "-y"]):
        assert "`hoofprint import " in cli(*call, "--db", source, exit_code=1).output
    assert snapshot(source.parent) == before
