"""Tables that a release made in ClickHouse become today's, with the rows that it shipped."""

import itertools
import json
import shutil

import pytest

from collector.fleet import migrations, schema
from collector.fleet.connection import ClickHouseError
from collector.fleet.read import clickhouse_history
from collector.fleet.read.search import Search
from collector.fleet.search.searched_tables import ATTEMPTS, JOBS, UNFINISHED
from collector.fleet.shipping.shipper import connect
from collector.query.filters import Filters
from collector.query.search import from_filters
from tests.support import ROOT
from tests.support.history import finish, seed

FROZEN = ROOT / "tests/frozen"


def definitions(fleet):
    """Without the time to live, which is a setting, and whatever the order of the settings."""
    sql = """select name, replaceRegexpOne(
      replaceAll(create_table_query, currentDatabase(), ''), ' TTL .* SETTINGS ', ' SETTINGS ')
    from system.tables where database = currentDatabase()"""
    parts = {name: text.partition(" SETTINGS ") for name, text in fleet.rows(sql)}
    return {name: (table, set(rest.split(", "))) for name, (table, _, rest) in parts.items()}


def cut_after(changes):
    """A fault that loses the connection once so many statements have changed the tables."""
    count = itertools.count(1)

    def fault(statement, run):
        reply = run()
        if statement.startswith((b"alter", b"create")) and next(count) >= changes:
            raise ConnectionError
        return reply

    return fault


def create_released_tables(store, number, rows):
    store.create_database()
    for statement in (FROZEN / f"clickhouse-{number}.sql").read_text().splitlines():
        store.execute(statement)
    store.execute(f"insert into meta values ('format', {number}, {number})")
    for table in rows:
        store.add(table, rows[table])


def found(fleet, words):
    rows = clickhouse_history(fleet.store).finishes.search(Filters(q=words), 10).rows
    return sorted(row["id"] for row in rows)


@pytest.mark.parametrize("frozen", sorted(FROZEN.glob("clickhouse-*.sql")), ids=lambda p: p.stem)
def test_released_tables_migrate_and_serve(frozen, new_fleet, fleet, tmp_path):
    number, store = int(frozen.stem.removeprefix("clickhouse-")), new_fleet.store
    released = json.loads(frozen.with_suffix(".json").read_text())
    create_released_tables(store, number, released)

    for changes in (1, 2, 25) if number < schema.FORMAT else ():
        new_fleet.set_fault(cut_after(changes))
        with pytest.raises(ClickHouseError):
            connect(new_fleet.settings())
    new_fleet.set_fault(None)
    connect(new_fleet.settings()).close()
    # As a second shipper does that started at the same time.
    for statement in migrations.statements(store, [*schema.TABLES]):
        store.execute(statement)

    connect(fleet.settings()).close()
    assert definitions(new_fleet) == definitions(fleet), "See collector/fleet/migrations.py."
    released.pop("error_aliases", None)  # test_regrouping.py shows that its ids still select.
    for table, rows in released.items():
        kept = [
            name for name in rows[0] if f"column {name}" not in migrations.REMOVED.get(table, ())
        ]
        stored = new_fleet.rows(f"select {', '.join(kept)} from {table}")
        assert set(stored) <= {tuple(row[name] for name in kept) for row in rows}
        assert len(stored) == len(rows) or not schema.TABLES[table].is_daily
        assert stored
    # Each release shipped its own file, whose format is one ahead of the tables'.
    file = FROZEN / f"format-{int(frozen.stem.removeprefix('clickhouse-')) + 1}.db"
    promised = json.loads(file.with_suffix(".json").read_text())["/v1/search?q=creme"]
    ids = sorted(row["id"] for row in promised)
    assert found(new_fleet, "creme") == ids != []

    path = shutil.copyfile(file, tmp_path / "history.db")
    seed(path, [finish("new", data={"dessert": "Crème"})])
    new_fleet.ship(path, "us", CLICKHOUSE_TTL_DAYS=0)
    assert found(new_fleet, "creme") == [*ids, "new"]


def test_a_word_search_uses_the_text_index(fleet, tmp_path):
    fleet.ship(shutil.copyfile(FROZEN / "format-2.db", tmp_path / "h.db"), CLICKHOUSE_TTL_DAYS=0)
    for table in (JOBS, ATTEMPTS, UNFINISHED):
        query = 'error:"nowhere"' if table is ATTEMPTS else '"nowhere"'  # Or else also in its job.
        where = Search(fleet.store, table).where(from_filters(Filters(query=query)))
        sql = f"""select seq from {table.name} where {where.sql}
        settings force_data_skipping_indices = 'by_term'"""
        assert fleet.rows(sql, **where.values) == []


def test_make_installs_the_oldest_engine_that_is_accepted():
    major, minor = schema.OLDEST_SERVER
    assert f"chdb-core-{major}.{minor}." in (ROOT / "Makefile").read_text()
