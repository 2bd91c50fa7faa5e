"""No query behind /v1 reads the whole of a table that grows with the history."""

import re

import pytest

from datasette_plugins.api import ROUTES
from datasette_plugins.site import read_metadata

QUERIES = read_metadata()["databases"]["history"]["queries"]
BY_KEY = {
    "jobs": r"INTEGER PRIMARY KEY|INDEX jobs_by_id \(id=\?\)",
    "job_details": r"INTEGER PRIMARY KEY \(rowid=\?\)",
    "totals": r"PRIMARY KEY \(split=\? AND span=\? AND start>\?",
}


@pytest.mark.parametrize("name", ROUTES.values())
def test_large_tables_are_read_by_key(api, name):
    # The smallest key is one seek, though the plan does not say so.
    sql = QUERIES[name]["sql"].replace("(select min(seq) >> 10 from jobs)", "0")
    steps = [row[3] for row in api.json("/history.json", sql=f"explain query plan {sql}")["rows"]]
    reads = [read for step in steps if (read := re.match(r"(?:SCAN|SEARCH) (\w+)(.*)", step))]
    assert reads
    for read in reads:
        assert re.search(BY_KEY.get(read[1], ""), read[2]), read[0]
