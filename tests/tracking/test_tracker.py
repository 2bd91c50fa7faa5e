"""The job tracker, from tables of the events that BullMQ sends."""

import pytest

from collector.model.events import Event
from collector.model.record import MAX_RUNS
from collector.sources.redis.streams import parse_event
from collector.tracking.tracker import Finish, Tracker

START = "added waiting active"
STALL_LIMIT = b"job stalled more than allowable limit"


def events(script, job_id=b"1"):
    """One event each 10 ms. `waiting<failed` has that `prev`; `delayed@75` is due at 75 ms."""
    made = []
    for place, word in enumerate(script.split(), 1):
        word, _, due = word.partition("@")
        kind, _, previous = word.partition("<")
        event = Event(kind, job_id, 10 * place, b"%d-0" % place, previous.encode() or None)
        event.due_ms = int(due) if due else None
        made.append(event)
    return made


def finishes(script):
    tracker = Tracker()
    found = tracker.feed(events(script)).fates
    assert (tracker.waiting, tracker.running, tracker.size) == ({}, {}, 0)
    return [fate for fate in found if type(fate) is Finish]


@pytest.mark.parametrize(
    ("script", "outcomes", "stalls"),
    [
        pytest.param(f"{START} completed", "completed", 0, id="success"),
        pytest.param(f"{START} progress completed", "completed", 0, id="progress"),
        pytest.param(f"{START} failed retries-exhausted", "failed", 0, id="last attempt"),
        pytest.param(f"{START} failed", "failed", 0, id="unrecoverable"),
        pytest.param(
            f"{START} waiting<failed active completed", "retried completed", 0, id="old retry"
        ),
        pytest.param(
            f"{START} waiting<active active completed",
            "unknown completed",
            0,
            id="retry or rate limit",
        ),
        pytest.param(
            f"{START} delayed waiting<delayed active completed",
            "unknown completed",
            0,
            id="backoff or step",
        ),
        pytest.param("added delayed waiting<delayed active completed", "completed", 0, id="delay"),
        pytest.param(
            f"{START} waiting-children waiting active completed",
            "waiting-children completed",
            0,
            id="children",
        ),
        pytest.param(
            f"{START} waiting<waiting-children active completed",
            "waiting-children completed",
            0,
            id="old children",
        ),
        pytest.param(
            f"{START} waiting stalled active completed", "stalled completed", 1, id="stall"
        ),
        pytest.param(
            f"{START} waiting stalled active failed", "stalled failed", 1, id="stall limit"
        ),
        pytest.param("added waiting duplicated active completed", "completed", 0, id="repeated id"),
        pytest.param(
            "added waiting debounced deduplicated active completed",
            "completed",
            0,
            id="deduplication",
        ),
        pytest.param(
            "added waiting-children waiting active completed", "completed", 0, id="parent"
        ),
        pytest.param(
            "added waiting-children failed<waiting-children", "", 0, id="old failed parent"
        ),
        pytest.param(
            f"{START} failed<waiting-children", "waiting-children", 0, id="old failed step"
        ),
        pytest.param("completed", "", 0, id="earlier events trimmed"),
    ],
)
def test_the_runs_of_a_finish(script, outcomes, stalls):
    (finish,) = finishes(script)
    assert [run.outcome for run in finish.job.runs] == outcomes.split()
    assert finish.job.stalls == stalls
    assert finish.state == ("Completed" if "completed" in script else "Failed")
    assert not finish.retried
    assert not finish.reused


@pytest.mark.parametrize(
    ("script", "ready_ms"),
    [
        (f"{START} completed", 20),
        ("added delayed@25 waiting<delayed active completed", 25),  # Promoted late.
        ("added delayed@9000 waiting<delayed active completed", 30),  # Promoted by hand.
        ("added waiting-children waiting active completed", 30),
        ("active completed", None),
    ],
)
def test_a_wait_counts_from_when_the_job_could_run(script, ready_ms):
    (finish,) = finishes(script)
    assert finish.job.runs[-1].ready_ms == ready_ms


