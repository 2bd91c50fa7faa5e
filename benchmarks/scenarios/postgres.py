"""BullMQ on PostgreSQL at its top rate: payloads, the server's CPU, crashes and the drain."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil

from benchmarks import rig
from benchmarks.report import Row, at_least, at_most, check, number
from tests.support import BullMQ, Hoofprint, wait_for
from tests.support.postgres import PostgresServer

_WORKERS = 8
_JOB = {
    "name": "job",
    "data": {"n": "{n}", "text": "a few words " * 48},
    "opts": {"removeOnComplete": True, "removeOnFail": True},
}


class _Shop:
    """Eight workers on one queue, each with one job at a time."""

    def __init__(self, server: PostgresServer, bullmq: BullMQ, queue: str) -> None:
        self._server, self._bullmq, self._queue = server, bullmq, queue
        self.jobs = 0

    def run(self, count: int, handler_ms: int = 0) -> float:
        """Returns the jobs a second."""
        for worker in range(_WORKERS):
            behaviour = {"sleep_ms": handler_ms}
            self._bullmq.work(self._queue, behaviour=behaviour, name=str(worker), concurrency=1)
        started = time.monotonic()
        self._bullmq.call("keepBusy", queue=self._queue, job=_JOB, count=count, open=2 * _WORKERS)
        self.jobs += count
        return count / (time.monotonic() - started)

    def rest(self) -> None:
        self._bullmq.stop_working()

    def cpu_seconds(self, user: str) -> float:
        """Of the server's processes that serve this user."""
        seconds = 0.0
        for (pid,) in self._server.sql("select pid from pg_stat_activity where usename = %s", user):
            with suppress(psutil.NoSuchProcess):
                seconds += sum(psutil.Process(pid).cpu_times()[:2])
        return seconds


def run(bench: rig.Bench) -> Iterator[Row]:
    durable = {"fsync": "on", "wal_level": "logical", "max_slot_wal_keep_size": "1GB"}
    with PostgresServer(**durable) as server, BullMQ(server) as bullmq:
        server.add_reader()
        for way, slot in (("polling", None), ("slot", "hoofprint")):
            if slot:
                server.create_slot(slot)
            settings = {"POSTGRES_URL": server.url(), "POSTGRES_SLOT": slot, "QUEUE_INCLUDE": way}
            with rig.hoofprint(bench.folder / way, "collect", **settings) as app:
                shop, count = _Shop(server, bullmq, way), bench.size(2000, 100)
                yield from _follow(way, app, shop, count)
                if slot:
                    yield _drain(app, shop, 2 * count)
                yield _crash(way, app, shop, server, count // 2)


def _recorded(app: Hoofprint, shop: _Shop) -> int:
    """Waits for every finish so far, and returns those that have their payload."""
    app.wait_until(lambda: app.count() >= shop.jobs)
    return int(app.count("payload = 'full'"))


def _follow(way: str, app: Hoofprint, shop: _Shop, count: int) -> Iterator[Row]:
    shop.run(count // 10)
    for handler_ms, target in {"polling": ((0, None), (10, 99.9)), "slot": ((0, 100),)}[way]:
        kept = _recorded(app, shop)
        ours, theirs = shop.cpu_seconds("reader"), shop.cpu_seconds("postgres")
        rate = shop.run(count, handler_ms)
        theirs = shop.cpu_seconds("postgres") - theirs
        kept = _recorded(app, shop) - kept
        ours = shop.cpu_seconds("reader") - ours
        shop.rest()
        where = f"{way}, {handler_ms} ms handlers"
        measure = f"Payloads of auto-removed jobs, {where}"
        detail = f"{kept:,} of {count:,} at {number(rate)} jobs/s"
        row = at_least(measure, 100 * kept / count, target or 0, "%", detail)
        yield row if target else Row(row.measure, row.figure)
        detail = f"{ours:.2f} s beside {theirs:.2f} s"
        yield at_most(
            f"PostgreSQL's CPU, of BullMQ's, {where}", 100 * ours / theirs, 7, "%", detail
        )
    rig.check_no_gaps(app)


def _drain(app: Hoofprint, shop: _Shop, count: int) -> Row:
    before = shop.jobs
    app.stop()
    rate = shop.run(count)
    shop.rest()
    app.start(wait=False)
    app.wait_until(lambda: app.log.count("Decoding the slot") > 1)
    started, cpu = time.monotonic(), rig.process_seconds(app.pid)
    while app.count() < shop.jobs and app.running:
        time.sleep(0.02)
    seconds, cpu = time.monotonic() - started, rig.process_seconds(app.pid) - cpu
    check(_recorded(app, shop) == before + count, "The slot has lost a payload.")
    detail = f"{number(count / seconds)} jobs/s, or {number(count / cpu)} a CPU second"
    return at_least("Draining a slot, of BullMQ's top rate", count / seconds / rate, 3, "×", detail)


def _crash(way: str, app: Hoofprint, shop: _Shop, server: PostgresServer, count: int) -> Row:
    with ThreadPoolExecutor() as pool:
        under_way = shop.jobs + count // 5
        load = pool.submit(shop.run, count)
        wait_for(lambda: app.count() >= under_way)
        app.kill()
        app.start()
        load.result()
    shop.rest()
    server.kill()
    server.start()
    shop.run(count)
    shop.rest()
    has_gap = bool(app.rows("select 1 from gaps"))
    with suppress(AssertionError):
        wait_for(lambda: app.count() >= shop.jobs, 15)
    [row] = app.rows("select count(*) as finishes, count(distinct id) as jobs from jobs")
    check(row["finishes"] == row["jobs"], "A finish was recorded twice.")
    is_met = row["jobs"] == shop.jobs or (has_gap and way == "polling")
    return Row(
        f"Finishes through kill -9 and a crash of PostgreSQL, {way}",
        f"{row['jobs']:,} of {shop.jobs:,}, with {'a' if has_gap else 'no'} gap",
        "all, or a gap" if way == "polling" else "all",
        is_met,
    )
