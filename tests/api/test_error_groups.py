"""/v1/errors per queue, and across the upgrade from format 1."""

import shutil
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest

from collector.core.clock import DAY, HOUR, now_ms
from tests.support import ROOT, Console
from tests.support.history import finish, seed

NOW = now_ms()
REFUSED = "connect ECONNREFUSED 10.0.0.{}:443"


def failure(id, at, queue, error):
    return finish(id, at, queue=queue, state="Failed", last_error=error)


@pytest.fixture(scope="module")
def upgraded(tmp_path_factory):
    """A file of format 1, one of whose errors is thrown again after the upgrade."""
    path = tmp_path_factory.mktemp("upgraded") / "history.db"
    shutil.copyfile(ROOT / "tests/frozen/format-1.db", path)
    with closing(sqlite3.connect(path)) as db:
        sql = "select error_group, queue, last_error from jobs where id = 'declined'"
        released, queue, error = db.execute(sql).fetchone()
        sql = "select count(*), min(finished_at) from jobs where error_group = ?"
        count, first = db.execute(sql, (released,)).fetchone()
    records = [
        failure("again", NOW, queue, error),
        failure("old", NOW - 3 * DAY, "hooks", REFUSED.format(1)),
        failure("known", NOW - 2000, "hooks", REFUSED.format(2)),
        failure("spread", NOW - 1000, "billing", REFUSED.format(3)),
    ]
    seed(path, records)
    with Console(path.parent) as api:
        yield SimpleNamespace(api=api, released=released, error=error, count=count, first=first)


def refusals(upgraded, **filters):
    rows = upgraded.api.json("/v1/errors", since_ms=7 * DAY, **filters)
    return [row for row in rows if "ECONNREFUSED" in row["pattern"]]


def test_an_error_is_new_in_the_queue_that_it_spreads_to(upgraded):
    [row] = refusals(upgraded, queue="billing", new_since_ms=HOUR)
    assert (row["first_seen"], row["queue_first_seen"]) == (NOW - 3 * DAY, NOW - 1000)
    assert refusals(upgraded, queue="hooks", new_since_ms=HOUR) == []
    assert refusals(upgraded, new_since_ms=HOUR) == []
    [row] = refusals(upgraded, new_since_ms=HOUR, new_in_any_queue="true")
    assert row["new_in"] == ["billing"]


def test_a_queue_has_its_own_sample(upgraded):
    [everywhere], [hooks] = refusals(upgraded), refusals(upgraded, queue="hooks")
    assert (everywhere["sample"], hooks["sample"]) == (REFUSED.format(3), REFUSED.format(2))
    assert (hooks["last_seen"], hooks["queue_last_seen"]) == (NOW - 1000, NOW - 2000)


def test_an_old_group_and_its_successor_are_one(upgraded):
    api = upgraded.api
    [row] = [row for row in api.json("/v1/errors") if row["sample"] == upgraded.error]
    assert row["error_group"] != upgraded.released
    assert (row["count"], row["last_seen"]) == (upgraded.count + 1, NOW)
    assert row["first_seen"] <= upgraded.first
    for id in (row["error_group"], upgraded.released):
        [same] = api.json("/v1/errors", error_group=id)
        assert (same["error_group"], same["count"]) == (id, row["count"])
        steps = api.json("/v1/stats/timeseries", error_group=id)
        assert sum(step["failed"] + step["recovered"] for step in steps) == row["count"]
