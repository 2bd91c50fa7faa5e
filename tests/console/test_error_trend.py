"""The trend on an error's page shows when the error was thrown."""

import re

import pytest

from collector.core.clock import HOUR, MINUTE, now_ms
from collector.grouping.groups import group_of
from collector.history.error_groups import TREND_STEPS
from collector.history.time_ranges import Extent, timeline
from tests.support import Console
from tests.support.history import finish, seed

NOW = now_ms()
FAILED_AT, RETRIED_AT = NOW - 20 * MINUTE, NOW - 2 * MINUTE
ERROR = "The printer is on fire"


@pytest.fixture(scope="module")
def console(tmp_path_factory):
    path = tmp_path_factory.mktemp("trend") / "history.db"
    job = {"last_error": ERROR, "created_at": FAILED_AT - 50}
    seed(path, [finish(n, FAILED_AT, state="Failed", final_stack="", **job) for n in range(19)])
    seed(path, [finish(n, RETRIED_AT, attempts=2, thrown_at=0, **job) for n in range(19)])
    with Console(path.parent) as console:
        yield console


def bars(console, since_ms):
    page = console.get("/error", error_group=group_of(ERROR).id, since_ms=since_ms).text
    return re.findall(r'data-from="(\d+)">([^<]+)</title>\s*<rect class="bar (\w+)', page)


def test_jobs_that_are_retried_with_success_are_no_relapse(console):
    [(start, label, tone)] = bars(console, HOUR)
    assert (label, tone) == ("19 failed attempts", "failed")
    assert int(start) <= FAILED_AT < int(start) + 2 * MINUTE
    assert [tone for *_, tone in bars(console, 10 * MINUTE)] == ["recovered"]


@pytest.mark.parametrize("length", [30 * MINUTE, HOUR, 6 * HOUR, 60 * HOUR])
def test_a_range_keeps_its_steps_while_a_page_is_read(length):
    steps = {
        timeline(Extent(None, None), NOW - length, NOW + later, None, TREND_STEPS).step_ms
        for later in (0, 40, 5000)
    }
    assert len(steps) == 1
