"""Storms, spikes and new errors on replayed traffic, with the real thresholds."""

import itertools
import json
import math

import pytest

from collector.core.clock import DAY, HOUR, MINUTE, SECOND
from collector.grouping.groups import remainder_of
from collector.history.incidents import has_various_errors
from collector.model.record import Batch, Gap
from collector.store.write import store
from collector.tracking.merge import WITHHELD_ERROR
from tests.incidents.replay import MIDNIGHT, REFUSED, USUAL, Replay
from tests.support.history import sweep

BUG = "Cannot read properties of undefined (reading 'id')"


def healthy(replay, duration=10 * MINUTE, **options):
    return replay.run(duration, lambda: replay.work("mail", 2, **options), 30 * SECOND)


@pytest.fixture(scope="module")
def warm(tmp_path_factory):
    """Ten healthy minutes."""
    replay = Replay(tmp_path_factory.mktemp("warm") / "history.db")
    healthy(replay)
    yield replay
    replay.db.close()


def failing(replay, error=USUAL[2], share=1):
    return lambda: replay.work("mail", 2, share, 0, [error])


def storm(replay):
    ids = (f"hook-{n}" for n in itertools.count())
    return lambda: [replay.throw("mail", REFUSED, next(ids)) for _ in range(10)]


def kinds(incidents):
    return [(each["kind"], each["closed_at"] is None) for each in incidents]


def test_a_healthy_day_opens_none(replay):
    def day():
        rhythm = 1.05 - math.cos(2 * math.pi * (replay.now % DAY) / DAY)
        replay.work("mail", 0.2 * rhythm)
        replay.work("reports", 0.01 * rhythm)
        replay.work("crawler", 0.02 * rhythm, failing=0.3, retrying=0.6)

    assert replay.run(DAY, day, 4 * MINUTE) == []
    [(failed, finishes)] = replay.db.execute(
        "select sum(state = 'Failed'), count(*) from jobs where queue = 'mail'"
    )
    assert finishes > 15_000
    assert failed / finishes == pytest.approx(0.03, abs=0.005)
    # The rules were awake: the same history shows an outage at once.
    assert kinds(replay.run(MINUTE, failing(replay))) == [("failure_spike", True)]


def test_a_storm_opens_within_a_minute_and_closes_when_jobs_succeed(replay, warm):
    replay.become(warm)
    [incident] = replay.run(MINUTE, storm(replay))
    assert (incident["kind"], incident["queue"]) == ("retry_storm", "mail")
    assert incident["summary"] == (
        "mail: 120 jobs are retrying on connect ECONNREFUSED <address>:443, since 4 Oct 00:10 UTC"
    )
    group, since = incident["error_group"], incident["started_at"]
    assert incident["url"] == f"/console?queue=mail&error_group={group}&since_ms={since}"
    assert since == pytest.approx(MIDNIGHT + 10 * MINUTE, abs=2 * SECOND)

    # The jobs are in a long backoff, and nothing shows that the outage is over.
    assert kinds(replay.run(30 * MINUTE, step=MINUTE)) == [("retry_storm", True)]
    for n in range(120):
        replay.finish("mail", id=f"hook-{n}")
    [closed] = healthy(replay, 3 * MINUTE)
    assert closed["closed_at"]
    assert closed["summary"] == (
        "mail: 120 jobs were retrying on connect ECONNREFUSED <address>:443, "
        "from 4 Oct 00:10 to 00:11 UTC"
    )


def test_a_storm_whose_jobs_then_fail_stays_one_incident(replay, warm):
    replay.become(warm)
    replay.run(MINUTE, storm(replay))
    [incident] = replay.run(2 * MINUTE, failing(replay, REFUSED))
    assert "120 jobs are retrying and 240 jobs have failed on connect" in incident["summary"]


@pytest.mark.parametrize("share", [0.25, 1])
def test_a_usual_error_that_becomes_common_is_a_spike(replay, share):
    healthy(replay, 30 * MINUTE)
    [incident] = replay.run(MINUTE, failing(replay, share=share))
    assert (incident["kind"], incident["subject"]) == ("failure_spike", "Card declined")


def test_a_long_outage_does_not_become_usual_or_hide_the_next(replay, warm):
    replay.become(warm)
    outage = lambda: replay.work("mail", 0.1, 1, 0, [REFUSED])  # noqa: E731
    assert kinds(replay.run(3 * HOUR, outage, 3 * MINUTE)) == [("failure_spike", True)]
    assert kinds(healthy(replay, 40 * MINUTE)) == [("failure_spike", False)]
    second = replay.run(MINUTE, failing(replay, REFUSED, 0.5))
    assert kinds(second) == [("failure_spike", False), ("failure_spike", True)]


