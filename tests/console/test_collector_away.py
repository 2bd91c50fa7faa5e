"""A collector that is away must not look like quiet queues."""

import sqlite3
from contextlib import closing

from collector.core.clock import MINUTE, now_ms

PAGES = ("/", "/console", "/console?q=nothing", "/errors", "/names")
NOTICE = "No collector has been reading every queue"


def heartbeats(hoofprint):
    return hoofprint.rows("select value from meta where key = 'reading_at'")


def test_pages_and_search_say_since_when_nobody_reads_redis(bullmq, start_hoofprint, start_console):
    bullmq.run("orders")
    collector = start_hoofprint("collect")
    collector.wait_until(lambda: collector.count() == 1 and heartbeats(collector))
    console = start_console()
    assert [path for path in PAGES if NOTICE in console.get(path).text] == []

    assert collector.stop() == 0
    stopped_at = now_ms() - 2 * MINUTE
    with closing(sqlite3.connect(console.db_path)) as db, db:
        db.execute("update meta set value = ? where key = 'reading_at'", (stopped_at,))
    assert [path for path in PAGES if NOTICE not in console.get(path).text] == []
    assert NOTICE in console.call("search", "nothing").stderr
    assert NOTICE not in console.get("/console", until_ms=stopped_at - 1).text

    bullmq.add("orders", "export", {"for": "acme"}, jobId="brief", delay=MINUTE)
    bullmq.job("orders", "brief", "remove")
    start_hoofprint("collect")
    console.wait_until(lambda: NOTICE not in console.get("/").text)
    console.wait_until(lambda: console.json("/v1/unfinished", status="removed"))
    said = console.get("/v1/search", q="acme").headers["hoofprint-note"]
    assert "No payload is stored for 1 unfinished job" in said
    assert "is otherwise complete up to" in said


def test_a_collector_that_cannot_reach_redis_is_not_reading_it(redis_server, start_hoofprint):
    redis_server.stop()
    collector = start_hoofprint("collect")
    collector.wait_until(lambda: collector.metric("hoofprint_store_used_bytes"))
    assert collector.stop() == 0
    assert heartbeats(collector) == []
