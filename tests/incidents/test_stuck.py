"""Stuck jobs, flows and queues on replayed traffic, with the real thresholds."""

import pytest

from collector.core.clock import DAY, HOUR, MINUTE, SECOND
from collector.incidents import incidents, schedulers
from collector.incidents.facts.work import Run, Stall, Work
from collector.incidents.limits import Limits as Times
from collector.incidents.observation import Observation
from collector.incidents.rules.crash_loop import crash_loop
from collector.incidents.rules.scheduler_failing import scheduler_failing
from collector.model.depths import Limits, Window
from collector.query.erasure import Erasure
from collector.query.filters import Filters
from collector.store.database import tables
from collector.store.purge.erase import erase
from collector.store.purge.scan import Matches


def passing(replay, duration, traffic=lambda: None):
    found = replay.run(duration, traffic, 30 * SECOND)
    return [(each["kind"], each["closed_at"] is None) for each in found]


def work(now=0, stalls=(), runs=()):
    queue = Work(Observation(None, now, Times(), 0, 0, ()), "mail", None)
    queue.stalls, queue.failing_schedulers = stalls, lambda: {"sync": runs}
    return queue


def has_run(replay, duration_ms=200):
    for _ in range(10):
        replay.finish("mail", duration_ms=duration_ms)
    passing(replay, MINUTE)


def start_job(replay, *ids, waiting=0):
    for id in ids:
        replay.unfinished("mail", id, "active")
    replay.hold("mail", waiting, len(ids))


def scheduler(replay, id="nightly", **fields):
    row = {"queue": "mail", "scheduler_id": id, "name": "send", "status": "overdue"}
    row |= {"problem": "late", "next_run_at": replay.now, "first_seen": replay.now}
    tables(replay.db).table("schedulers").insert(row | fields)


def test_a_job_that_hangs_is_one_incident_with_all_that_waits_behind_it(replay):
    has_run(replay)
    start_job(replay, "a&b", waiting=50)
    scheduler(replay)
    assert passing(replay, 4 * MINUTE) == []
    assert passing(replay, 2 * MINUTE) == [("job_stuck", True)]
    [incident] = replay.incidents()
    assert incident["summary"] == (
        "mail: job a&b (send) is still running, though such jobs take up to 1 s, "
        "since 4 Oct 00:00 UTC"
    )
    assert incident["url"] == f"/job?queue=mail&id=a%26b&at={incident['started_at']}"
    replay.db.execute("delete from schedulers")
    replay.finish("mail", id="a&b")
    replay.hold("mail")
    assert passing(replay, 3 * MINUTE) == [("job_stuck", False)]


def test_a_long_job_of_usual_length_is_quiet(replay):
    has_run(replay, 40 * MINUTE)
    replay.run(30 * DAY, step=30 * DAY)
    start_job(replay, "1", "2", waiting=50)
    scheduler(replay)
    assert passing(replay, 110 * MINUTE) == []
    assert passing(replay, 15 * MINUTE) == [("job_stuck", True)]


def test_a_job_of_unknown_length_gets_an_hour(replay):
    start_job(replay, "1")
    assert passing(replay, 55 * MINUTE) == []
    assert passing(replay, 10 * MINUTE) == [("job_stuck", True)]


@pytest.mark.parametrize(("past_name", "waiting"), [("export {}", 0), ("send", 50)])
def test_a_name_with_no_past_is_held_against_its_queues(replay, past_name, waiting):
    """Where names hold ids, and where the whole queue stands still."""
    for n in range(10):
        replay.finish("mail", name=past_name.format(n), duration_ms=200)
    for n in range(10, 40):
        replay.unfinished("mail", str(n), "active", name=f"export {n}")
    replay.hold("mail", waiting, 30)
    assert passing(replay, 6 * MINUTE) == [("job_stuck", True)]
    [incident] = replay.incidents()
    assert (incident["jobs"], incident["severity"]) == (30, "critical" if waiting else "warning")


def test_a_new_kind_of_long_job_beside_quick_ones_gets_an_hour(replay):
    has_run(replay)
    replay.unfinished("mail", "1", "active", name="yearly export")
    replay.hold("mail", 0, 1)
    assert passing(replay, 55 * MINUTE) == []