def test_an_outage_that_comes_and_goes_has_one_relapse_that_is_slow_to_close(replay, warm):
    replay.become(warm)
    for _ in range(5):
        replay.run(MINUTE, failing(replay), 15 * SECOND)
        healthy(replay, 5 * MINUTE)
    first, relapse = replay.incidents()
    assert (relapse["closed_at"], relapse["follows"]) == (None, first["incident_id"])
    assert kinds(healthy(replay, 15 * MINUTE)) == [("failure_spike", False)] * 2


def test_two_causes_are_two_incidents(replay, warm):
    replay.become(warm)
    found = replay.run(MINUTE, lambda: replay.work("mail", 4, 1, 0, USUAL[1:]))
    assert len({each["subject"] for each in found}) == len(found) == 2


def test_one_outage_that_is_thrown_in_two_places_is_one_incident(replay, warm):
    def outage():
        for function in ("charge", "refund") * 5:
            stack = f"Error: {REFUSED}\n    at {function} (/app/billing.js:7:1)"
            replay.finish("mail", REFUSED, final_stack=stack, stacktrace=json.dumps([stack]))

    replay.become(warm)
    [incident] = replay.run(MINUTE, outage)
    assert incident["summary"].startswith("mail: 120 jobs have failed on connect ECONNREFUSED")
    assert not has_various_errors(incident)
    groups = "select count(*) from error_groups where pattern like 'connect%'"
    assert list(replay.db.execute(groups)) == [(2,)]


def test_errors_that_all_differ_are_one_incident(replay, warm):
    replay.become(warm)
    words = map("".join, itertools.product("ghjklmnp", repeat=4))
    # Messages that differ in one word alone would become one error.
    texts = (f"No {word} in {next(words)}" for word in words)
    errors = lambda: [replay.finish("mail", next(texts)) for _ in range(10)]  # noqa: E731
    [incident] = replay.run(2 * MINUTE, errors)
    assert "jobs have failed on various errors" in incident["summary"]
    assert "errored=true" in incident["url"]
    assert has_various_errors(incident)


def test_a_new_error_is_new_per_queue_and_becomes_a_spike_in_place(replay):
    def traffic():
        replay.work("mail", 2)
        replay.finish("orders", BUG * (replay.chance.random() < 0.5))

    replay.run(20 * MINUTE, traffic, 30 * SECOND)
    for _ in range(3):
        replay.finish("mail", BUG)
    [incident] = replay.run(MINUTE, traffic)
    assert (incident["kind"], incident["queue"]) == ("new_error", "mail")
    assert incident["summary"].startswith("mail: 3 jobs have thrown a new error, Cannot read")
    assert kinds(replay.run(MINUTE, failing(replay, BUG))) == [("failure_spike", True)]


def test_a_new_error_shows_in_a_short_history_and_closes_when_it_stops(replay):
    healthy(replay, MINUTE)
    for _ in range(4):
        replay.finish("mail", BUG)
    assert kinds(healthy(replay, MINUTE)) == [("new_error", True)]
    assert kinds(healthy(replay, 4 * MINUTE)) == [("new_error", False)]


def test_errors_that_were_withheld_are_no_new_error(replay):
    healthy(replay, MINUTE)
    for _ in range(4):
        replay.finish("mail", WITHHELD_ERROR)
    assert healthy(replay, MINUTE) == []


def test_a_queue_that_only_ever_failed_is_reported(replay):
    assert kinds(replay.run(MINUTE, failing(replay))) == [("failure_spike", True)]


@pytest.mark.parametrize("share", [0.03, 0.5])
def test_the_first_start_is_quiet(replay, share):
    assert replay.run(5 * MINUTE, lambda: replay.work("mail", 4, share, share)) == []


def test_one_job_that_keeps_throwing_is_quiet(replay, warm):
    replay.become(warm)
    assert replay.run(3 * MINUTE, lambda: replay.throw("mail", BUG, "poison")) == []


def polling(replay):
    """Each job throws at every step for a minute, and then completes."""
    runs, ids = {}, itertools.count()

    def step():
        runs[f"poll-{next(ids)}"] = 0
        for id in list(runs):
            runs[id] += 1
            if runs[id] > 12 and step.is_ready:
                replay.finish("mail", id=id, attempts=runs.pop(id), last_error="Not ready")
            else:
                replay.throw("mail", "Not ready", id)

    step.is_ready = True
    return step


