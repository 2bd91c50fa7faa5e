"""Retention and the caps, for unfinished jobs, attempts and finishes of mixed sizes."""

import json
import random
from contextlib import closing

import pytest

from collector.core.clock import DAY, HOUR
from collector.core.settings import Settings
from collector.model.record import Attempt, Batch, Gap, Gone, Unfinished
from collector.store import indexes
from collector.store.database import bytes_in_use
from collector.store.retention import Retention
from collector.store.write import store, unfinished
from tests.support.history import finish, open_history

NOW = 1_767_225_600_000


@pytest.fixture
def db(tmp_path):
    with closing(open_history(tmp_path / "history.db")) as db:
        yield db
        for index in indexes.ALL:
            fts = f"{index.table}_fts"
            db.execute(f"insert into {fts} ({fts}, rank) values ('integrity-check', 1)")
        counted = "select queue, status, count(*), sum(bytes) from unfinished group by 1, 2"
        assert set(db.execute("select * from unfinished_totals where jobs")) == set(
            db.execute(counted)
        )


def job(id, status="waiting", at=NOW, **fields):
    known = {"name": "send", "opts": "{}", "payload": "full", "data": "{}", "created_at": at}
    return Unfinished(
        "emails", str(id), status=status, status_since=at, seen_at=at, **known | fields
    )


def attempt(id, at):
    return Attempt("emails", str(id), "send", at, "", 1, "retried", at, at, "", "Boom", "", f"{id}")


def sweep(db, **settings):
    sum(Retention(db, Settings(**settings)).sweep(NOW))


def ids(db, table):
    return [id for (id,) in db.execute(f"select id from {table} order by seq")]


def text(chance, size):
    return json.dumps([chance.randbytes(6).hex() for _ in range(size // 15)])


def test_only_jobs_that_will_never_finish_expire(db):
    old, older = NOW - 2 * DAY, NOW - 15 * DAY
    changes = [job("open", at=older), job("repeat", "deduplicated", old)]
    changes += [job("removed", "removed", old), job("long gone", "vanished", older)]
    store.commit(db, Batch(changes=changes, attempts=[attempt("kept", old), attempt("old", older)]))
    sweep(db)
    assert (ids(db, "unfinished"), ids(db, "attempts")) == (["open", "removed"], ["kept"])


def test_a_backlog_takes_at_most_half_of_the_byte_cap(db):
    chance, settings = random.Random(1), Settings(store_max_bytes=4 * 2**20)
    store.commit(db, Batch([finish(n, NOW - n, data=text(chance, 600)) for n in range(500)]))
    backlog = [job(n, data=text(chance, 600)) for n in range(5000)]
    store.commit(
        db, Batch(changes=[*backlog, job("runs", "active")]), limit=unfinished.limit(settings)
    )
    assert db.execute("select left_out_at from unfinished_scans").fetchall() == [(NOW,)]
    sweep(db, store_max_bytes=settings.store_max_bytes)
    kept = ids(db, "unfinished")
    assert kept == [*map(str, range(len(kept) - 1)), "runs"]
    assert 500 < len(kept) < 5000
    assert len(ids(db, "jobs")) == 500


@pytest.mark.parametrize("large_ones_are", ["oldest", "newest", "mixed"])
def test_the_byte_cap_leaves_about_nine_tenths_whatever_the_row_sizes(db, large_ones_are):
    chance = random.Random(2)
    sizes = [20_000] * 45 + [300] * 850
    sizes = {"oldest": sizes, "newest": sizes[::-1], "mixed": chance.sample(sizes, len(sizes))}
    rows = enumerate(sizes[large_ones_are])
    store.commit(
        db, Batch([finish(n, NOW - HOUR + n, data=text(chance, size)) for n, size in rows])
    )
    cap = int(bytes_in_use(db) * 0.95)
    sweep(db, store_max_bytes=cap)
    assert 0.82 * cap < bytes_in_use(db) <= cap


@pytest.mark.parametrize(
    ("row", "later", "gap", "is_same_job"),
    [
        ({}, {}, None, True),
        ({}, {}, "trimmed", True),
        ({}, {}, "reset", False),
        ({"has_custom_id": True}, {}, None, True),
        ({"has_custom_id": True}, {}, "trimmed", False),
        ({"added_event": "1-0"}, {"added_event": "1-0"}, "reset", True),
        ({"added_event": "1-0"}, {"added_event": "2-0"}, None, False),
        ({}, {"added_event": "2-0"}, None, False),
    ],
)
def test_a_finish_takes_a_stored_payload_only_if_it_is_surely_its_own(
    db, row, later, gap, is_same_job
):
    store.commit(db, Batch(changes=[job("7", data='"stored"', **row)]))
    record = finish("7", NOW + 9, data="", opts="", payload="missed", finished_on=None, **later)
    gaps = [Gap("emails", NOW + 1, NOW + 5, gap, None)] if gap else []
    store.commit(db, Batch([record], gaps, changes=[record]))
    assert db.execute("select data from job_details").fetchall() == [('"stored"' * is_same_job,)]
    assert db.execute("select status from unfinished").fetchall() == [("vanished",)] * (
        not is_same_job
    )


def test_news_that_a_job_is_gone_does_not_undo_a_later_event(db):
    gone = [Gone("emails", id, NOW + 5, has_vanished=True) for id in "ab"]
    store.commit(db, Batch(changes=[job("a"), job("b", at=NOW + 9), *gone]))
    assert db.execute("select status from unfinished").fetchall() == [("vanished",), ("waiting",)]


def test_a_vanished_job_does_not_come_back_with_its_replayed_events(db):
    first, second = job("a", added_event="1-0"), job("a", at=NOW + 5, added_event="2-0")
    store.commit(db, Batch(changes=[first, Gone("emails", "a", NOW + 5, has_vanished=True)]))
    store.commit(db, Batch(changes=[first]))
    store.commit(db, Batch(changes=[second]))
    rows = db.execute("select added_event, status from unfinished").fetchall()
    assert rows == [("1-0", "vanished"), ("2-0", "waiting")]
