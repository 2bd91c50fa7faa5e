"""Trace ids and odd errors, from the real bullmq-otel and BullMQ to the history file."""

import json
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from collector.grouping.groups import NOT_AN_ERROR
from tests.support import Hoofprint, RedisServer, wait_for
from tests.support.processes import program

SCRIPT = Path(__file__).parents[1] / "node/traced.js"
VERSIONS = ("5", "6")


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    directory = tmp_path_factory.mktemp("traced")
    with (
        RedisServer(directory) as server,
        Hoofprint(directory, "collect", REDIS_URL=server.url) as hoofprint,
    ):
        traces = {}
        for version in VERSIONS:
            command = [program("node"), SCRIPT, str(server.port), version]
            traces[f"traced{version}"] = json.loads(subprocess.check_output(command, timeout=60))
        wait_for(lambda: hoofprint.count("true") == 7 * len(VERSIONS))
        wait_for(lambda: len(hoofprint.rows("select 1 from unfinished")) == 3 * len(VERSIONS))
        # A job that had to wait is stored first, and gets its error later.
        retrying = "select 1 from unfinished where attempts = 1"
        wait_for(lambda: len(hoofprint.rows(retrying)) == 2 * len(VERSIONS))
        yield SimpleNamespace(rows=hoofprint.rows, traces=traces)


@pytest.fixture(params=VERSIONS)
def queue(request):
    return f"traced{request.param}"


def found(shop, table, words, queue):
    sql = f"select * from {table} where queue = ? and seq in (select rowid from {table}_fts(?))"
    return shop.rows(sql, queue, words)


@pytest.mark.parametrize(
    ("name", "table", "view"),
    [("done", "jobs", "job_records"), ("later", "unfinished", "unfinished_jobs")],
)
def test_the_trace_id_is_stored_and_found(shop, queue, name, table, view):
    trace = shop.traces[queue][name]
    [row] = shop.rows(f"select * from {view} where otel_trace_id = ?", trace)
    assert (row["name"], row["trace_id"]) == (name, row["id"])
    assert [each["name"] for each in found(shop, table, trace, queue)] == [name]


@pytest.mark.parametrize(
    ("name", "words", "pattern"),
    [
        ("refused", "econnrefused", "AggregateError [ECONNREFUSED]"),
        ("string", '"not an error"', NOT_AN_ERROR),
    ],
)
def test_an_odd_throw_is_grouped_found_and_named(shop, queue, name, words, pattern):
    [group] = shop.rows("select id from error_groups where pattern = ?", pattern)
    for table, count in (("jobs", 1), ("unfinished", 1), ("attempts", 2)):
        rows = [(row["name"], row["error_group"]) for row in found(shop, table, words, queue)]
        assert rows == [(name, group["id"])] * count, table


def test_a_parent_is_under_the_error_of_its_child(shop, queue):
    sql = """select name, pattern from jobs join error_groups on error_groups.id = error_group
    where queue = ? and name like 'parent%'"""
    assert {row["name"]: row["pattern"] for row in shop.rows(sql, queue)} == {
        f"parent: {error}": f"{error} (handle in traced.js)"
        for error in ("disk is full", "card declined")
    }
