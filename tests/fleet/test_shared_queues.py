"""What two collectors of one queue have both shipped is listed and counted once."""

from contextlib import closing

import pytest

from collector.core.clock import HOUR, MINUTE, now_ms
from collector.fleet.read import clickhouse_history
from collector.fleet.read.queue_series import QueueSeries
from collector.history.time_ranges import Timeline
from collector.query.filters import Filters
from collector.store.database import open_for_writing
from collector.store.write import queue_series
from tests.support.history import finish, seed, unfinished
from tests.support.watched import incident, scheduler, seed_watched

AT = now_ms() // MINUTE * MINUTE - 3 * HOUR
BELOW = {"trace_id": "top", "root_queue": "emails", "root_id": "top", "execution_depth": 1}
BELOW |= {"parent_queue": "emails", "parent_id": "top"}


@pytest.fixture(scope="module")
def shared(reused_fleet, tmp_path_factory):
    """`a` and `b` follow the same `emails`. `abroad` has another, and each has its `own`."""
    folder, child = tmp_path_factory.mktemp("shared"), finish("child", AT, **BELOW)
    finishes = {"a": [child], "b": [child, finish("top", AT + 9)], "abroad": [finish(2, AT)]}
    for delay, name in enumerate(finishes):
        is_b = name == "b"  # It has seen more than `a`.
        waiting = [
            unfinished("waits", since=AT, created_at=AT),
            unfinished("waits", since=AT, created_at=AT, queue="own"),
            unfinished("runs", "active" if is_b else "waiting", AT + is_b, created_at=AT),
            unfinished("left", "waiting" if is_b else "vanished", AT, created_at=AT),
        ]
        seed(folder / name, finishes[name], recorded_since=1, unfinished=waiting)
        incidents = [
            incident("queue_stuck", AT + HOUR + delay),
            incident("queue_stuck", AT + delay, closed_at=AT + 9 * MINUTE),
            *[incident("queue_stuck", AT + 20 * MINUTE, closed_at=AT + 30 * MINUTE)] * is_b,
        ]
        schedulers = [scheduler("nightly"), scheduler("hourly", status="overdue" if is_b else "ok")]
        seed_watched(folder / name, incidents, schedulers)
        with closing(open_for_writing(folder / name)) as db:
            queue_series.add_arrivals(db, {("emails", AT): 5, ("own", AT): 100})
            queue_series.add_depths(db, [("emails", AT, 7, 9)])
        reused_fleet.ship(folder / name, name)
    yield reused_fleet.store
    reused_fleet.empty()


def listed(page, *fields):
    return sorted(tuple(row[name] for name in (*fields, "instance")) for row in page.rows)


def test_added_and_waiting_jobs(shared):
    steps = Timeline(AT, AT + MINUTE, MINUTE)
    for instances, added, waiting in ((None, 310, 14), (("a", "b"), 205, 7), (("b",), 105, 7)):
        found = QueueSeries(shared).of(Filters(instance=instances), steps)
        assert found == [{"added": added, "waiting": waiting, "oldest_wait_ms": 9}]


def test_unfinished_jobs_have_their_latest_status_and_an_open_one_is_never_hidden(shared):
    history, both = clickhouse_history(shared), Filters(instance=("a", "b"))

    assert listed(history.unfinished.search(both, None, 99), "queue", "id", "status") == [
        ("emails", "left", "vanished", "a"),
        ("emails", "left", "waiting", "b"),
        ("emails", "runs", "active", "b"),
        ("emails", "waits", "waiting", "a"),
        ("own", "waits", "waiting", "a"),
        ("own", "waits", "waiting", "b"),
    ]
    [facet] = history.facets.count_unfinished(Filters(), None, ["queue"], 9).values()
    assert facet.counted == 6 + 4
    assert shared.tuples("select count() from unfinished_jobs")[0][0] == 6 + 4


def test_schedulers_are_listed_for_both_only_while_they_disagree(shared):
    search = clickhouse_history(shared).schedulers.search

    assert listed(search(Filters(), 99), "scheduler_id", "status") == [
        ("hourly", "ok", "a"),
        ("hourly", "ok", "abroad"),
        ("hourly", "overdue", "b"),
        ("nightly", "ok", "a"),
        ("nightly", "ok", "abroad"),
    ]
    assert len(search(Filters(instance=("b",)), 99).rows) == 2


def test_incidents_that_overlap_are_one(shared):
    incidents = clickhouse_history(shared).incidents

    assert listed(incidents.search(Filters(), 99), "started_at") == [
        (AT, "a"),
        (AT + 2, "abroad"),
        (AT + 20 * MINUTE, "b"),
        (AT + HOUR, "a"),
        (AT + HOUR + 2, "abroad"),
    ]
    of_b = incidents.search(Filters(instance=("b",)), 99).rows
    assert len(of_b) == 3
    assert [incidents.get(int(row["incident_id"])) for row in of_b] == of_b


def test_a_flow_is_one_whoever_shipped_its_jobs(shared):
    flows, root = clickhouse_history(shared).flows, ("emails", "top")

    [flow] = flows.trace("top", 99).flows

    rows = flows.finishes("top", root, 99, 0, flow.instance)
    assert listed(rows, "id") == [("child", "a"), ("top", "b")]
    assert flows.has_children("top", root, now_ms(), "b")
