"""Holding a running collector's history against what happened."""

import contextlib
import json
import signal
from collections import Counter
from pathlib import Path

import psutil

from tests.support.waiting import wait_for

MEMORY_CAP = 256 * 10**6


def assert_recorded(hoofprint, finishes, where="true", *parameters):
    """The rows, or those that meet a condition, become these finishes: each once, with payload."""
    __tracebackhide__ = True
    hoofprint.wait_until(lambda: hoofprint.count(where, *parameters) >= len(finishes))
    rows = hoofprint.rows(f"select * from job_records where {where}", *parameters)
    stored = Counter(_essence(row, json.loads(row["data"] or "null")) for row in rows)
    assert stored == Counter(_essence(finish, finish["data"]) for finish in finishes)


def _essence(job, data):
    return job["queue"], job["id"], job["name"], job["state"], json.dumps(data, sort_keys=True)


def gaps(hoofprint):
    return hoofprint.rows("select * from gaps order by id")


def closed_gaps(hoofprint):
    """The gaps, once there are some and repair is done with all."""

    def closed():
        found = gaps(hoofprint)
        return all(gap["status"] != "open" for gap in found) and found

    return hoofprint.wait_until(closed)


def wait_until_read(hoofprint, client, queue, prefix="bull"):
    """Wait until all of a queue's events are committed."""
    key = f"{prefix}:{queue}:events"
    last_id = client.xrevrange(key, count=1)[0][0]
    sql = "select 1 from streams where key = ? and last_id = ?"
    hoofprint.wait_until(lambda: hoofprint.rows(sql, key, last_id))


def wait_for_redis(hoofprint, up=True):
    wait_for(lambda: hoofprint.metric("hoofprint_redis_up") == up)


@contextlib.contextmanager
def suspended(process):
    """Stop a collector for the block, so that it meets what happened as a backlog."""
    process.signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.signal(signal.SIGCONT)


def calls(server):
    """How often each command has run."""
    stats = server.client.info("commandstats").items()
    return Counter({name.removeprefix("cmdstat_"): stat["calls"] for name, stat in stats})


def peak_memory(process):
    """Peak resident bytes. macOS tells only the present size of another process."""
    status = Path(f"/proc/{process.pid}/status")
    if status.exists():
        return 1024 * int(status.read_text().partition("VmHWM:")[2].split()[0])
    return psutil.Process(process.pid).memory_info().rss
