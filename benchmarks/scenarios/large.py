"""Large payloads: their size on disk, the collector's memory, and what `check` foresees.

Each kind is run through BullMQ, and then drained as a backlog, which is when memory peaks.
"""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from benchmarks import large_payloads, rig, workload
from benchmarks.backlog import Backlog
from benchmarks.load import Load
from benchmarks.report import Row, at_most, check, number
from collector.core.values import size
from tests.support import RedisServer

_RATE = 200


def run(bench: rig.Bench) -> Iterator[Row]:
    for place, kind in enumerate(large_payloads.KINDS):
        yield from _measure(kind, bench.size(2000, 100), bench.folder / str(place))


def _measure(kind: str, count: int, folder: Path) -> Iterator[Row]:
    queue = workload.QUEUES[0]
    jobs = (workload.Job(queue, "send", data, "") for data in large_payloads.payloads(kind))
    with RedisServer(folder / "redis") as redis:
        outcome = Load(redis, count, _RATE, keep_events=True, jobs=jobs).run()
        app = rig.hoofprint(folder, "collect", REDIS_URL=redis.url)
        forecast = app.call("check", STORE_MAX_ROWS=count).stdout
        drain = Backlog(redis, outcome).drain(folder, redis.url)

    payload = json.loads(outcome.finishes[count // 2].data)
    for words in (payload["requestId"], f"{payload['orderId']} gift"):
        found = app.call("search", words, "--json").stdout.splitlines()
        check(len(found) == 1, f"A search for {words} in {kind} found {len(found)} jobs.")
    with rig.reader(app.db_path) as db:  # The file itself may lack what is still in its log.
        sql = "select page_count * page_size from pragma_page_count, pragma_page_size"
        (stored,) = db.execute(sql).fetchone()
    given = sum(len(finish.data.encode()) for finish in outcome.finishes)
    detail = f"{number(stored / count)} bytes a job"
    yield at_most(f"{kind}: disk, against the payload", stored / given, 1.4, " ×", detail)
    detail = f"at {number(drain.rate)} jobs/s"
    yield at_most(f"{kind}: collector's memory", drain.megabytes, 150, " MB", detail)
    foreseen = re.search(r"levels off at about (.*?B)\.", forecast)
    check(foreseen, f"`check` foresaw no size:\n{forecast}")
    error = abs(size(0)(foreseen[1]) / stored - 1)
    yield at_most(f"{kind}: error of `check`'s forecast", 100 * error, 20, "%", foreseen[1])
