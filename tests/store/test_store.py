"""One row per finish, and an index and totals that always agree with the rows."""

import itertools
import random

import pytest

from collector.core.clock import DAY, HOUR, MINUTE
from collector.core.settings import Settings
from collector.model import histogram
from collector.model.record import Batch
from collector.query.erasure import Erasure
from collector.query.filters import Filters
from collector.store.database import bytes_in_use, transaction
from collector.store.purge import erase as purge
from collector.store.purge.scan import Matches
from collector.store.retention import Retention
from collector.store.write import new_errors, rows, store, totals
from tests.support.history import finish, random_finishes

NOW = 1_767_225_600_000


def add(db, *records):
    return store.commit(db, Batch(list(records)))


def sweep(db, now=NOW, **settings):
    return sum(Retention(db, Settings(**settings)).sweep(now))


def column(db, sql):
    return [value for (value,) in db.execute(sql)]


def copy(*arguments, **fields):
    return finish(*arguments, **{"source": "repair", "stream_id": None} | fields)


def assert_consistent(db):
    db.execute("insert into jobs_fts (jobs_fts, rank) values ('integrity-check', 1)")
    assert set(column(db, "select seq from jobs")) == set(column(db, "select seq from job_details"))
    assert not column(db, "select seq from jobs where seq >> 10 != finished_at")
    splits = {
        "error": "'', error_group, count(*) from jobs",
        "name": "name, '', count(*) from jobs",
        "both": "name, error_group, count(*) from jobs where error_group != ''",
    }
    for span, (split, source) in itertools.product(totals.SPANS, splits.items()):
        counted = db.execute(
            f"select finished_at / ?1 * ?1, state, queue, {source} group by 1, 2, 3, 4, 5", (span,)
        )
        kept = db.execute(
            "select start, state, queue, name, error_group, stored from totals"
            " where split = ? and span = ? and stored != 0",
            (split, span),
        )
        assert sorted(kept) == sorted(counted)


@pytest.mark.parametrize("seed", range(4))
def test_index_and_totals_survive_any_mix_of_writes_and_deletes(db, seed):
    chance = random.Random(seed)
    texts = ['{"a":"x\\ny"}', '{"a":"Crème 北京"}', '{"a":"\\ud800"}', '"plain"', ""]
    seen = 0
    for step in range(12):
        now = NOW + step * HOUR
        records = random_finishes(60, now - 5 * HOUR, 5 * HOUR, seed=chance.random())
        for record in records:
            record.data, record.id = chance.choice(texts), f"{step}-{record.id}"
        seen += add(db, *records).new
        if chance.random() < 0.4:
            with transaction(db):
                rows.delete(db, chance.sample(column(db, "select seq from jobs"), 5))
        sweep(
            db,
            now,
            store_completed_ttl_hours=chance.choice([0, 2.5]),
            store_failed_ttl_hours=chance.choice([0, 6]),
            store_max_rows=chance.choice([0, 90]),
            store_sweep_batch=17,
        )
        assert_consistent(db)
    assert column(db, "select sum(jobs) from hourly_totals") == [seen]


