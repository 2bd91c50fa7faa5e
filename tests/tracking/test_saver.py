"""When an unfinished job is due to be stored."""

import time
from types import SimpleNamespace

import pytest

from collector.model.events import Event
from collector.tracking.saver import Saver
from collector.tracking.tracker import Tracker


@pytest.mark.parametrize(("is_behind", "due"), [(False, [b"old", b"new"]), (True, [b"old"])])
def test_in_a_backlog_the_time_that_we_take_makes_no_job_due(is_behind, due):
    stream = SimpleNamespace(tracker=Tracker(), to_save={}, is_behind=is_behind, read_to_ms=10_000)
    events = [Event("added", b"old", 7000), Event("added", b"new", 9000)]
    stream.tracker.feed(events, time.monotonic() - 60)
    stream.tracker.feed([Event("added", b"just read", 10_000)], time.monotonic() + 60)
    Saver(None, [stream], None, is_enabled=True).mark_due([stream])
    assert list(stream.to_save) == due
