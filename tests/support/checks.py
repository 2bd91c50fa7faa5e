"""Holding a running collector's history against what happened."""

import contextlib
import json
import signal
from collections import Counter
from pathlib import Path
from subprocess import Popen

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
    """The sum of the peaks of a process and its children, less the pages that they share now."""
    assert isinstance(process.process, Popen), "A fork looks smaller. Use `executable=COMMAND`."
    main = psutil.Process(process.pid)
    family = (main, *main.children())
    return memory(process.pid) + sum(_peak(each) - each.memory_info().rss for each in family)


def memory(pid):
    """The resident bytes of a process, and those of its children that it does not share."""
    main = psutil.Process(pid)
    if not psutil.LINUX:  # macOS tells what is shared only to root, so that counts twice.
        return sum(each.memory_info().rss for each in (main, *main.children()))
    return main.memory_info().rss + sum(child.memory_full_info().uss for child in main.children())


def _peak(process):
    """macOS tells only the present size of another process."""
    status = Path(f"/proc/{process.pid}/status")
    if status.exists():
        return 1024 * int(status.read_text().partition("VmHWM:")[2].split()[0])
    return process.memory_info().rss