@pytest.mark.parametrize("seed", range(3))
def test_what_was_seen_survives_late_rows_folding_and_purges(db, monkeypatch, seed):
    monkeypatch.setattr(totals, "NAMES_KEPT", 3)
    chance = random.Random(seed)
    seen = []
    for step in range(8):
        now = NOW + step * HOUR
        records = random_finishes(250, now - 3 * HOUR, 3 * HOUR, seed=chance.random())
        for record in records:
            record.id, record.queue = f"{step}-{record.id}", "emails"
            record.name = chance.choice(["common", "__other__", f"rare{chance.randrange(30)}"])
            record.payload = chance.choice(["full", "cut", "missed"])
        with transaction(db):
            seen += rows.add(db, records).new
        name = f"rare{step}"
        doomed = column(db, f"select seq from jobs where name = '{name}'")
        assert doomed
        purge.erase(db, Matches(doomed), Erasure(Filters(name=(name,))))
        assert not column(db, f"select 1 from totals where name = '{name}'")
        sweep(db, now, store_completed_ttl_hours=1.5, store_failed_ttl_hours=4, store_sweep_batch=9)
        assert_consistent(db)

    kept = column(db, "select count(*) from jobs where payload != 'missed'")
    for split in ("error", "name"):
        hours = f"totals where split = '{split}' and span = {HOUR}"
        assert column(db, f"select sum(with_payload) from {hours}") == kept
    for split, start, state, *figures, samples in db.execute(
        "select split, start, state, sum(seen), sum(errored), sum(run_count), sum(run_sum),"
        " max(run_max), cast(group_concat(run_histogram, '') as blob)"
        f" from totals where span = {HOUR} group by 1, 2, 3"
    ):
        jobs = [job for job in seen if job.state == state and 0 <= job.finished_at - start < HOUR]
        jobs = [job for job in jobs if job.last_error or split != "both"]
        times = [job.duration_ms for job in jobs if job.duration_ms is not None]
        errored = sum(bool(job.last_error) for job in jobs)
        assert figures == [len(jobs), errored, len(times), sum(times), max(times, default=0)]
        buckets = bytes(map(histogram.bucket, times)) if split == "name" else b""
        assert histogram.compacted(samples or b"") == histogram.compacted(buckets)
    assert column(db, "select sum(jobs) from hourly_totals") == [len(seen)]


def test_an_id_is_not_a_key(db):
    add(db, finish("1", NOW), finish("1", NOW, queue="other"), finish("1", NOW, stream_id="x"))
    add(db, finish("1", NOW + 5, state="Failed"))
    assert column(db, "select count(*) from jobs") == [4]


def test_finishes_beyond_a_full_millisecond_take_the_next(db):
    add(db, finish("later", NOW + 1))
    add(db, *(finish(n, NOW) for n in range(1030)))
    counts = db.execute("select finished_at - ?, count(*) from jobs group by 1", (NOW,))
    assert counts.fetchall() == [(0, 1024), (1, 7)]
    assert_consistent(db)


SAME_FINISH = {
    "by finishedOn": lambda: (finish("1", NOW), copy("1", NOW)),
    "hash was gone": lambda: (finish("1", NOW + 40, finished_on=None), copy("1", NOW)),
    "import without a time": lambda: (finish("1", NOW), copy("1", NOW - 900, finished_on=None)),
    "clock years behind": lambda: (
        finish("1", NOW, finished_on=NOW - 900 * DAY),
        copy("1", NOW - 900 * DAY),
    ),
    "two copies": lambda: (copy("1", NOW, source="import"), copy("1", NOW)),
}


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
@pytest.mark.parametrize("case", SAME_FINISH)
def test_either_order_of_arrival_gives_one_row_that_keeps_its_source(db, case, order):
    first, second = (SAME_FINISH[case]()[index] for index in order)
    add(db, first)
    assert add(db, second).known == 1
    assert add(db, SAME_FINISH[case]()[1]).known == 1
    assert column(db, "select source from jobs") == [first.source]


def test_near_matches_pair_off_one_to_one(db):
    add(db, finish("1", NOW + 10, finished_on=None))
    add(db, copy("1", NOW), copy("1", NOW + MINUTE))
    add(db, copy("1", NOW + 2 * MINUTE), copy("1", NOW + 5, state="Failed"))
    assert column(db, f"select finished_on - {NOW} from jobs order by seq") == [
        5,
        0,
        MINUTE,
        2 * MINUTE,
    ]


def test_each_state_has_its_own_time_to_live(db):
    ages = itertools.product(("Completed", "Failed"), (23, 25, 335, 337))
    add(db, *(finish(f"{s}-{hours}", NOW - hours * HOUR, state=s) for s, hours in ages))
    assert sweep(db) == 4
    assert column(db, "select id from jobs order by id") == [
        *("Completed-23", "Failed-23", "Failed-25", "Failed-335")
    ]


def test_what_was_swept_is_not_stored_or_counted_again(db):
    add(db, finish("1", NOW - 30 * HOUR))
    sweep(db)
    assert add(db, copy("1", NOW - 30 * HOUR)).expired == 1
    assert column(db, "select sum(jobs) from hourly_totals") == [1]


