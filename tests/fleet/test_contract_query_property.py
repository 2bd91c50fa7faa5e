"""The generated queries of tests/query/test_query_property.py select the same in ClickHouse."""

from contextlib import closing

import pytest

from collector.fleet.connection import ClickHouse
from collector.fleet.read import keys
from collector.fleet.read.search import Search
from collector.fleet.search.searched_tables import ATTEMPTS, JOBS, UNFINISHED
from tests.support.generated_queries import check_generated_queries, seed_jobs


@pytest.fixture(scope="module")
def shipped(reused_fleet, tmp_path_factory):
    path = tmp_path_factory.mktemp("property") / "history.db"
    rows, fleet = seed_jobs(path), reused_fleet
    fleet.ship(path)
    with closing(ClickHouse(fleet.settings(CLICKHOUSE_URL=fleet.reader_url))) as store:
        yield store, rows
    fleet.empty()


# ClickHouse takes far longer than SQLite to plan a query, so it gets the first of SQLite's queries.
@pytest.mark.parametrize(("table", "count"), [(JOBS, 20), (UNFINISHED, 14), (ATTEMPTS, 12)])
def test_generated_queries_select_what_plain_python_selects(shipped, table, count):
    store, rows = shipped
    ((file,),) = store.tuples("select distinct file from jobs")
    by_key = {keys.join(seq, file): job for seq, job in rows[table.name].items()}
    check_generated_queries(by_key, Search(store, table).keys, f"{table.name} False", count)
