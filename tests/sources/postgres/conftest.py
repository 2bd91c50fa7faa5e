"""One server and one BullMQ for each module, and a queue of its own for each test."""

import itertools

import pytest

from tests.support import BullMQ
from tests.support.postgres import PostgresServer

_numbers = itertools.count()


@pytest.fixture(scope="module")
def server():
    with PostgresServer(wal_level="logical") as server:
        server.sql("alter system set max_slot_wal_keep_size = '1GB'")
        server.sql("select pg_reload_conf()")
        yield server


@pytest.fixture(scope="module")
def bullmq(server):
    with BullMQ(server) as bullmq:
        server.add_reader()
        yield bullmq


@pytest.fixture
def queue(bullmq):
    yield f"q{next(_numbers)}"
    bullmq.stop_working()


@pytest.fixture
def collect(make_hoofprint, server, queue):
    """Start a collector of the test's queue."""

    def start(on=server, **settings):
        own = {"POSTGRES_URL": on.url(), "QUEUE_INCLUDE": f"{queue}*"}
        return make_hoofprint("collect", **own | settings).start()

    return start
