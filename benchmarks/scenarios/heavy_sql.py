"""A /v1 search on a million rows, while a dozen clients keep sending heavy SQL.

A client that is turned away waits for as long as the reply asks.
"""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from benchmarks import histories, rig, workload
from benchmarks.report import Row, check, number
from benchmarks.timing import fetch
from tests.support import Hoofprint

_CLIENTS = 12
_LARGE = "select * from job_records order by seq desc"
_LOADS = {
    "scans of every payload": ("/history.json", "select count(*) from job_records where data > ''"),
    "1,000 rows as HTML": ("/history", _LARGE),
    "1,000 rows as CSV": ("/history.csv", _LARGE),
    "1,000 rows as JSON": ("/history.json", _LARGE),
}


def run(bench: rig.Bench) -> Iterator[Row]:
    history = histories.warm(histories.history(bench.rows))
    with rig.hoofprint(bench.folder, "serve", STORE_DB_PATH=history) as app:
        for label, (path, sql) in _LOADS.items():
            stop = threading.Event()
            with ThreadPoolExecutor(_CLIENTS) as pool:
                clients = [pool.submit(_keep_asking, app, path, sql, stop) for _ in range(_CLIENTS)]
                try:
                    times = list(_searches(app, bench.size(10, 1)))
                finally:
                    stop.set()
            served = sum(client.result() for client in clients)
            check(served, f"No query for {label} was run.")
            figure = f"{number(median(times))} ms median, {number(max(times))} ms at most"
            yield Row(f"A search beside {label}", f"{figure} ({served} heavy queries ran)")


def _keep_asking(app: Hoofprint, path: str, sql: str, stop: threading.Event) -> int:
    served = 0
    while not stop.is_set():
        reply = app.get(path, sql=sql)
        if reply.status_code == 503:
            stop.wait(float(reply.headers["retry-after"]))
        else:
            check(reply.is_success or "took too long" in reply.text, reply.text[:500])
            served += 1
    return served


def _searches(app: Hoofprint, seconds: float) -> Iterator[float]:
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        time.sleep(0.05)
        started = time.perf_counter()
        fetch(app, f"/v1/search?q={workload.IN_EVERY_PAYLOAD}")
        yield 1000 * (time.perf_counter() - started)