@pytest.mark.parametrize("past", [0, 5 * MINUTE])
def test_polling_by_throwing_is_quiet_once_jobs_complete_and_until_they_cease_to(replay, past):
    healthy(replay, past)
    jobs = polling(replay)
    assert kinds(replay.run(5 * MINUTE, jobs)) == [("retry_storm", False)]
    assert len(replay.run(3 * MINUTE, jobs)) == 1
    jobs.is_ready = False
    assert kinds(replay.run(6 * MINUTE, jobs))[1:] == [("retry_storm", True)]


def test_a_flaky_dependency_is_a_storm_though_every_job_gets_through(replay, warm):
    waiting, ids = {}, itertools.count()

    def flaky():
        waiting.update((f"job-{next(ids)}", 0) for _ in range(15))
        for id in list(waiting):
            waiting[id] += 1
            if replay.chance.random() < 0.7:
                replay.throw("mail", REFUSED, id)
            else:
                runs = waiting.pop(id)
                replay.finish("mail", id=id, attempts=runs, last_error=REFUSED * (runs > 1))

    replay.become(warm)
    [incident] = replay.run(5 * MINUTE, flaky)
    assert (incident["kind"], incident["seen_at"]) == ("retry_storm", replay.now)


def test_a_thin_queues_storm_is_over_when_nothing_retries(replay):
    ids, step = [], 25 * SECOND
    replay.run(20 * MINUTE, lambda: replay.finish("mail"), step)

    def outage():
        ids.append(f"job-{len(ids)}")
        for id in ids:
            replay.throw("mail", REFUSED, id)

    assert ("retry_storm", True) in kinds(replay.run(12 * step, outage, step))
    for id in ids:
        replay.finish("mail", id=id)
    assert kinds(replay.run(5 * step, lambda: replay.finish("mail"), step)) == [
        ("retry_storm", False)
    ]


def test_a_thin_queues_spike_is_over_after_a_few_good_runs(replay):
    step = 25 * SECOND
    replay.run(20 * MINUTE, lambda: replay.finish("mail"), step)
    assert replay.run(25 * step, lambda: replay.finish("mail", REFUSED), step)
    [incident] = replay.run(11 * step, lambda: replay.finish("mail"), step)
    assert incident["closed_at"]


def test_a_spike_among_many_queues_with_usual_errors_does_not_wait_its_turn(replay):
    def traffic(share=0.1):
        for n in range(60):
            replay.work(f"queue-{n}", 0.3, 0.1, 0, USUAL[:1])
        replay.work("mail", 2, share, 0, USUAL[:1])

    replay.run(6 * MINUTE, traffic, 2 * MINUTE)
    [incident] = replay.run(25 * SECOND, lambda: traffic(1))
    assert (incident["kind"], incident["queue"]) == ("failure_spike", "mail")


def test_a_blip_of_five_seconds_is_quiet(replay):
    busy = lambda: replay.work("mail", 10)  # noqa: E731
    replay.run(3 * MINUTE, busy, 30 * SECOND)
    replay.run(5 * SECOND, lambda: [replay.throw("mail", USUAL[0], f"j{n}") for n in range(20)])
    assert replay.run(2 * MINUTE, busy) == []


def test_a_blip_among_many_usual_retries_is_quiet(replay):
    def step(throws, finishes=40):
        for n in range(throws):
            replay.throw("mail", USUAL[0], f"{replay.now}-{n}")
        for _ in range(finishes):
            replay.finish("mail")

    replay.run(2 * MINUTE, lambda: step(4), 10 * SECOND)
    replay.run(5 * SECOND, lambda: step(80, 0))
    assert (
        replay.run(10 * SECOND, lambda: step(4)) + replay.run(10 * SECOND, lambda: step(13)) == []
    )


@pytest.mark.parametrize("are_the_same_jobs", [False, True])
def test_two_blips_are_a_storm_only_if_the_same_jobs_throw_again(replay, are_the_same_jobs):
    def blip(prefix, attempts):
        for n in range(40):
            replay.throw("mail", USUAL[0], f"{prefix}{n}", attempts)

    healthy(replay, 5 * MINUTE)
    replay.run(5 * SECOND, lambda: blip("a", 1))
    for n in range(40):
        replay.finish("mail", id=f"other{n}" if are_the_same_jobs else f"a{n}", at=replay.now + 1)
    assert replay.run(55 * SECOND, lambda: replay.work("mail", 0.4)) == []
    found = replay.run(5 * SECOND, lambda: blip("a", 2) if are_the_same_jobs else blip("b", 1))
    assert kinds(found) == [("retry_storm", True)] * are_the_same_jobs