def test_row_cap_keeps_the_newest_in_small_steps(db):
    add(db, *(finish(n, NOW - n, state=("Completed", "Failed")[n % 2]) for n in range(100)))
    steps = list(Retention(db, Settings(store_max_rows=10, store_sweep_batch=25)).sweep(NOW))
    assert [step for step in steps if step] == [25, 25, 25, 15]
    assert column(db, "select id from jobs order by seq desc") == [str(n) for n in range(10)]


def test_byte_cap_evicts_completed_first_and_the_file_shrinks(db):
    chance = random.Random(1)
    for start in range(0, 6000, 500):
        records = [
            finish(
                n,
                NOW - HOUR + n,
                state="Failed" if n % 20 == 0 else "Completed",
                data=[chance.randbytes(12).hex() for _ in range(20)],
            )
            for n in range(start, start + 500)
        ]
        add(db, *records)
    cap = bytes_in_use(db) // 2
    sweep(db, store_max_bytes=cap)
    assert 0.7 * cap < bytes_in_use(db) <= cap
    assert column(db, "select page_count * 8192 from pragma_page_count")[0] < 1.2 * cap
    assert column(db, "select count(*) from jobs where state = 'Failed'") == [300]
    assert column(db, "select id from jobs order by seq desc limit 1") == ["5999"]
    assert_consistent(db)


def test_the_index_stays_small_while_retention_deletes_as_fast_as_rows_arrive(db):
    sizes = []
    for step in range(35):
        add(db, *random_finishes(50, NOW + step * MINUTE, MINUTE, seed=step))
        sweep(db, store_max_rows=500)
        sizes += column(db, "select sum(length(block)) from jobs_fts_data")
    assert max(sizes) < 2 * sizes[9]
    assert_consistent(db)


def test_trends_outlive_rows_with_rare_names_folded_and_then_expire(db):
    old = NOW - 50 * HOUR
    add(db, *(finish(n, old + n, name=f"unique-{n}") for n in range(500)))
    add(db, *(finish(f"c{n}", old + n, name="zz-common", last_error="Boom") for n in range(3)))
    add(db, finish("next-hour", old + HOUR))
    sweep(db, store_sweep_batch=64)
    counts = dict(db.execute("select name, jobs from hourly_totals where hour_ms = ?", (old,)))
    assert (len(counts), counts["zz-common"], counts["__other__"]) == (101, 3, 401)
    assert column(db, f"select 1 from totals where span = {MINUTE} and start < {old + HOUR}") == []
    assert column(db, "select first_seen from error_groups") == [old]

    sweep(db, NOW + 91 * DAY)
    assert column(db, "select 1 from totals union all select 1 from error_groups") == []


def test_rare_names_are_folded_in_the_trends_of_errors_too(db):
    old = NOW - 50 * HOUR
    add(
        db, *(finish(n, old + n, name=f"n{n:03}", last_error=f"{'AB'[n % 2]}!") for n in range(500))
    )
    add(db, finish("next-hour", old + HOUR))
    sweep(db, store_sweep_batch=7)
    for split in ("name", "both"):
        sql = "select name, sum(seen) from totals where split = ? and start = ? group by name"
        counts = dict(db.execute(sql, (split, old)))
        assert counts == {f"n{n:03}": 1 for n in range(100)} | {"__other__": 400}


def test_a_histogram_does_not_grow_with_its_jobs(db):
    for step in range(30):
        add(db, *(finish(f"{step}-{n}", NOW + step, duration_ms=n % 9) for n in range(100)))
    stored = column(db, "select run_histogram from totals where split = 'name'")
    assert [len(kept) < 400 for kept in stored] == [True] * len(totals.SPANS)
    assert [histogram.percentiles(kept, [50, 99]) for kept in stored] == [[4, 8]] * len(stored)


def test_error_groups_are_capped(db, monkeypatch):
    monkeypatch.setattr(new_errors, "MAX_GROUPS", 2)
    add(db, *(finish(n, NOW + n, last_error=text) for n, text in enumerate("ABCDA")))
    groups = column(db, "select error_group from jobs order by seq")
    assert groups[2:] == ["other", "other", groups[0]]
    assert groups[0] != groups[1]
