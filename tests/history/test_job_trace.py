"""A finish names its OpenTelemetry trace, also in a row that format 1 stored without it."""

import json
from contextlib import closing

import pytest

from collector.store.database import open_for_writing
from collector.store.read import sqlite_reader
from collector.store.read.connection import Connection
from tests.support.history import finish, seed

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"
METADATA = json.dumps({"traceparent": f"00-{TRACE}-00f067aa0ba902b7-01"})


@pytest.mark.parametrize(
    ("stored", "opts", "expected"),
    [
        (TRACE, "{}", TRACE),
        ("", json.dumps({"tm": METADATA}), TRACE),
        ("", '{"tm": "not JSON"}', ""),
        ("", '{"tm": "{}"}', ""),
        ("", '{"tm": "cut of', ""),
        ("", "", ""),
    ],
)
def test_the_trace_id_comes_from_its_column_or_the_options(tmp_path, stored, opts, expected):
    seed(tmp_path / "history.db", [finish("1", opts=opts, otel_trace_id=stored)])
    with closing(open_for_writing(tmp_path / "history.db")) as db:
        assert sqlite_reader(Connection(db)).finishes.get("1")["otel_trace_id"] == expected
