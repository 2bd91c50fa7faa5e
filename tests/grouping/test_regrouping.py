"""The upgrade gives stored errors today's groups. Earlier ids keep their errors and their age."""

import json
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from collector.query.filters import Filters
from collector.store.database import add_functions, format_of, open_for_writing, transaction
from collector.store.migrations.format_2.grouping import groups as format_2
from collector.store.read import sqlite_history
from collector.store.read.connection import Connection
from collector.store.search.searched_tables import ATTEMPTS
from collector.store.write import rows
from tests.grouping.test_error_groups import NOW, add, failure, first_seen, in_group, stack
from tests.support import ROOT

# Dies when the jobs have their new groups and the attempts are next.
KILLED_HALF_WAY = """
import logging, os, pathlib, signal, sys
from collector.store.database import open_for_writing
logging.basicConfig(level="INFO")
logging.root.handlers[0].addFilter(
    lambda line: "of the attempts" not in line.getMessage() or os.kill(os.getpid(), signal.SIGKILL)
)
open_for_writing(pathlib.Path(sys.argv[1]))
"""
MISSING = [(f"Workspace {slug} not found", {"slug": slug}) for slug in ("bake-off", "acme")]
REFUSED = [(f"Error in inbox https://a.example.org - {status}", {}) for status in (502, 429)]


def frozen(folder, number):
    return shutil.copyfile(ROOT / f"tests/frozen/format-{number}.db", folder / "history.db")


def with_errors(folder, throws, function=None):
    """The file of format 2, as if its two jobs with errors had thrown these. Returns their ids."""
    path, ids = frozen(folder, 2), []
    with closing(sqlite3.connect(path)) as db, db:
        add_functions(db)
        groups = [id for (id,) in db.execute("select id from error_groups order by first_seen")]
        for old, (error, payload) in zip(groups, throws, strict=True):
            text = stack(function, error) if function else ""
            id, pattern = format_2.group_of(error, text)
            ids.append(id)
            values = {"old": old, "id": id, "error": error, "stack": text, "pattern": pattern}
            values |= {"data": json.dumps(payload), "stacks": json.dumps([text] * bool(text))}
            for sql in (
                """update job_contents set data = :data, stacktrace = :stacks
                where seq in (select seq from jobs where error_group = :old)""",
                "update jobs set last_error = :error, error_group = :id where error_group = :old",
                """update attempts set error = :error, stack = :stack, error_group = :id
                where error_group = :old""",
                """update or ignore error_groups set id = :id, pattern = :pattern, sample = :error
                where id = :old""",
                """update or ignore error_queues set error_group = :id, sample = :error
                where error_group = :old""",
                "update or ignore totals set error_group = :id where error_group = :old",
                "update or ignore attempt_totals set error_group = :id where error_group = :old",
            ):
                db.execute(sql, values)
        for table in ("jobs", "attempts"):
            db.execute(f"insert into {table}_fts ({table}_fts) values ('rebuild')")
    return path, ids


def throw_again(db, error, payload, function=None):
    again = failure(error, NOW, error, function, queue="orders", data=json.dumps(payload))
    [group] = add(db, again)
    return group


def counts(db):
    return [
        db.execute(sql).fetchall()
        for sql in (
            """select split, span, sum(seen), sum(stored), sum(run_sum), max(run_max) from totals
            group by 1, 2""",
            "select span, sum(attempts) from attempt_totals group by 1",
        )
    ]


@pytest.mark.parametrize("number", [1, 2])
def test_the_errors_of_a_released_file_keep_their_ids_and_their_age(tmp_path, number):
    path = frozen(tmp_path, number)
    sql = """select id, queue, last_error, stacktrace, error_group, finished_at
    from job_records where error_group != '' order by seq"""
    with closing(sqlite3.connect(path)) as db:
        old = db.execute(sql).fetchall()
    assert old
    with closing(open_for_writing(path)) as db:
        for id, queue, error, stacks, earlier, at in old:
            again = failure("again", NOW, error, queue=queue)
            again.id, again.stacktrace = f"{id}-again", stacks
            [group] = add(db, again)
            assert in_group(db, earlier) == in_group(db, group) == [id, again.id]
            assert first_seen(db, group)[queue] <= at
            add(db, failure(id, NOW, error, queue="elsewhere"))
            assert first_seen(db, group)["elsewhere"] == NOW
        assert set(db.execute("select length(id) from error_groups")) == {(16,)}
        db.execute("insert into jobs_fts (jobs_fts, rank) values ('integrity-check', 1)")


