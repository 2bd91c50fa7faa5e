"""What a time series says of jobs added and waiting."""

from contextlib import closing
from dataclasses import replace

import pytest

from collector.core.clock import DAY, HOUR, MINUTE, now_ms
from collector.query.filters import Filters
from collector.store.database import open_for_writing
from collector.store.write import queue_series
from tests.history.trials import reader_of

TODAY = now_ms() // HOUR * HOUR - 2 * HOUR
EARLIER = TODAY - 3 * DAY


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    with closing(open_for_writing(tmp_path_factory.mktemp("series") / "history.db")) as db:
        for start in (EARLIER, TODAY):
            queue_series.add_arrivals(db, {("a", start): 5, ("b", start + MINUTE): 7})
            polls = [("a", start, 3, 900), ("a", start + 9, 2, 950), ("b", start, 1, 10)]
            queue_series.add_depths(db, [*polls, ("a", start + 2 * MINUTE, 0, 0)])
        queue_series.expire(db, 0, now_ms())

        def read(start, step_ms, **filters):
            asked = replace(Filters(since_ms=start, until_ms=start + 3 * step_ms), **filters)
            steps = reader_of(db).statistics.timeseries(asked, step_ms).rows
            return [(step["added"], step["waiting"], step["oldest_wait_ms"]) for step in steps]

        yield read


def test_a_step_has_the_jobs_added_and_the_most_that_waited(read):
    assert read(TODAY, MINUTE) == [(5, 4, 950), (7, None, None), (0, 0, 0)]
    assert read(TODAY, MINUTE, queue=("c",)) == [(0, 0, 0), (0, None, None), (0, 0, 0)]
    assert read(TODAY, HOUR)[0] == (12, 4, 950)
    assert read(TODAY, HOUR, queue=("b",))[0] == (7, 1, 10)


def test_minutes_that_have_expired_take_the_depth_of_their_period(read):
    assert read(EARLIER + 8 * MINUTE, MINUTE) == [(None, 4, 950), (None, 4, 950), (None,) * 3]


def test_what_was_not_recorded_is_not_called_zero(read):
    assert read(EARLIER - HOUR, HOUR) == [(None, None, None), (12, 4, 950), (0, None, None)]
    assert read(TODAY, HOUR, name=("send",))[0] == (None, None, None)
