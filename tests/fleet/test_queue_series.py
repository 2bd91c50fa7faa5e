"""ClickHouse follows the rows of `queue_series` as they grow."""

from contextlib import closing

from collector.core.clock import DAY, MINUTE, now_ms
from collector.fleet.shipping.shipper import Shipper, connect
from collector.store.database import open_for_writing
from collector.store.write import queue_series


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