def test_a_backfill_of_failures_is_quiet_and_does_not_become_usual(replay):
    healthy(replay, 2 * MINUTE)
    for n in range(2000):
        replay.finish("mail", REFUSED, at=MIDNIGHT - 1 - n * SECOND, source="backfill")
    assert healthy(replay, 3 * MINUTE) == []
    assert kinds(replay.run(MINUTE, failing(replay, REFUSED, 0.6))) == [("failure_spike", True)]


def test_an_upgrade_is_quiet_though_the_old_history_has_no_attempts(replay):
    old = lambda: replay.work("mail", 0.5, retrying=0)  # noqa: E731
    replay.run(90 * MINUTE + 30 * SECOND, old, 181 * SECOND, is_present=False)
    replay.first_watched_at, ids = replay.now, itertools.count()

    def with_usual_retries():
        replay.work("mail", 2, retrying=0)
        for _ in range(5):
            replay.throw("mail", USUAL[0], f"j{next(ids)}")

    assert replay.run(5 * MINUTE, with_usual_retries) == []


@pytest.mark.parametrize("rows_id", [str, remainder_of])
def test_an_upgrade_is_quiet_though_the_group_of_a_usual_error_splits(replay, rows_id):
    usual = failing(replay, REFUSED, 0.2)
    replay.run(30 * MINUTE, usual, 5 * MINUTE, is_present=False)
    released, pattern = "0123456789ab", "connect <id> <address>"
    replay.db.execute("insert into earlier_groups select ?, id from error_groups", (released,))
    replay.db.execute("update error_groups set id = ?, pattern = ?", (rows_id(released), pattern))
    for table in ("jobs", "totals", "error_queues"):
        sql = f"update {table} set error_group = ? where error_group != ''"
        replay.db.execute(sql, (rows_id(released),))
    replay.first_watched_at = replay.now

    assert replay.run(5 * MINUTE, usual) == []
    assert kinds(replay.run(2 * MINUTE, failing(replay, REFUSED))) == [("failure_spike", True)]


def test_an_outage_that_ended_while_the_collector_was_away_is_quiet(replay, warm):
    replay.become(warm)
    replay.run(5 * MINUTE, failing(replay, REFUSED), MINUTE, is_present=False)
    assert replay.run(3 * MINUTE, lambda: replay.work("mail", 2)) == []


def test_an_absence_neither_closes_nor_repeats_an_incident(replay, warm):
    replay.become(warm)
    replay.run(MINUTE, failing(replay))
    replay.run(HOUR, step=HOUR, is_present=False)
    replay.run(MINUTE)
    [incident] = replay.run(MINUTE, failing(replay))
    assert (incident["closed_at"], incident["follows"]) == (None, None)


def test_a_gap_in_which_only_failures_were_repaired_is_quiet(replay, warm):
    replay.become(warm)
    gap = Gap("mail", replay.now, replay.now + 2 * MINUTE, "trimmed", None)
    store.commit(replay.db, Batch(gaps=[gap]))
    assert replay.run(2 * MINUTE, failing(replay)) == []


def test_retention_that_leaves_only_failures_is_quiet(replay, tmp_path):
    def traffic():
        replay.work("mail", 5, failing=0.08, errors=USUAL[:1])
        sweep(tmp_path / "history.db", replay.now, STORE_COMPLETED_TTL_HOURS=0.001)

    replay.run(58 * MINUTE, lambda: replay.work("mail", 0.5, 0.08, 0.05, USUAL[:1]), 2 * MINUTE)
    assert replay.run(5 * MINUTE, traffic, 15 * SECOND) == []


def test_failures_that_come_every_night_become_usual(replay):
    def traffic():
        is_batch = 2 * HOUR <= replay.now % DAY < 3 * HOUR
        replay.work("mail", 0.05 if is_batch else 0.02, 0.6 if is_batch else 0, 0, USUAL[:1])

    replay.run(2 * DAY + 4 * HOUR, traffic, 10 * MINUTE)
    nights = {(each["opened_at"] - MIDNIGHT) // DAY for each in replay.incidents()}
    assert nights == {0, 1}


@pytest.mark.parametrize(
    ("silence", "is_muted"),
    [("failure_spike", True), (" All : m* ", True), ("all:other,new_error:mail", False)],
)
def test_a_silence_mutes_what_is_open_and_never_closes_it(replay, warm, silence, is_muted):
    replay.become(warm)
    replay.run(MINUTE, failing(replay))
    replay.silence(INCIDENTS_SILENCE=silence)
    [spike] = replay.run(3 * MINUTE, failing(replay))
    assert (spike["kind"], spike["closed_at"], spike["muted"]) == ("failure_spike", None, is_muted)
