"""Tables that a release made in ClickHouse become today's, and take a released file's rows."""

import json
import shutil

import pytest

from collector.fleet.read import clickhouse_reader
from collector.fleet.shipping.shipper import connect
from collector.query.filters import Filters
from tests.support import ROOT

FROZEN = ROOT / "tests/frozen"


def definitions(fleet):
    """Without the time to live, which is a setting."""
    sql = """select name, replaceRegexpOne(
      replaceAll(create_table_query, currentDatabase(), ''), ' TTL .* SETTINGS ', ' SETTINGS ')
    from system.tables where database = currentDatabase() order by name"""
    return fleet.rows(sql)


@pytest.mark.parametrize("frozen", sorted(FROZEN.glob("clickhouse-*.sql")), ids=lambda p: p.stem)
def test_released_tables_migrate_and_serve(frozen, new_fleet, fleet, tmp_path):
    number = int(frozen.stem.removeprefix("clickhouse-"))
    new_fleet.store.create_database()
    for statement in frozen.read_text().splitlines():
        new_fleet.store.execute(statement)
    new_fleet.store.execute(f"insert into meta values ('format', {number}, {number})")

    path = shutil.copyfile(FROZEN / "format-2.db", tmp_path / "history.db")
    new_fleet.ship(path, CLICKHOUSE_TTL_DAYS=0)

    connect(fleet.settings()).close()
    assert definitions(new_fleet) == definitions(fleet), "A change needs a new format."
    promised = json.loads((FROZEN / "format-2.json").read_text())["/v1/search?q=creme"]
    found = clickhouse_reader(new_fleet.store).finishes.search(Filters(q="creme"), 10).rows
    assert [row["id"] for row in found] == [row["id"] for row in promised] != []
