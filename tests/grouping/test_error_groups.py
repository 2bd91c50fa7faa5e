"""One cause has one group in every table, and is new in a queue only once."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import pytest

from collector.core.clock import DAY, HOUR
from collector.core.settings import Settings
from collector.grouping.groups import group_of
from collector.model.record import Attempt, Batch, Unfinished
from collector.query.erasure import Erasure
from collector.query.filters import Filters
from collector.query.tree import OneOf
from collector.redaction.privacy import Privacy
from collector.store.database import open_for_writing, peek
from collector.store.migrations.fingerprint import fingerprint
from collector.store.purge import erase as purge
from collector.store.purge.scan import find
from collector.store.retention import Retention
from collector.store.search import search
from collector.store.search.searched_tables import ATTEMPTS, JOBS, UNFINISHED
from collector.store.write import error_groups, store
from tests.support.history import attempt, finish, unfinished

NOW = 1_900_000_000_000
UNDEFINED = "Cannot read properties of undefined (reading 'id')"
FORMAT_1 = Path(__file__).parents[1] / "frozen/format-1.db"


def stack(function, error=UNDEFINED):
    return f"TypeError: {error}\n    at {function} (/app/mail.js:3:9)"


def failure(id, at=NOW, error=UNDEFINED, function=None, **fields):
    stacks = json.dumps([stack(function, error)] if function else [])
    return finish(id, at, state="Failed", last_error=error, stacktrace=stacks, **fields)


def add(db, *records):
    """Returns the group of each."""
    store.commit(db, Batch(list(records)))
    sql = "select error_group from jobs where id = ? and queue = ? order by seq desc"
    return [db.execute(sql, (each.id, each.queue)).fetchone()[0] for each in records]


def first_seen(db, group):
    sql = "select queue, first_seen from error_queues where error_group = ?"
    return dict(db.execute(sql, (group,)))


def test_one_message_from_two_functions_is_two_errors(db):
    [send] = add(db, failure(1, NOW - DAY, function="send"))
    [bill] = add(db, failure(2, function="bill"))
    assert first_seen(db, send) == {"emails": NOW - DAY}
    assert first_seen(db, bill) == {"emails": NOW}


def test_an_error_is_new_in_each_queue_and_has_a_sample_there(db):
    add(db, failure(1, NOW - DAY, "No order 1"), failure(2, NOW - HOUR, "No order 2"))
    add(db, failure(3, NOW, "No order 3", queue="orders"))
    assert db.execute(
        "select queue, first_seen, last_seen, sample from error_queues"
    ).fetchall() == [
        ("emails", NOW - DAY, NOW - HOUR, "No order 2"),
        ("orders", NOW, NOW, "No order 3"),
    ]


def test_a_throw_has_one_group_as_attempt_unfinished_job_and_finish(db):
    job = {"created_at": NOW - 30, "last_error": UNDEFINED, "opts": "{}"}
    stacks = []
    for number, function in enumerate(("send", "bill"), 1):
        stacks.append(stack(function))
        at = NOW + number
        attempt = Attempt(
            *("emails", "7", "send", NOW - 30, "7", number, "retried", at, at, ""),
            *(UNDEFINED, stacks[-1], f"{at}-0"),
        )
        times = {"status_since": at, "seen_at": at, "attempts": number, "starts": number}
        row = Unfinished(
            "emails", "7", status="retrying", stacktrace=json.dumps(stacks), **times, **job
        )
        store.commit(db, Batch(attempts=[attempt], changes=[row]))
        expected = group_of(UNDEFINED, stacks[-1]).id
        for table in ("attempts", "unfinished"):
            newest = f"select error_group from {table} order by seq desc"
            assert db.execute(newest).fetchone() == (expected,)
    # The job removed itself, so its finish has no stack.
    assert add(db, finish(7, NOW + 9, attempts=3, thrown_at=NOW + 2, **job)) == [expected]


def test_a_throw_without_a_stack_joins_the_only_group_with_its_message(db):
    stackless, with_stack = add(db, failure(1, NOW - 1), failure(2, function="send"))
    assert stackless == with_stack == group_of(UNDEFINED, stack("send")).id
    assert add(db, failure(3, queue="orders")) == [group_of(UNDEFINED).id]


def test_a_missing_stack_never_makes_an_error_new(db):
    old = add(db, failure(1, NOW - DAY, function="send"), failure(2, NOW - HOUR, function="bill"))
    [unsure] = add(db, failure(3))
    assert unsure not in old
    assert first_seen(db, unsure) == {"emails": NOW - DAY}

    add(db, failure(4, NOW - DAY, "Out of paper"))
    [with_stack] = add(db, failure(5, NOW, "Out of paper", "print"))
    assert first_seen(db, with_stack) == {"emails": NOW - DAY}


def test_a_removed_job_without_a_message_joins_the_error_that_has_none(db):
    name = "AggregateError [ECONNREFUSED]"
    stacks = json.dumps([f"{name}: \n    at afterConnectMultiple (node:net:1:2)"])
    named = finish(1, NOW, state="Failed", last_error=name, stacktrace=stacks)
    assert add(db, named) == add(db, failure(2, NOW + 1, "")) != [""]


def test_parents_and_grandparents_are_under_the_error_of_the_child(db):
    [group] = add(db, failure("a:b:c", NOW - DAY, function="send", parent_id="p"))
    top = failure("top", NOW, "child my:app:flows:p failed", queue="flows")
    middle = {"queue": "flows", "parent_id": "top", "execution_depth": 1}
    parent = failure("p", NOW + 1, "child my:app:emails:a:b:c failed", **middle)
    assert add(db, top, parent) == [group, group]
    assert first_seen(db, group) == {"emails": NOW - DAY, "flows": NOW - DAY}
    assert db.execute("select sample from error_groups").fetchall() == [(UNDEFINED,)]
    assert add(db, failure("other", NOW, "child my:app:emails:a:b:c failed")) != [group]


def test_a_released_id_leads_to_the_group_of_new_rows_within_a_limit(db, monkeypatch):
    monkeypatch.setattr(error_groups, "MAX_ALIASES", 2)
    errors = [f'No such user "{name}"' for name in ("ann", "bo", "cy")]
    groups = {add(db, failure(error, NOW, error, "send"))[0] for error in errors}
    aliases = db.execute("select alias, error_group from error_aliases where kind = 'released'")
    [group] = groups
    assert set(aliases) == {(fingerprint(error)[0], group) for error in errors[:2]}


def in_group(db, group, table=JOBS):
    keys = search.matches(db, table, OneOf("error_group", (group,)), 100)
    sql = f"select id from {table.name} where seq = ?"
    return sorted(db.execute(sql, (key,)).fetchone()[0] for key in list(keys))


@pytest.mark.parametrize("table", [JOBS, ATTEMPTS, UNFINISHED], ids=lambda table: table.name)
def test_a_released_id_selects_only_its_own_rows_of_a_wider_group(db, table):
    errors = {name: f'No such user "{name}"' for name in ("ann", "bo")}
    for name, error in errors.items():
        job = unfinished(name, "retrying", NOW, last_error=error, attempts=1)
        tries = [attempt(job, 1, NOW, error)]
        store.commit(db, Batch([failure(name, NOW, error, queue="q")], attempts=tries))
        store.commit(db, Batch(changes=[job]))
    assert in_group(db, group_of(errors["ann"]).id, table) == ["ann", "bo"]
    for name, error in errors.items():
        assert in_group(db, fingerprint(error)[0], table) == [name]


def test_either_id_selects_the_rows_from_before_and_after_the_upgrade(tmp_path):
    with closing(open_for_writing(Path(shutil.copy(FORMAT_1, tmp_path)))) as db:
        sql = "select id, queue, last_error, stacktrace, error_group from failures"
        id, queue, error, stacks, released = db.execute(sql).fetchone()
        assert in_group(db, released) == [id]
        again = finish("z", NOW, queue=queue, state="Failed", last_error=error, stacktrace=stacks)
        group, _ = add(db, again, failure("unrelated"))
        assert in_group(db, released) == in_group(db, group) == [id, "z"]


def test_the_upgrade_makes_no_old_error_new(tmp_path):
    path = Path(shutil.copy(FORMAT_1, tmp_path))
    sql = """select queue, last_error, stacktrace, error_group, finished_at
    from job_records where error_group != '' order by seq"""
    with closing(peek(path)) as released:
        old = released.execute(sql).fetchall()
    assert old
    with closing(open_for_writing(path)) as db:
        assert db.execute(sql).fetchall() == old
        for number, (queue, error, stacks, released_id, at) in enumerate(old):
            assert first_seen(db, released_id)[queue] <= at
            again = {"state": "Failed", "last_error": error, "stacktrace": stacks}
            for name in (queue, "elsewhere"):
                [group] = add(db, finish(f"again-{number}", NOW, queue=name, **again))
            assert first_seen(db, group)[queue] <= at
            assert first_seen(db, group)["elsewhere"] == NOW
            assert (released_id, group) in set(db.execute("select * from error_successors"))
        db.execute("insert into jobs_fts (jobs_fts, rank) values ('integrity-check', 1)")


def test_a_purge_reaches_the_sample_of_each_queue(db):
    add(db, failure(1, NOW - 2, "No user ann@example.com", "send", queue="orders"))
    add(db, failure(2, NOW - 1, "No user zq@example.com", "send", queue="orders"))
    add(db, failure(3, NOW - DAY * 9, "No user zq@example.com", "send", queue="swept"))
    add(db, failure(4, NOW, "No user bo@example.com", "send"))
    db.execute("update error_queues set sample = 'zq' where queue = 'emails'")
    erasure = Erasure(Filters(q="zq"))
    purge.erase(db, find(db, erasure), erasure)
    assert dict(db.execute("select queue, sample from error_queues")) == {
        "emails": "No user bo@example.com",
        "orders": "No user ann@example.com",
        "swept": "",
    }
    [(pattern,)] = db.execute("select pattern from error_groups")
    assert pattern == "TypeError: No user <email> (send in mail.js)"


def test_queues_and_aliases_expire(db):
    add(db, failure(1, NOW, function="send"))
    add(db, failure(2, NOW + 50 * DAY, function="send", queue="orders"))
    sum(Retention(db, Settings()).sweep(NOW + 100 * DAY))
    assert db.execute("select queue from error_queues").fetchall() == [("orders",)]
    assert db.execute("select 1 from error_aliases").fetchall()
    sum(Retention(db, Settings()).sweep(NOW + 200 * DAY))
    assert not db.execute("select 1 from error_queues union select 1 from error_aliases").fetchall()


@pytest.mark.parametrize("cause", ["No space left on device", "Permission denied"])
def test_a_long_error_keeps_the_cause_at_its_end(cause):
    raw = ("Command failed: ffmpeg -i a\n" + "größe = 12 kB\n" * 900 + cause).encode()
    kept = Privacy(Settings()).error(raw)
    assert len(kept.encode()) <= 4096
    assert kept.endswith(f"{cause} [cut from {len(raw)} bytes]")
    assert group_of(kept).pattern == f"Command failed: ffmpeg: {cause}"
