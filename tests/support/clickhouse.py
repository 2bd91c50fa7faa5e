"""ClickHouse's real engine behind a port, with faults of the transport to order."""

import itertools
import threading
from contextlib import closing

from collector.cli.shop.engine import Engine
from collector.core.settings import load
from collector.fleet import schema
from collector.fleet.connection import ClickHouse
from collector.fleet.shipping.shipper import Shipper, connect
from collector.store.database import open_for_writing

_NUMBERS = itertools.count(1)


class FaultyEngine(Engine):
    """`fault(statement, run)` may refuse a request, hold it, or run it and lose the reply."""

    def __init__(self, folder):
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
        with closing(open_for_writing(path)) as db, closing(connect(loaded)) as store:
            return Shipper(loaded, db, store).ship()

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
            self.store.execute(f"truncate tables from {self.database} not like 'meta'")

    def drop(self):
        self.set_fault(None)
        with closing(ClickHouse(self.settings())) as store:
            store.client.command(f"drop database if exists {self.database}", use_database=False)