@pytest.mark.parametrize("function", [None, "load"])
def test_groups_that_differed_by_a_value_become_one(tmp_path, function):
    path, earlier = with_errors(tmp_path, MISSING, function)
    with closing(sqlite3.connect(path)) as db:
        before = counts(db)
        [(oldest,)] = db.execute("select min(first_seen) from error_queues")
    with closing(open_for_writing(path)) as db:
        assert counts(db) == before
        group = throw_again(db, "Workspace globex not found", {"slug": "globex"}, function)
        assert db.execute("select id from error_groups").fetchall() == [(group,)]
        assert first_seen(db, group) == {"orders": oldest}
        for id in (*earlier, group):
            assert len(in_group(db, id)) == 3
            assert in_group(db, id, ATTEMPTS) == in_group(db, group, ATTEMPTS) != []
        with transaction(db):
            rows.delete(db, [seq for (seq,) in db.execute("select seq from jobs")])
        assert db.execute("select count(*) from totals where stored").fetchone() == (0,)
        assert db.execute("select count(*) from jobs_terms").fetchone() == (0,)


def test_each_part_of_a_group_that_splits_is_as_old_as_it(tmp_path):
    path, (earlier, same) = with_errors(tmp_path, REFUSED, "deliver")
    assert earlier == same
    with closing(sqlite3.connect(path)) as db:
        oldest = first_seen(db, earlier)["orders"]
    with closing(open_for_writing(path)) as db:
        groups = {throw_again(db, *throw, "deliver") for throw in REFUSED}
        assert len(groups - {earlier}) == 2
        assert all(first_seen(db, group) == {"orders": oldest} for group in groups)
        assert len(in_group(db, earlier)) == 4
        sql = "select error_group, sum(stored) from totals where split = 'error' and span = 3600000"
        counted = dict(
            db.execute(f"{sql} and error_group in (select id from error_groups) group by 1")
        )
        assert sorted(counted.values()) == [1, 1, 2]
        assert {group: len(in_group(db, group)) for group in counted} == counted


def test_an_id_that_is_still_in_use_selects_only_the_rows_that_it_counts(tmp_path):
    with closing(open_for_writing(tmp_path / "history.db")) as db:
        kept, other = (throw_again(db, error, {}) for error in ("Disk full", "Card declined"))
        db.executemany("insert into earlier_groups values (?, ?)", [(kept, other), ("gone", other)])
        history = sqlite_history(Connection(db))
        for id, error in ((kept, "Disk full"), ("gone", "Card declined")):
            [group] = history.error_groups.seen(Filters(error_group=id), 9).rows
            rows = history.finishes.search(Filters(error_group=id), 9).rows
            assert (group["count"], [row["last_error"] for row in rows]) == (1, [error])


@pytest.mark.parametrize("throws", [MISSING, REFUSED[:1] + MISSING[:1]])
def test_an_error_whose_rows_have_expired_is_not_new_either(tmp_path, throws):
    path, _ = with_errors(tmp_path, throws, "load")
    with closing(sqlite3.connect(path)) as db, db:
        for table in ("jobs", "attempts"):
            db.execute(f"delete from {table}")
            db.execute(f"insert into {table}_fts ({table}_fts) values ('delete-all')")
    with closing(open_for_writing(path)) as db:
        for throw in throws:
            assert first_seen(db, throw_again(db, *throw, "load"))["orders"] < NOW


def test_regrouping_reports_progress_and_is_made_again_after_a_kill(tmp_path):
    path, earlier = with_errors(tmp_path, MISSING)
    killed = subprocess.run([sys.executable, "-c", KILLED_HALF_WAY, path], capture_output=True)
    assert killed.returncode == -signal.SIGKILL
    assert b"regrouped 0% of the jobs" in killed.stderr
    sql = "select distinct error_group from jobs where error_group != '' order by seq"
    with closing(sqlite3.connect(path)) as db:
        assert [id for (id,) in db.execute(sql)] == earlier
    assert format_of(path) == 2
    with closing(open_for_writing(path)) as db:
        assert len(db.execute(sql).fetchall()) == 1
