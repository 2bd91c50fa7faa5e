"""The grants that the manual lists are enough, and let the console do no more than it should."""

import re
from contextlib import closing

import chdb
import pytest

from collector.fleet import actions
from collector.fleet.connection import ClickHouse, ClickHouseError
from collector.fleet.read import clickhouse_history
from collector.model.action import Action
from collector.query.filters import Filters
from datasette_plugins.fleet import sql
from datasette_plugins.refusal import Refusal
from tests.support import ROOT
from tests.support.history import finish, seed


@pytest.fixture
def granted(new_fleet, monkeypatch):
    """The engine's front acts as the manual's users, in a database that a release has made."""
    setup = re.search(r"(?s)```sql\n(.*?)```", (ROOT / "docs/fleet.md").read_text())[1]
    for statement in setup.replace("hoofprint", new_fleet.database).splitlines():
        new_fleet.store.client.command(statement.partition(";")[0], use_database=False)
    for statement in (ROOT / "tests/frozen/clickhouse-1.sql").read_text().splitlines():
        new_fleet.store.execute(statement)
    connect, users = chdb.connect, ["shipper"]

    def impersonated(path):
        connection = connect(path)
        connection.query(f"execute as {users[-1]}")
        return connection

    def insert_inline(user, fields, statement, run=new_fleet.engine.run):
        """The front usually passes rows in a file, which these users may not read."""
        return run(user, fields, statement.replace(b"INSERT INTO", b"insert into", 1))

    with monkeypatch.context() as patch:
        patch.setattr(chdb, "connect", impersonated)
        patch.setattr(new_fleet.engine, "run", insert_inline)
        yield users
    new_fleet.store.execute("drop user shipper, console")


def test_the_documented_grants(granted, new_fleet, tmp_path):
    seed(tmp_path / "history.db", [finish(1, data={"to": "ann"})])
    assert new_fleet.ship(tmp_path / "history.db") == 1

    granted.append("console")
    with closing(ClickHouse(new_fleet.settings())) as store:
        assert len(clickhouse_history(store).finishes.search(Filters(q="ann"), 10).rows) == 1
        action = Action("note", "ann@example.com", "7", {"text": 'a "quote"'})
        for _ in range(2):
            actions.add(store, action)
        assert clickhouse_history(store).actions.find("note", subjects=["7"]) == [action]
        with pytest.raises(ClickHouseError, match="lists the grants"):
            store.execute("truncate table actions")

        assert sql.run(store, "select id from job_records").rows == [["1"]]
        for database in ("system", "information_schema", "INFORMATION_SCHEMA"):
            with pytest.raises(Refusal, match=f"the database {database}"):
                sql.run(store, f"select * from {database}.tables")
