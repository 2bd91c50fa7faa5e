"""ClickHouse's real engine behind a port, with faults of the transport to order."""

import itertools
import threading
from contextlib import closing

import chdb

from collector.cli.shop.engine import Engine
from collector.core.settings import load
from collector.fleet import migrations, schema
from collector.fleet.connection import ClickHouse, for_writing
from collector.fleet.shipping.shipper import Shipper
from collector.store.database import open_for_writing

_NUMBERS = itertools.count(1)
# They let a test create users and act as them, and keep an idle engine from polling its memory.
_CONFIG = """<clickhouse>
  <memory_worker_period_ms>2000</memory_worker_period_ms>
  <users_config>{folder}/users.xml</users_config>
  <user_directories>
    <users_xml><path>{folder}/users.xml</path></users_xml><memory/>
  </user_directories>
  <access_control_improvements>
    <allow_impersonate_user>true</allow_impersonate_user>
  </access_control_improvements>
</clickhouse>"""
_USERS = """<clickhouse>
  <profiles><default/></profiles>
  <users><default><password/><access_management>1</access_management></default></users>
</clickhouse>"""


class FaultyEngine(Engine):
    """`fault(statement, run)` may refuse a request, hold it, or run it and lose the reply."""

    def __init__(self, folder):
        (folder / "users.xml").write_text(_USERS)
        (folder / "config.xml").write_text(_CONFIG.format(folder=folder))
        # The first connection starts the engine.
        with closing(chdb.connect(f"{folder}?config-file={folder}/config.xml")):
            super().__init__(folder)
        self.faults = {}  # By database.

    def run(self, user, fields, statement):
        def run():
            return Engine.run(self, user, fields, statement)

        fault = self.faults.get(fields.get("database"))
        return fault(statement, run) if fault else run()


class Fleet:
    """A database of its own in the engine, to which history files are shipped."""

    def __init__(self, engine):
        self.engine = engine
        self.database = f"fleet_{next(_NUMBERS)}"
        self.url = engine.url("shipper", self.database)
        self.reader_url = engine.url("reader", self.database)
        self._local = threading.local()

    def settings(self, **settings):
        return load({"CLICKHOUSE_URL": self.url} | {k: str(v) for k, v in settings.items()})

    def ship(self, path, instance="eu", **settings):
        """What `hoofprint ship --once` does, in this process. Returns the rows sent."""
        loaded = self.settings(INSTANCE_NAME=instance, STORE_DB_PATH=path, **settings)
        if not hasattr(self._local, "writer"):  # Connecting is a sixth of a small shipment.
            self._local.writer = for_writing(loaded)
        migrations.migrate(self._local.writer)
        with closing(open_for_writing(path)) as db:
            return Shipper(loaded, db, self._local.writer).ship()

    @property
    def store(self):
        if not hasattr(self._local, "store"):
            self._local.store = ClickHouse(self.settings())
        return self._local.store

    def rows(self, sql, **values):
        return [tuple(row) for row in self.store.tuples(sql, **values)]

    def set_fault(self, fault):
        self.engine.faults[self.database] = fault

    def empty(self):
        """`meta` describes the tables, so it stays with them."""
        self.set_fault(None)
        if schema.stored_format(self.store):
            sql = "select name from system.tables where database = currentDatabase() and total_rows"
            for (table,) in set(self.rows(sql)) - {("meta",)}:
                self.store.execute(f"truncate table {table}")

    def drop(self):
        self.set_fault(None)
        with closing(ClickHouse(self.settings())) as store:
            store.client.command(f"drop database if exists {self.database}", use_database=False)
