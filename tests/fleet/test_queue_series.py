"""ClickHouse follows the rows of `queue_series` as they grow, and counts each job once."""

from contextlib import closing

from collector.core.clock import DAY, MINUTE, now_ms
from collector.fleet.read.queue_series import QueueSeries
from collector.fleet.shipping.shipper import Shipper, connect
from collector.history.time_ranges import Timeline
from collector.query.filters import Filters
from collector.store.database import open_for_writing
from collector.store.write import queue_series
from tests.support.history import finish, seed


def test_growing_and_late_rows_are_shipped(fleet, tmp_path):
    path, minute = tmp_path / "history.db", now_ms() // MINUTE * MINUTE
    settings = fleet.settings(INSTANCE_NAME="eu", STORE_DB_PATH=path)

    def shipped():
        return fleet.rows("select sum(added), max(waiting) from queue_series final group by span")

    with closing(open_for_writing(path)) as db, closing(connect(settings)) as store:
        shipper = Shipper(settings, db, store)
        for jobs in (1, 2):
            queue_series.add_arrivals(db, {("emails", minute): 5})
            queue_series.add_depths(db, [("emails", minute, jobs, 9)])
            shipper.ship()
            assert shipped() == [(5 * jobs, jobs)] * 3
        queue_series.add_arrivals(db, {("emails", minute - DAY): 1})

    fleet.ship(path)
    assert shipped() == [(11, 2)] * 3

    versions = fleet.rows("select max(version) from queue_series")
    fleet.ship(path)
    assert fleet.rows("select max(version) from queue_series") == versions


def test_a_queue_that_two_collectors_follow_counts_once(fleet, tmp_path):
    minute = now_ms() // MINUTE * MINUTE
    both = finish(1)
    for name, job in (("a", both), ("b", both), ("abroad", finish(2))):
        seed(tmp_path / name, [job], recorded_since=1)
        with closing(open_for_writing(tmp_path / name)) as db:
            queue_series.add_arrivals(db, {("emails", minute): 5, ("own", minute): 100})
            queue_series.add_depths(db, [("emails", minute, 7, 9)])
        fleet.ship(tmp_path / name, name)

    steps = Timeline(minute, minute + MINUTE, MINUTE)
    for instances, added, waiting in ((None, 310, 14), (("a", "b"), 205, 7), (("b",), 105, 7)):
        found = QueueSeries(fleet.store).of(Filters(instance=instances), steps)
        assert found == [{"added": added, "waiting": waiting, "oldest_wait_ms": 9}]