@pytest.mark.parametrize(
    ("runs", "every", "is_failing"),
    [
        ("xxxxx....", MINUTE, True),
        ("xxxx.....", MINUTE, False),
        (".xxxxxxxx", MINUTE, False),
        ("xxxxx.x.x..x.x", MINUTE, False),
        ("xxxxx....", SECOND, False),
        ("x" * 20, SECOND // 2, True),
        ("xxx...", HOUR, True),
        ("xx", DAY, True),
        ("x.", DAY, False),
    ],
)
def test_a_scheduler_fails_when_it_is_no_blip_and_no_bad_luck(runs, every, is_failing):
    latest = [Run(-n * every, run == "x") for n, run in enumerate(runs)]
    assert any(scheduler_failing(work(runs=latest))) == is_failing


@pytest.mark.parametrize(
    ("ids", "is_loop"),
    [("7 8 7 7", True), ("7 8 9 7 8 9", False), ("repeat:a:1 repeat:a:2 repeat:a:3", True)],
)
def test_only_a_job_that_stalls_again_and_again_is_a_crash_loop(ids, is_loop):
    stalls = [Stall(n * MINUTE, id, "send", True) for n, id in enumerate(ids.split())]
    assert any(crash_loop(work(10 * MINUTE, stalls))) == is_loop
    assert not any(crash_loop(work(25 * MINUTE, stalls)))


@pytest.mark.parametrize("were_killed", [False, True])
def test_workers_that_are_gone_are_one_incident(replay, were_killed):
    has_run(replay)
    start_job(replay, *["1", "2"] * were_killed, waiting=50)
    replay.abandoned = {"mail"}
    scheduler(replay)
    assert passing(replay, MINUTE // 2) == []
    assert passing(replay, 10 * MINUTE) == [("queue_stuck", True)]
    [incident] = replay.incidents()
    assert incident["summary"].startswith("mail: 50 jobs are waiting and no worker is taking any")


@pytest.mark.parametrize("held", [{"is_paused": True}, {"limits": Limits(window=Window(1, HOUR))}])
def test_a_held_queue_is_quiet_also_just_after_its_release(replay, held):
    has_run(replay)
    replay.hold("mail", 50, **held)
    scheduler(replay)
    assert passing(replay, HOUR) == []
    vars(replay.depths["mail"]).update(is_paused=False, limits=Limits())
    assert passing(replay, MINUTE) == []
    assert passing(replay, 2 * MINUTE) == [("queue_stuck", True)]


def test_a_draining_backlog_is_quiet_though_no_poll_sees_an_active_job(replay):
    replay.hold("mail", 100_000)
    scheduler(replay)
    assert passing(replay, 20 * MINUTE, lambda: replay.finish("mail")) == []


def test_a_queue_that_is_worked_every_half_hour_is_quiet(replay):
    replay.run(4 * HOUR, lambda: replay.finish("mail", wait_ms=30 * MINUTE), 30 * MINUTE)
    replay.hold("mail", 50)
    assert passing(replay, 40 * MINUTE) == []
    assert passing(replay, 30 * MINUTE) == [("queue_stuck", True)]


def test_dead_letters_from_before_the_first_start_are_quiet(replay):
    replay.hold("mail", 50, ready_since={b"1": replay.now - DAY})
    assert passing(replay, 10 * MINUTE) == []


def test_the_first_dead_letter_is_only_a_warning(replay):
    passing(replay, MINUTE)
    replay.hold("mail", 1)
    assert [each["severity"] for each in replay.run(3 * MINUTE)] == ["warning"]


def test_workers_get_time_to_come_back_after_redis_was_away(replay):
    has_run(replay)
    replay.hold("mail", 50)
    scheduler(replay)
    replay.run(HOUR, step=HOUR, is_present=False)
    assert replay.run(55 * SECOND) == []


def test_schedulers_that_lost_their_jobs_together_are_one_incident(replay):
    replay.hold("mail")
    for id in ("monthly", "weekly"):
        scheduler(replay, id, problem="job_missing", next_run_at=replay.now + DAY)
    scheduler(replay, "forgotten", problem="job_missing", next_run_at=replay.now - 300 * DAY)
    [incident] = replay.run(MINUTE)
    assert "scheduler monthly and 1 other have lost their next jobs" in incident["summary"]
    assert incident["url"] == "/schedulers?queue=mail"


def test_parents_of_failed_children_are_one_incident_until_those_are_retried(replay):
    passing(replay, MINUTE)
    for id in "ab":
        replay.flow(id)
    [incident] = replay.run(MINUTE)
    assert (incident["kind"], incident["queue"], incident["jobs"]) == ("flow_blocked", "reports", 2)
    assert incident["url"] in ("/flow?trace_id=a", "/flow?trace_id=b")
    for id in "ab":
        replay.unfinished("pages", f"{id}-page", "waiting")
    assert passing(replay, 3 * MINUTE) == [("flow_blocked", False)]


def test_a_failure_that_the_parent_ignores_blocks_nothing(replay):
    passing(replay, MINUTE)
    replay.flow("a", idof=True)
    assert passing(replay, 5 * MINUTE) == []


def test_half_an_emoji_in_a_childs_options_does_not_stop_the_watch(replay):
    passing(replay, MINUTE)
    replay.flow("a", jobId="cut short \ud83d")
    assert passing(replay, MINUTE) == [("flow_blocked", True)]


def test_a_purge_takes_its_words_out_of_incidents_and_schedulers(replay):
    replay.hold("mail")
    scheduler(replay, "digest:ann@example.com", problem="job_missing")
    scheduler(replay, "digest:bob@example.com", status="ok", problem="")
    replay.flow("a")
    replay.run(2 * MINUTE)
    erase(replay.db, Matches(), Erasure(Filters(q="ann@example.com")))
    assert {each["subject"] for each in replay.incidents()} == {"(purged)", "report"}
    assert "example" not in str(replay.incidents())
    [(kept,)] = replay.db.execute("select scheduler_id from schedulers")
    assert kept == "digest:bob@example.com"


def test_only_what_has_ended_expires(replay):
    replay.hold("mail")
    scheduler(replay, "monthly", problem="job_missing")
    scheduler(replay, "gone", status="removed", problem="", removed_at=replay.now)
    replay.flow("a")
    replay.run(2 * MINUTE)
    replay.unfinished("pages", "a-page", "waiting")
    assert len(replay.run(3 * MINUTE)) == 2
    for expire in (incidents.expire, schedulers.expire):
        expire(replay.db, replay.now + 1)
    assert [each["subject"] for each in replay.incidents()] == ["monthly"]
    assert list(replay.db.execute("select scheduler_id from schedulers")) == [("monthly",)]
