"""Hoofprint's own trouble is told while it lasts, also when the file cannot be written."""

import sqlite3
from contextlib import closing

import pytest

from collector.incidents.limits import SPEED_VARIABLE
from tests.support import wait_for
from tests.support.volume import Volume


@pytest.fixture
def hook(start_receiver):
    return start_receiver()


@pytest.fixture
def settings(hook, redis_server):
    return {SPEED_VARIABLE: 60, "NOTIFY_URLS": hook.url, "REDIS_URL": redis_server.url}


def heard(hook, count):
    wait_for(lambda: len(hook.notices) >= count)
    assert len({each["title"] for each in hook.notices}) == 1
    return [each["type"] for each in hook.notices]


def test_a_source_that_is_down_is_stored_shown_and_told_meanwhile(
    start_hoofprint, redis_server, hook, settings
):
    hoofprint = start_hoofprint("run", **settings)
    wait_for(lambda: hoofprint.metric("hoofprint_source_up"))
    redis_server.stop()
    assert heard(hook, 1) == ["failure"]
    [incident] = hoofprint.json("/v1/incidents")
    assert (incident["kind"], incident["queue"], incident["closed_at"]) == ("source_down", "", None)
    assert "Redis cannot be read" in hoofprint.get("/").text
    assert hoofprint.metric("hoofprint_source_up") == 0
    assert hoofprint.metric("hoofprint_incidents", kind="source_down", severity="critical") == 1

    redis_server.restart()
    assert heard(hook, 2) == ["failure", "success"]
    assert "Redis could not be read" in hook.notices[1]["message"]


def test_a_cap_that_ends_rows_early_is_a_warning(start_hoofprint, bullmq, hook, settings):
    hoofprint = start_hoofprint("collect", STORE_MAX_ROWS=10, STORE_SWEEP_SECONDS=1, **settings)
    bullmq.run("orders", count=100)
    assert heard(hook, 1) == ["warning"]
    assert "STORE_MAX_ROWS" in hook.notices[0]["message"]
    assert hoofprint.rows("select kind from incidents") == [{"kind": "history_full"}]


def test_a_file_that_takes_no_writes_is_told_at_once_and_stored_later(
    start_hoofprint, bullmq, hook, settings
):
    hoofprint = start_hoofprint("collect", **settings)
    wait_for(lambda: hoofprint.rows("select 1 from meta where key = 'watched_at'"))
    with closing(sqlite3.connect(hoofprint.db_path, 30)) as other:
        other.execute("begin immediate")
        bullmq.run("orders")
        assert heard(hook, 1) == ["failure"]
        assert hoofprint.metric("hoofprint_incidents", kind="history_full") == 1
        assert hoofprint.rows("select kind from incidents") == []
    assert heard(hook, 2) == ["failure", "success"]
    assert hoofprint.rows("select kind from incidents") == [{"kind": "history_full"}]


def test_a_start_on_a_full_disk_is_told_and_so_is_its_end(
    make_hoofprint, tmp_path, cleanup, hook, settings
):
    volume = cleanup.enter_context(Volume(tmp_path, 16))
    volume.fill()
    path = volume.path / "history.db"
    make_hoofprint("collect", executable=volume.hoofprint, STORE_DB_PATH=path, **settings).start()
    assert heard(hook, 1) == ["failure"]
    assert "disk is full" in hook.notices[0]["message"]
    volume.empty()
    assert heard(hook, 2) == ["failure", "success"]
