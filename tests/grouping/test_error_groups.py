"""One cause has one group in every table, and is new in a queue only once."""

import itertools
import json
import string

import pytest

from collector.core.clock import DAY, HOUR
from collector.core.settings import Settings
from collector.grouping.groups import group_of
from collector.grouping.templates import LEAST_MESSAGES
from collector.model.record import Attempt, Batch, Unfinished
from collector.query.erasure import Erasure
from collector.query.filters import Filters
from collector.query.tree import OneOf
from collector.redaction.privacy import Privacy
from collector.store.purge import erase as purge
from collector.store.purge.scan import find
from collector.store.retention import Retention
from collector.store.search import search
from collector.store.search.searched_tables import ATTEMPTS, JOBS, UNFINISHED
from collector.store.write import store
from collector.store.write.new_errors import MAX_GROUPS
from tests.support.history import attempt, finish, unfinished

NOW = 1_900_000_000_000
UNDEFINED = "Cannot read properties of undefined (reading 'id')"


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


def names(count):
    letters = itertools.product("hklmnprstvwz", "aeiou", string.ascii_lowercase, "aeiou", "nr")
    return ["".join(each) for each in itertools.islice(letters, count)]


def test_an_error_is_one_group_whether_or_not_its_first_throw_has_a_stack(db):
    errors = [f"The {name} service is down" for name in names(18)]
    removed = add(db, *(failure(n, NOW, error) for n, error in enumerate(errors)))
    for at in (NOW + 1, NOW + 2):
        retried = add(db, *(failure(f"{at}-{e}", at, e, "send") for e in errors))
        assert retried == removed
    assert db.execute("select count(*) from error_queues").fetchone() == (18,)
    assert add(db, failure("elsewhere", NOW + 3, errors[0], "bill")) != removed[:1]


def test_a_value_of_the_payload_leaves_one_group_in_every_table(db):
    for at, slug in enumerate(("photo-sale", "acme"), NOW):
        error, data = f"Workspace {slug} not found", {"slug": slug}
        job = unfinished(slug, "retrying", at, last_error=error, attempts=1, data=data)
        store.commit(db, Batch(changes=[job], attempts=[attempt(job, 1, at, error)]))
        store.commit(db, Batch(attempts=[attempt(job, 2, at + 5, error)]))
        add(db, failure(f"{slug}-2", at, error, data=data))
    add(db, failure("missed", NOW + 9, "Workspace globex not found", data=""))
    [(group, pattern)] = db.execute("select id, pattern from error_groups")
    assert pattern == "Workspace <value> not found"
    assert [len(in_group(db, group, table)) for table in (JOBS, ATTEMPTS, UNFINISHED)] == [3, 4, 2]


@pytest.mark.parametrize("function", [None, "send"])
@pytest.mark.parametrize(("first", "groups"), [(0, 1), (30, LEAST_MESSAGES)])
def test_a_place_that_throws_many_messages_with_one_word_changed_has_one_cause(
    db, function, first, groups
):
    errors = [f"Unknown account {name}" for name in names(1200)] + ["Unknown account Ann Lee"]
    jobs = [failure(n, NOW + n, e, function, data="{}") for n, e in enumerate(errors)]
    for batch in (*([job] for job in jobs[:first]), jobs[first:-2], jobs[-2:-1], jobs[-1:]):
        [*_, group] = add(db, *batch)
    assert db.execute("select count(*) from error_groups").fetchone() == (groups,)
    assert first_seen(db, group) == {"emails": NOW}
    assert add(db, failure("removed", NOW + DAY, "Unknown account bo", data="{}")) == [group]
    assert add(db, failure("other", NOW + DAY, "Unknown plan gold", data="{}")) != [group]


def test_many_status_codes_stay_apart(db):
    jobs = [failure(code, NOW, f"Failed with status {code}", "send") for code in range(400, 430)]
    assert len(set(add(db, *jobs))) == 30


def test_a_queue_uses_up_only_its_own_groups_and_only_for_a_day(db):
    noise = [failure(n, NOW, f"{n} or {n[::-1]}") for n in names(MAX_GROUPS + 5)]
    assert add(db, *noise).count("other") == 5
    assert add(db, failure(1, NOW + 1)) == ["other"]
    assert add(db, failure(2, NOW + 1, queue="orders")) == [group_of(UNDEFINED).id]
    assert add(db, failure(3, NOW + DAY + HOUR)) == [group_of(UNDEFINED).id]


def in_group(db, group, table=JOBS):
    keys = search.matches(db, table, OneOf("error_group", (group,)), 100)
    sql = f"select id from {table.name} where seq = ?"
    return sorted(db.execute(sql, (key,)).fetchone()[0] for key in list(keys))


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


def test_a_purge_puts_no_other_jobs_value_into_a_pattern(db):
    for slug in ("acme", "globex"):
        add(db, failure(slug, NOW, f"No workspace {slug}", "load", data={"slug": slug}))
    erasure = Erasure(Filters(q="globex"))
    purge.erase(db, find(db, erasure), erasure)
    assert db.execute("select pattern, sample from error_groups").fetchall() == [
        ("TypeError: No workspace <value> (load in mail.js)", "No workspace acme")
    ]


def test_queues_and_earlier_ids_expire(db):
    add(db, failure(1, NOW, function="send"))
    add(db, failure(2, NOW + 50 * DAY, function="send", queue="orders"))
    sum(Retention(db, Settings()).sweep(NOW + 100 * DAY))
    assert db.execute("select queue from error_queues").fetchall() == [("orders",)]
    db.execute("insert into earlier_groups select 'earlier', id from error_groups")
    sum(Retention(db, Settings()).sweep(NOW + 101 * DAY))
    assert db.execute("select 1 from earlier_groups").fetchall()
    sum(Retention(db, Settings()).sweep(NOW + 200 * DAY))
    assert not db.execute(
        "select 1 from error_queues union select 1 from earlier_groups"
    ).fetchall()


@pytest.mark.parametrize("cause", ["No space left on device", "Permission denied"])
def test_a_long_error_keeps_the_cause_at_its_end(cause):
    raw = ("Command failed: ffmpeg -i a\n" + "größe = 12 kB\n" * 900 + cause).encode()
    kept = Privacy(Settings()).error(raw)
    assert len(kept.encode()) <= 4096
    assert kept.endswith(f"{cause} [cut from {len(raw)} bytes]")
    assert group_of(kept).pattern == f"Command failed: ffmpeg: {cause}"