@pytest.mark.parametrize("first", ["failed", "completed"])
def test_a_manual_retry_is_a_second_finish_and_outdates_the_hash(first):
    one, two = finishes(f"{START} {first} waiting<{first} active completed")
    assert (one.retried, one.reused, two.retried) == (True, False, False)
    assert two.job.added_ms is None


def test_an_id_that_is_added_again_is_another_job():
    found = finishes(f"{START} failed waiting<failed active completed {START} completed")
    assert [finish.reused for finish in found] == [True, True, False]
    assert [len(finish.job.runs) for finish in found] == [1, 1, 1]


@pytest.mark.parametrize("script", ["added waiting removed<wait", "added delayed removed<delayed"])
def test_a_removed_job_never_finishes(script):
    assert finishes(script) == []


def test_events_of_the_whole_queue_change_no_job():
    tracker = Tracker()
    tracker.feed(events("added waiting") + events("paused resumed drained cleaned", job_id=None))
    assert list(tracker.waiting) == [b"1"]


def test_a_job_is_followed_across_reads():
    tracker = Tracker()
    updates = [tracker.feed([event]) for event in events(f"{START} completed")]
    assert [list(update.changed) for update in updates] == [[b"1"], [], [b"1"], []]
    (run,) = updates[-1].fates[0].job.runs
    assert (run.ready_ms, run.started_ms, run.ended_ms) == (20, 30, 40)


@pytest.mark.parametrize(("end", "kept"), [("waiting-children", 0), ("waiting<active", 5)])
def test_only_the_newest_runs_are_kept_and_those_that_may_be_attempts(end, kept):
    (finish,) = finishes(f"added {f'{end} active ' * (MAX_RUNS + 5)} completed")
    assert (len(finish.job.runs), finish.job.starts) == (MAX_RUNS + kept, MAX_RUNS + 5)
    assert finish.job.runs[-1].outcome == "completed"


@pytest.mark.parametrize(
    ("pairs", "expected"),
    [
        (b"event added jobId 7 name pay", {"kind": "added", "job_id": b"7", "name": b"pay"}),
        (b"jobId 7 event completed returnvalue 1", {"kind": "completed", "outcome": b"1"}),
        (b"event delayed jobId 7 delay 1500.25", {"due_ms": 1500}),  # BullMQ 4 adds a fraction.
        (b"event waiting jobId 7 prev failed", {"previous": b"failed", "reopens_id": True}),
        (b"event retries-exhausted jobId 7 attemptsMade 3", {"attempts": 3}),
        (b"event drained", {"kind": "drained", "job_id": None}),
        (b"event my-own jobId 7", {"kind": "other"}),
        (b"no event", {"kind": "other", "time_ms": 12}),
    ],
)
def test_an_entry_as_an_event(pairs, expected):
    event = parse_event((b"12-3", pairs.split()))
    assert {name: getattr(event, name) for name in expected} == expected


@pytest.mark.parametrize(
    ("pairs", "stalls"),
    [
        ([b"prev", b"active", b"failedReason", STALL_LIMIT], 1),
        ([b"failedReason", STALL_LIMIT, b"prev", b"active"], 0),  # `stalled` has counted it.
    ],
)
def test_the_stall_limit_is_one_stall_on_old_and_new_versions(pairs, stalls):
    failed = parse_event((b"40-0", [b"event", b"failed", b"jobId", b"1", *pairs]))
    update = Tracker().feed([*events(START), failed])
    assert update.stalls == update.fates[0].job.stalls == stalls


@pytest.mark.parametrize(("listed_at", "state"), [(80, "active"), (5000, "waiting")])
def test_a_listing_does_not_undo_an_event_that_had_yet_to_commit(listed_at, state):
    tracker = Tracker()
    tracker.feed(events(START))
    job = tracker.note_listed(b"1", "waiting", None, Event("other", None, listed_at), 0)
    assert (job.state, job.uncounted) == (state, state == "waiting")
