"""`hoofprint search` and `hoofprint backup`, which only read the history."""

import json
import re
import sqlite3
import subprocess
import threading
from contextlib import closing

from collector.core.clock import HOUR, now_ms
from collector.core.wording import show_time
from collector.model.record import Gap
from collector.store.database import add_functions
from tests.support import wait_for
from tests.support.history import finish, random_finishes, seed, sweep


def lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_each_flag_gives_the_rows_of_v1_search(cli, start_console):
    start = now_ms() - 6 * HOUR
    seed(cli.db_path, random_finishes(400, start))
    api = start_console()
    ((group,),) = cli.rows("select min(id) from error_groups")
    middle = start + 3 * HOUR
    for flags, parameters in [
        (["cus_1", "example.com"], {"q": "cus_1 example.com"}),
        (['"cus_1"'], {"q": '"cus_1"'}),
        (["--queue", "a,b", "--queue", "emails"], {"queue": ["a,b", "emails"]}),
        (["--name", "{odd} name", "--state", "FAILED"], {"name": "{odd} name", "state": "Failed"}),
        (["--errored"], {"errored": "true"}),
        (["--no-errored", "--limit", 7], {"errored": "false", "limit": 7}),
        (["--trace-id", "r7"], {"trace_id": "r7"}),
        (["--error-group", group], {"error_group": group}),
        (["--min-duration-ms", 900], {"min_duration_ms": 900}),
        (["--since", middle], {"since_ms": middle}),
        (["--until", middle], {"until_ms": middle}),
    ]:
        expected = api.json("/v1/search", **parameters)
        assert expected and lines(cli("search", "--json", *flags)) == expected, flags


def test_pages_join_up_and_a_cut_list_says_so(cli):
    records = random_finishes(2100, now_ms() - 6 * HOUR)
    seed(cli.db_path, records)
    everything = cli("search", "--json", "--limit", 0)
    assert sorted(row["id"] for row in lines(everything)) == sorted(r.id for r in records)
    some = cli("search", "--json", "--limit", 1001)
    assert lines(some) == lines(everything)[:1001]
    assert "More jobs match" in some.stderr
    assert everything.stderr == cli("search", "--limit", 2100).stderr == ""


def test_the_table_lines_up_and_job_text_cannot_drive_a_terminal(cli):
    evil = "\x1b[2J\x07\r\n\x9b31m\x7f"
    seed(
        cli.db_path,
        [
            finish("1", 1767225600000, name="送信", duration_ms=None),
            finish(evil, 1767225601000, name=evil, state="Failed", last_error=evil * 50),
        ],
    )
    table = cli("search").stdout
    heading, _, plain = table.splitlines()
    assert plain.split() == [
        show_time(1767225600000),
        "emails",
        "送信",
        "1",
        "Completed",
        "1",
        "-",
        "-",
    ]
    assert plain.index("Completed") + len("送信") == heading.index("STATE")
    as_json = cli("search", "--json")
    assert lines(as_json)[0]["name"] == evil
    assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f]", table + as_json.stdout)


def test_an_empty_result_says_what_the_history_cannot_know(cli):
    now = now_ms()
    gaps = [
        Gap("emails", now - HOUR, now - HOUR + 5000, "trimmed", 9),
        Gap("emails", now - 9 * HOUR, now - 8 * HOUR, "reset", None),
        Gap("orders", now - HOUR, now, "dropped", 1),
    ]
    records = [finish("1", payload="missed", data=""), finish("2", now - 30 * HOUR)]
    seed(cli.db_path, records, gaps, recorded_since=now - 40 * HOUR)
    sweep(cli.db_path, now)

    result = cli("search", "nobody", "--since", "2h", "--queue", "emails", "--queue", "All")
    assert result.stdout == ""
    assert result.stderr.splitlines() == [
        "No stored job matches.",
        "Nothing is recorded of the queue All that you chose.",
        "Some jobs may be missing: this range holds 1 gap in the history, "
        "with an unknown number of jobs missing.",
        f"In the queue emails, from {show_time(now - HOUR)} to {show_time(now - HOUR + 5000)}, "
        "BullMQ trimmed events before they were read. 9 events lost, 0 jobs recovered. "
        "Repair has not ended, so the missing jobs are not counted yet.",
        "No payload is stored for 1 finished job, so it cannot be searched.",
        "This range holds 1 finished job and 0 unfinished jobs. History is recorded since "
        f"{show_time(now - 40 * HOUR)}. No collector has noted up to when it is complete.",
    ]
    assert f"Completed jobs up to {show_time(now - 30 * HOUR)}" in cli("search", "nobody").stderr


def test_a_closed_pipe_is_quiet(make_hoofprint):
    hoofprint = make_hoofprint("search", "--limit", "0")
    seed(hoofprint.db_path, random_finishes(3000, now_ms() - 6 * HOUR))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(hoofprint.command, env=hoofprint.env, **pipes) as search:
        assert search.stdout.readline().startswith(b"FINISHED")
        search.stdout.close()
        assert search.stderr.read() == b""


def test_a_backup_taken_during_writes_is_a_whole_history(cli, tmp_path):
    seed(cli.db_path, random_finishes(1000, now_ms() - 6 * HOUR))
    cli.db_path.chmod(0o644)
    stop = threading.Event()

    def write():
        while not stop.is_set():
            seed(cli.db_path, [finish(f"live{n}", data={"late": "comer"}) for n in range(10)])

    writer = threading.Thread(target=write)
    with closing(sqlite3.connect(cli.db_path)) as keeps_the_log:
        keeps_the_log.execute("select * from meta").fetchall()
        writer.start()
        try:
            wait_for(lambda: "live0" in cli.ids())
            said = cli("backup", "copy.db").stdout
        finally:
            stop.set()
            writer.join()

    copy = tmp_path / "copy.db"
    assert [path for path in tmp_path.iterdir() if "history" not in path.name] == [copy]
    assert copy.stat().st_mode & 0o777 == 0o600
    with closing(sqlite3.connect(copy)) as db:
        assert db.execute("pragma integrity_check").fetchall() == [("ok",)]
        add_functions(db)
        db.execute("insert into jobs_fts (jobs_fts, rank) values ('integrity-check', 1)")
        ((jobs,),) = db.execute("select count(*) from jobs")
        assert db.execute("select sum(jobs) from hourly_totals").fetchone() == (jobs,)
        assert db.execute("pragma auto_vacuum").fetchone() == (2,)
    assert jobs > 1000 and jobs % 10 == 0 and f"Copied {jobs:,} jobs" in said
    seed(copy, [finish("restored", data={"late": "comer"})])
    assert len(lines(cli("search", "comer", "--json", "--limit", 0, "--db", copy))) == jobs - 999


def test_a_query_is_exact_and_offers_its_looser_form(cli):
    seed(cli.db_path, [finish(n, data={"customer": n}, scheduler_id=f"s{n}") for n in (42, 420)])
    for flags in (["--query", "data.customer:42"], ["--scheduler-id", "s42"]):
        assert [row["id"] for row in lines(cli("search", "--json", *flags))] == ["42"]
    assert "--query '\"4\"*'" in cli("search", "--query", "data.customer:4").stderr
    assert "at character 3" in cli("search", "--query", "a (b", exit_code=2).stderr
