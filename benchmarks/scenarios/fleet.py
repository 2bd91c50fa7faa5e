"""A fleet's 20 million rows over 90 days in ClickHouse. Not by default; FLEET_ROWS sets the size.

One real day is shipped, and fleets.py copies it so that ids, UUIDs and addresses stay as distinct,
and the rows as hard to compress, as real ones. The engine is the embedded one, on the same cores as
the shipper and the console. A question's figure is its first run, since ClickHouse remembers which
rows did not match a condition. The median of its repeats is given beside that. Before them, the
same kinds of question are asked about other jobs and times, as they would be of a running server.
"""

import json
import os
import resource
import shutil
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from httpx import URL

from benchmarks import fleets, rig, workload
from benchmarks.backlog import backlog
from benchmarks.report import Row, at_least, at_most, check, number, progress
from benchmarks.timing import fetch, timed
from collector.cli.shop.engine import Engine
from collector.core.clock import DAY, HOUR
from collector.fleet.connection import ClickHouse
from tests.support import Hoofprint

_SIZES = """
select sumIf(rows, table = 'jobs'), sumIf(bytes_on_disk, table = 'jobs'), sum(bytes_on_disk),
  sumIf(secondary_indices_compressed_bytes, table = 'jobs'), countIf(table = 'jobs'), (
    select sum(bytes_on_disk) from system.projection_parts
    where active and database = currentDatabase() and table = 'jobs'
  )
from system.parts where active and database = currentDatabase()
"""


def run(bench: rig.Bench) -> Iterator[Row]:
    days = bench.size(90, 3)
    rows_a_day = -(-int(os.environ.get("FLEET_ROWS", bench.size(20_000_000, 6000))) // days)
    day = fleets.real_day(rows_a_day)
    yield _shipping(bench, day, rows_a_day)
    with closing(Engine(fleets.months(day, days))) as engine, fleets.connected(engine) as store:
        yield _size(store, rows_a_day * days, days)
        searches, summaries = _searches(store), _summaries(store, days)
        others = _searches(store, skipped=100) | _summaries(store, days - 1)
        settings = {"CLICKHOUSE_URL": engine.url("reader"), "RATE_LIMIT_PER_SECOND": 0}
        with Hoofprint(bench.folder, "serve", "--fleet", **settings) as console:
            for label, (url, _) in others.items():
                started = time.perf_counter()
                fetch(console, url)
                progress(f"Just after the start, {label}: {time.perf_counter() - started:.2f} s")
            for label, (url, wanted) in searches.items():
                yield _timed(console, label, url, wanted, most_ms=300)
            for label, (url, wanted) in summaries.items():
                yield _timed(console, f"{label} of {days} days", url, wanted, most_ms=1000)


def _shipping(bench: rig.Bench, day: Path, rows: int) -> Row:
    with backlog(bench) as jobs:
        drain = jobs.drain(bench.folder / "drain", jobs.redis.url)
    path = shutil.copyfile(day, bench.folder / "shipped.db")
    with closing(Engine(bench.folder / "engine")) as engine, fleets.connected(engine) as store:
        started, cpu_before = time.monotonic(), _children_seconds()
        fleets.ship(path, engine)
        rate = rows / (time.monotonic() - started)
        cpu = (_children_seconds() - cpu_before) / rows
        ((arrived,),) = store.tuples("select count() from jobs")
    check(arrived == rows, f"Of {rows:,} rows, {arrived:,} were shipped.")
    detail = f"{number(rate)} against {number(drain.rate)} jobs/s"
    detail += f"; {number(cpu * 1e6)} µs of the shipper's CPU a job"
    return at_least("Fleet: shipping, against the drain", rate / drain.rate, 2, " ×", detail)


def _children_seconds() -> float:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def _size(store: ClickHouse, expected: int, days: int) -> Row:
    ((rows, in_jobs, in_all, indexes, parts, projections),) = store.tuples(_SIZES)
    check(rows == expected, f"There are {rows:,} rows, not {expected:,}.")
    check(parts == days, f"The {days} days are in {parts} parts, so they are not merged.")
    detail = f"indexes {number(indexes / rows)}, projections {number(projections / rows)},"
    detail += f" failed attempts and the other tables {number((in_all - in_jobs) / rows)}"
    return at_most(f"Fleet: size of each of {rows:,} rows", in_all / rows, 350, " bytes", detail)


def _searches(store: ClickHouse, skipped: int = 0) -> dict[str, tuple[URL, str]]:
    """Each URL, with text that its reply must hold. Each asks for another job of the oldest day."""
    sql = "select id, data from jobs where id = trace_id and length(id) < 9 order by seq"
    ids, texts = zip(*store.tuples(f"{sql} limit {skipped}, 5"), strict=True)
    jobs = list(map(json.loads, texts))
    asked = {
        "a job id": {"query": f"id:{ids[0]}"},
        "an order id": {"q": jobs[1]["orderId"]},
        "a UUID": {"q": jobs[2]["requestId"]},
        "an e-mail address": {"q": jobs[3]["customer"]["email"]},
        "a field": {"query": f"data.customer.id:{jobs[4]['customer']['id']}"},
    }
    searches = {
        f"search for {label}": (URL("/v1/search", params=parameters), f'"{id}"')
        for (label, parameters), id in zip(asked.items(), ids, strict=True)
    }
    sql = f"select root_id from jobs where root_id != '' order by seq limit {skipped}, 1"
    ((trace,),) = store.tuples(sql)
    return searches | {"a flow": (URL(f"/v1/flows/{trace}"), trace)}


def _summaries(store: ClickHouse, days: int) -> dict[str, tuple[URL, str]]:
    """The range starts and ends within an hour, so its edges are read from rows."""
    ((newest,),) = store.tuples("select max(finished_at) from jobs")
    span = {"since_ms": newest - days * DAY + HOUR // 7, "until_ms": newest - HOUR // 7}
    busy = workload.QUEUES[0]
    pages = {
        "overview": ("/", busy),
        "job names": ("/v1/stats/job-names", workload.NAMES[busy][0]),
        "time series": ("/v1/stats/timeseries", "completed"),
        "durations": ("/v1/stats/durations", workload.NAMES[busy][0]),
        "error groups": ("/v1/errors", "ETIMEDOUT"),
    }
    return {label: (URL(path, params=span), wanted) for label, (path, wanted) in pages.items()}


def _timed(console: Hoofprint, label: str, url: URL, wanted: str, most_ms: int) -> Row:
    started = time.perf_counter()
    reply = fetch(console, url)
    first_ms = 1000 * (time.perf_counter() - started)
    check(wanted in reply.text and "timed out" not in reply.text, f"{url} gave {reply.text[:500]}")
    repeat_ms, _ = timed(lambda: fetch(console, url))
    return at_most(f"Fleet: {label}", first_ms, most_ms, " ms", f"repeats {number(repeat_ms)} ms")
