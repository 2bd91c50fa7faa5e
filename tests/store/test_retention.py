"""STORE_RETENTION, rows that arrive after a sweep, and the word that rows are ending early."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from collector.core.clock import DAY, HOUR, MINUTE, now_ms
from collector.core.errors import UsageError
from collector.core.settings import load
from collector.history.statement import read_coverage
from collector.model.queues import MAX_QUEUES
from collector.model.record import Batch, Cursor
from collector.query.filters import Filters
from collector.store import meta, shortage, swept
from collector.store.database import open_for_reading, open_for_writing
from collector.store.read import sqlite_history
from collector.store.read.connection import Connection
from collector.store.summary_retention import MAX_VANISHED
from collector.store.write import store
from tests.support import ROOT
from tests.support.history import attempt, finish, seed, sweep, unfinished

NOW = now_ms()
RULES = "all:billing=90d,completed:chatty-*=1h"
QUEUES = ("billing", "chatty-1", "mail")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "history.db"


def column(path, sql):
    with closing(open_for_reading(path)) as db:
        return [value for (value,) in db.execute(sql)]


def read(path, ask):
    with closing(open_for_reading(path)) as db:
        return ask(sqlite_history(Connection(db)))


def notes(path, subject="finishes", **filters):
    found = read(path, lambda history: read_coverage(history, Filters(**filters), subject))
    texts = (
        note.text(lambda ms: f"{(NOW - ms) // HOUR}h", lambda each: each.named())
        for note in (*found.warnings, *found.remarks)
    )
    return " ".join(texts)


def copy(id, finished_at, **fields):
    return finish(id, finished_at, source="backfill", stream_id=None, **fields)


def test_each_queue_keeps_its_rows_for_its_own_time(path):
    ages = {"2h": 2 * HOUR, "2d": 2 * DAY, "80d": 80 * DAY, "91d": 91 * DAY}
    places = [(f"{q} {age}", NOW - ms, q) for q in QUEUES for age, ms in ages.items()]
    completed = [finish(id, at, queue=queue) for id, at, queue in places]
    seed(
        path,
        completed + [finish(id, at, queue=queue, state="Failed") for id, at, queue in places],
        unfinished=[unfinished(id, "removed", at, queue=queue) for id, at, queue in places],
        attempts=[attempt(job, 1, job.finished_at) for job in completed],
    )
    sweep(path, NOW, STORE_RETENTION=RULES)
    billing = {"billing 2h", "billing 2d", "billing 80d"}
    assert set(column(path, "select id from jobs where state = 'Completed'")) == {
        *billing,
        "mail 2h",
    }
    as_failures = {*billing, "chatty-1 2h", "chatty-1 2d", "mail 2h", "mail 2d"}
    for rows in ("jobs where state = 'Failed'", "attempts", "unfinished"):
        assert set(column(path, f"select id from {rows}")) == as_failures
    assert "Failed attempts of the queue billing up to 2184h" in notes(path, "attempts")


def test_notes_name_only_the_queues_that_have_lost_rows(path):
    ages = (2 * HOUR, 2 * DAY)
    seed(path, [finish(ms, NOW - ms, queue=queue) for queue in QUEUES for ms in ages])
    sweep(path, NOW, STORE_RETENTION=RULES)
    assert "expired" not in notes(path, queue=("billing",))
    assert "expired" not in notes(path, queue=("mail",), since_ms=NOW - DAY)
    assert (
        "Completed jobs of the queue chatty-1 up to 2h have expired. "
        "Completed jobs of the queue mail up to 48h have expired."
    ) in notes(path)


def test_a_short_life_leaves_the_recent_trend_in_minutes(path):
    seed(path, [finish(n, NOW - n * MINUTE, queue="chatty-1") for n in range(1, 300)])
    assert sweep(path, NOW, STORE_RETENTION=RULES) == 239
    last_hours = Filters(since_ms=NOW - 5 * HOUR, until_ms=NOW)
    steps = read(path, lambda history: history.statistics.timeseries(last_hours, MINUTE)).rows
    assert [step["completed"] for step in steps].count(1) == 299


def test_trends_last_as_long_as_the_longest_rule(path):
    seed(path, [finish("1", NOW - 200 * DAY, queue=queue) for queue in QUEUES])
    sweep(path, NOW, STORE_RETENTION="all:billing=365d")
    assert sorted(column(path, "select queue from hourly_totals")) == list(QUEUES)


def test_old_rows_that_cannot_have_been_counted_are_counted_after_a_sweep(path):
    seed(
        path,
        [finish("1", NOW - 30 * HOUR, queue="mail"), finish("2", NOW - 28 * HOUR, queue="mail")],
    )
    sweep(path, NOW)
    late = [
        finish("joined later", NOW - 40 * HOUR, queue="billing"),
        copy("another queue", NOW - 29 * HOUR, queue="billing"),
        copy("before recording", NOW - 50 * HOUR, queue="mail"),
        copy("1", NOW - 30 * HOUR - 5, queue="mail"),
    ]
    assert seed(path, late)[:3] == (3, 0, 1)
    assert sweep(path, NOW) == 3
    assert seed(path, late[1:]).expired == 3
    assert column(path, "select sum(jobs) from hourly_totals") == [5]


def test_a_purged_job_stays_out_when_its_mark_has_expired(path):
    with closing(open_for_writing(path)) as db:
        db.execute("insert into purged values ('digest', 'Failed', ?1, ?1)", (NOW - 100 * DAY,))
    sweep(path, NOW)
    assert column(path, "select digest from purged") == []
    assert seed(path, [copy("1", NOW - 100 * DAY, state="Failed")]).expired == 1


def test_the_mark_of_an_older_format_holds_for_each_of_its_queues(path):
    shutil.copyfile(ROOT / "tests/frozen/format-2.db", path)
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        meta.put(db, "swept_to_Completed", 1000)
        queues = {queue for (queue,) in db.execute("select queue from jobs")}
    with closing(open_for_writing(path)) as db:
        assert dict.fromkeys(queues, range(1001)).items() <= swept.spans(db, "Completed").items()


def test_rows_that_end_early_are_told_until_the_cap_is_lifted(path):
    seed(path, [finish(n, NOW - n * HOUR) for n in range(1, 11)])
    sweep(path, NOW, STORE_MAX_ROWS=5)
    assert "deleted early, after 6 h, because the history has reached STORE_MAX_ROWS" in notes(path)
    assert "early" not in notes(path, since_ms=NOW - 5 * HOUR)
    sweep(path, NOW)
    with closing(open_for_reading(path)) as db:
        assert shortage.current(db) is None


def test_rules_as_people_type_them():
    rules = load({"STORE_RETENTION": " Failed : a:b = 1.5H, all:a*=0,"}).store_retention
    assert rules == (("failed", "a:b", 90 * MINUTE), ("all", "a*", 0))


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("billing=90d", "all, completed or failed"),
        ("all:billing=90", "a time in m, h, d or w"),
        ("all:billing=3M", "a time in m, h, d or w"),
        ("all:billing=1m", "5m or more"),
        ("all:*=1d,failed:billing=90d", "failed:billing=90d never would"),
        ("failed:b*=1d,completed:b*=1d,all:billing=90d", "never would"),
    ],
)
def test_a_rule_that_cannot_be_meant_is_refused(text, advice):
    with pytest.raises(UsageError, match=advice):
        load({"STORE_RETENTION": text})


def test_of_many_queues_that_are_gone_the_latest_and_those_with_rows_are_kept(path):
    seed(path, [finish("1", NOW - MINUTE, queue="task-5")])
    cursors = {
        name: Cursor(name, "bull", name, name, NOW - HOUR + n, "0-0", vanished_at=NOW - MINUTE + n)
        for n in range(MAX_QUEUES + 10)
        for name in [f"task-{n}"]
    }
    cursors["live"] = Cursor("live", "bull", "live", "live", NOW, "0-0")
    with closing(open_for_writing(path)) as db:
        db.execute("delete from streams")
        store.commit(db, Batch(cursors=cursors))
        assert store.saved_cursors(db) == list(cursors.values())[10:]
        kept = {"task-0", "task-5", *list(cursors)[-MAX_VANISHED - 1 :]}
        # A reader does not wait for the sweep, since all of them might take it too long.
        history = sqlite_history(Connection(db))
        assert {row["queue"] for row in history.coverage.queues(Filters()).rows} == kept
        assert history.coverage.starts().keys() == kept - {"task-5"}
        assert history.coverage.known_queues(("task-7", "nowhere")) == {"task-7"}
        assert not [text for text in read_coverage(history, Filters()).texts() if "copied" in text]
    sweep(path, NOW)
    assert set(column(path, "select queue from streams")) == kept
