"""Every console page on a million rows, while the collector takes 1,000 jobs a second.

Pages are fetched in turn for as long as the load lasts. A page's figure is its slowest reply,
the first included. Where a page shows a search so far and fetches the rest, the time runs
until that has arrived too.
"""

import html
import itertools
import math
import re
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from httpx import URL

from benchmarks import histories, questions, rig, workload
from benchmarks.load import Load
from benchmarks.report import Row, at_most, check, number, progress
from collector.core.clock import DAY, HOUR
from tests.support import Hoofprint

_RATE = 1000
_LIVE_JOB = {"queue": workload.QUEUES[0], "id": 100}  # Among the first that the load adds.


def run(bench: rig.Bench) -> Iterator[Row]:
    history = histories.history(bench.rows, fresh=True)
    settings = histories.copy_for_collector(history, bench.folder)
    pages = _pages(history)
    times: dict[str, list[float]] = {}
    megabytes = 0.0
    with (
        rig.redis_with_queues(bench.folder) as redis,
        rig.following(redis, bench.folder, **settings) as app,
        rig.hoofprint(bench.folder, "serve", REDIS_URL=redis.url, **settings) as console,
        Load(redis, _RATE * bench.size(25, 8), _RATE) as load,
    ):
        app.wait_until(lambda: redis.client.exists(f"bull:{_LIVE_JOB['queue']}:{_LIVE_JOB['id']}"))
        for (label, url), _ in zip(itertools.cycle(pages.items()), rig.ticks(load, 0)):
            ms, rest = _visit(console, url)
            times.setdefault(label, []).append(ms + (_visit(console, rest)[0] if rest else 0))
            megabytes = max(megabytes, rig.megabytes(console.pid))
        outcome = load.outcome()
        rig.check_recorded(app, outcome.finishes)
    yield outcome.reached(_RATE, "Console")
    for label, visits in times.items():
        detail = f"slowest of {len(visits)}; median {number(median(visits))} ms"
        yield at_most(f"Console: {label}", max(visits), 500, " ms", detail)
    yield at_most("Console: its memory", megabytes, 120, " MB")
    check(len(times) == len(pages), f"The load ended after {len(times)} of {len(pages)} pages.")
    check(
        math.inf not in map(max, times.values()),
        "A page failed or showed a time-out.",
    )


def _visit(console: Hoofprint, url: URL) -> tuple[float, URL | None]:
    """Milliseconds, infinite for a page that fails, and what the page goes on to fetch."""
    started = time.perf_counter()
    reply = console.http.get(url)
    ms = 1000 * (time.perf_counter() - started)
    if reply.status_code == 200 and "timed out" not in reply.text:
        rest = re.search(r'href="([^"]*)" data-goes-on', reply.text)
        return ms, URL(html.unescape(rest[1])) if rest else None
    progress(f"{url} gave {reply.status_code}, or shows a time-out")
    return math.inf, None


def _pages(history: Path) -> dict[str, URL]:
    with rig.reader(history) as db:
        flows = db.execute(
            "select trace_id from jobs where execution_depth group by 1 order by count(*)"
        ).fetchall()
        (failure,) = db.execute("select max(seq) from jobs where state = 'Failed'").fetchone()
    busy, common = workload.QUEUES[0], workload.IN_EVERY_PAYLOAD
    pages = {
        "overview": ("/", {}),
        "overview of 6 hours": ("/", {"since_ms": 6 * HOUR}),
        "overview of a week": ("/", {"since_ms": 7 * DAY}),
        "jobs": ("/console", {}),
        **{
            f"jobs, {question.label}": ("/console", question.parameters)
            for question in questions.searches(history)
            if question.path == "/v1/search" and not question.pages_before
        },
        "jobs, one letter": ("/console", {"q": "c"}),
        "jobs, recovered": ("/console", {"state": "Completed", "errored": "true"}),
        "jobs, stalled": ("/console", {"stalled": "true"}),
        "jobs, a column filter": ("/console", {"q": common, "stalls__gt": 0}),
        "slowest jobs of a name": (
            "/console",
            {"name": workload.NAMES[busy][0], "_sort_desc": "duration_ms"},
        ),
        "a failed job": ("/job", {"record": failure}),
        "a small flow": ("/flow", {"trace_id": flows[0][0]}),
        "the largest flow": ("/flow", {"trace_id": flows[-1][0]}),
        "errors": ("/errors", {}),
        "new errors": ("/errors", {"new_since_ms": 6 * HOUR}),
        "names": ("/names", {}),
        "names of 12 hours": ("/names", {"since_ms": 12 * HOUR}),
        "live queues": ("/queues", {}),
        "a live queue": (f"/queue/{busy}", {}),
        "its completed jobs": ("/queue/jobs", {"queue": busy, "state": "completed"}),
        "a live job": ("/job/live", _LIVE_JOB),
        "SQL": ("/history", {}),
        "job_records": ("/history/job_records", {}),
        "failures": ("/history/failures", {}),
        "hourly_totals": ("/history/hourly_totals", {}),
        "search-all": ("/-/search", {"q": common}),
        "search-all's request": ("/history/jobs.json", {"_search": common, "_size": 5}),
    }
    return {label: URL(path, params=given) for label, (path, given) in pages.items()}
