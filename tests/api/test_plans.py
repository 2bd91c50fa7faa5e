"""No query behind /v1 reads the whole of a table that grows with the history."""

import re

import pytest

from datasette_plugins.api import ROUTES
from datasette_plugins.site import read_metadata

QUERIES = read_metadata()["databases"]["history"]["queries"]
BY_KEY = {
    "jobs": r"INTEGER PRIMARY KEY \(rowid[=>]|INDEX jobs_by_id \(id=\?\)",
    "jobs_fts": r"VIRTUAL TABLE INDEX \d+:M",
    "job_contents": r"INTEGER PRIMARY KEY \(rowid=\?\)",
    "shared_opts": r"INTEGER PRIMARY KEY \(rowid=\?\)",
    "unfinished": r"INTEGER PRIMARY KEY \(rowid=\?\)",
    "unfinished_details": r"INTEGER PRIMARY KEY \(rowid=\?\)",
    "attempts": r"INTEGER PRIMARY KEY \(rowid[=>]",
    "attempt_totals": r"PRIMARY KEY \(span=\? AND start>\?",
    "queue_series": r"PRIMARY KEY \(span=\?",
    "totals": r"PRIMARY KEY \(split=\? AND span=\? AND start>\?",
}
# These have a cap or a row per queue. CONSTANT is what a select without a table reads.
SMALL = {"error_groups", "gaps", "streams", "unfinished_scans", "meta", "json_each", "CONSTANT"}
SMALL |= {"earlier_groups", "error_queues", "incidents", "schedulers", "swept"}


def unbounded_reads(api, sql):
    """A plan names a table by its alias, so every name must be known to be harmless."""
    steps = [row[3] for row in api.json("/history.json", sql=f"explain query plan {sql}")["rows"]]
    reads = [read for step in steps if (read := re.match(r"(?:SCAN|SEARCH) (\w+)(.*)", step))]
    assert reads
    # The plan has steps of their own for the tables that these read.
    subqueries = re.findall(r"(?m)^(?:MATERIALIZE|CO-ROUTINE) (\w+)", "\n".join(steps))
    return [
        read[0]
        for read in reads
        if read[1] not in (*SMALL, *subqueries)
        and not (read[1] in BY_KEY and re.search(BY_KEY[read[1]], read[2]))
    ]


@pytest.mark.parametrize("name", ROUTES.values())
def test_large_tables_are_read_by_key(api, name):
    # The smallest key is one seek, though the plan does not say so.
    sql = QUERIES[name]["sql"].replace("(select min(seq) >> 10 from jobs)", "0")
    assert unbounded_reads(api, sql) == []


@pytest.mark.parametrize("source", ["jobs", "jobs as j", "job_records", "totals as t"])
def test_a_scan_is_noticed_under_any_name(api, source):
    assert unbounded_reads(api, f"select * from {source} where state = 'Failed'")
