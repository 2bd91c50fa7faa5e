"""Pasted text finds the same jobs in a file and in a fleet, and a facet agrees with its list."""

from contextlib import closing

import pytest

from collector.core.clock import now_ms
from collector.fleet.connection import ClickHouse
from collector.fleet.read import clickhouse_history
from collector.query.filters import Filters, parse_filters
from collector.query.query_text import term
from collector.store.database import open_for_reading
from collector.store.read import sqlite_history
from collector.store.read.connection import Connection
from tests.support import pasted
from tests.support.history import seed


@pytest.fixture(scope="module", params=["file", "fleet"])
def reader(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("pasted") / "history.db"
    seed(path, pasted.records(now_ms()))
    if request.param == "file":
        with closing(open_for_reading(path)) as db:
            yield sqlite_history(Connection(db))
    else:
        fleet = request.getfixturevalue("reused_fleet")
        fleet.ship(path, "eu")
        with closing(ClickHouse(fleet.settings())) as store:
            yield clickhouse_history(store)
        fleet.empty()


def found(reader, **parameters):
    return {row["id"] for row in reader.finishes.search(parse_filters(parameters), 99).rows}


@pytest.mark.parametrize(("parameters", "ids"), pasted.CASES, ids=ascii)
def test_pasted_text_finds_what_was_meant(reader, parameters, ids):
    assert found(reader, **parameters) == set(ids.split())


@pytest.mark.parametrize("field", ["data.v", "data.email", "data.user.id", "data.body.sku"])
def test_each_value_of_a_facet_counts_the_jobs_of_its_term(reader, field):
    rows = reader.facets.count(Filters(), [field], 9, seconds=60)[field].rows
    assert rows
    for row in rows:
        assert len(found(reader, query=term(field, row["value"]))) == row["count"], row


def test_the_paths_inside_a_string_are_suggested(reader):
    assert [hint.text for hint in reader.facets.paths(Filters(), "sku", 9)] == ["data.body.sku"]
