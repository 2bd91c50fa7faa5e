"""Every route, page and MCP tool, and the search command, on the rows of varied.py.

They run on a thousand and a million rows in a file, and on 100,000 in ClickHouse's embedded engine.
A figure is the CPU time of console, engine and client in the second of two runs. ONLY is a regular
expression that picks measures.
"""

import os
import re
import resource
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import psutil
from httpx import URL

from benchmarks import fleets, histories, rig, varied
from benchmarks.cache import cached
from benchmarks.report import Row, at_most, check
from collector.cli.shop.engine import Engine
from collector.core.clock import DAY
from collector.fleet import schema
from tests.support import Hoofprint
from tests.support.assistant import Assistant, connect

_SEARCHES = {
    **{text: text for text in ("data.tenant:t2999", "注文確", "ticket 4001", "is:unresolved")},
    **{text: text for text in ("-tenant", "-data.tenant:*", "-ja -ticket -order", "-error:a")},
    **{text: text for text in ("data.order.lines.sku:A17", "data.order.lines.qty:>2", "wait:>1h")},
    **{text: text for text in ("tenant -data.locale:ja -data.body:* -data.order:*", "t1 9f")},
    "a negated address": "ja -nobody@t1.example",
    "190 ids": " OR ".join(f"id:{number}" for number in range(190)),
    "190 words": " OR ".join(f"t{number}z" for number in range(190)),
    "90 values": " OR ".join(f"data.tenant:t{number}z" for number in range(90)),
    "six short prefixes": "ba co de fi 9a 7b",
    "ten prefixes of one character": "a b c d e f 1 2 3 4",
}
_UNMET = ("data.order.id:>99999999", "data.order.lines.qty:>9", "data.tenant:>5")
_ROUTES = """search?state=Failed search?sort=slowest unfinished attempts jobs/{id} stats/job-names
stats/timeseries stats/durations errors errors?status=resolved facets facets?field=data.tenant
facets?of=unfinished suspects flows/{trace} queues gaps incidents incidents/1 schedulers mutes
deploys instances"""
_PAGES = """/ /?since_ms={week} /?since_ms={quarter} /console /console?_wait=1 /console?status=All
/console?_sort_desc=duration_ms /console?stalls__gt=0 /console/hints?query=data.
/console/suspects?state=Failed /job?record={record} /flow?trace_id={trace} /errors
/errors?since_ms={week} /error?error_group={group} /incidents /incident?id=1 /schedulers
/attempts /names /names?since_ms={week} /queue/emails /queue/emails?since_ms={week}"""
_TOOLS = ("search", "errors", "suspects", "statistics", "schedulers", "coverage", "incidents")

# It gives a remark on the reply, which is empty if that was whole.
Ask = Callable[[], str]


def run(bench: rig.Bench) -> Iterator[Row]:
    for rows in (1000, bench.rows):
        if _is_wanted(title := f"{rows:,} rows", whole=False):
            path = histories.warm(varied.history(rows))
            with rig.hoofprint(bench.folder, "serve", STORE_DB_PATH=path) as app:
                yield from _measure(title, app, path)
    if _is_wanted("Fleet", whole=False):
        path = varied.history(bench.rows // 10)
        key = path.name, schema.TABLES, schema.VIEWS
        with closing(Engine(cached(f"fleet-{path.stem}", key, partial(_ship, path)))) as engine:
            settings = {"CLICKHOUSE_URL": engine.url("reader"), "RATE_LIMIT_PER_SECOND": 0}
            with Hoofprint(bench.folder, "serve", "--fleet", **settings) as app:
                yield from _measure("Fleet", app, path, "--fleet")


def _is_wanted(text: str, *, whole: bool = True) -> bool:
    """What stands before `: ` in ONLY picks the stores."""
    stores, _, measures = os.environ.get("ONLY", "").rpartition(": ")
    return bool(re.search(measures if whole else stores, text))


def _ship(path: Path, folder: Path) -> None:
    with closing(Engine(folder)) as engine, fleets.connected(engine):
        fleets.ship(shutil.copyfile(path, folder.with_name("history.db")), engine)


def _measure(title: str, app: Hoofprint, path: Path, *options: str) -> Iterator[Row]:
    with connect(str(app.http.base_url).rstrip("/")) as assistant:
        for label, ask, most_ms in _questions(app, assistant, path, options):
            if _is_wanted(label):
                ask()
                before = _cpu_seconds()
                remark = ask()
                row = at_most(
                    f"{title}: {label}", 1000 * (_cpu_seconds() - before), most_ms, " ms", remark
                )
                yield row._replace(met=row.met and not remark)


def _questions(
    app: Hoofprint, assistant: Assistant, path: Path, options: tuple[str, ...]
) -> Iterator[tuple[str, Ask, int]]:
    def get(url: str, query: str = "") -> str:
        reply = app.http.get(URL(url).copy_merge_params({"query": query} if query else {}))
        check(
            reply.status_code in (200, 503), f"{url} gave {reply.status_code}: {reply.text[:300]}"
        )
        told = reply.headers.get("hoofprint-note", "") + reply.text
        is_partial = "data-goes-on" in told or "ran out of time" in told
        return "503" if reply.status_code == 503 else "not whole" if is_partial else ""

    def call(tool: str, **arguments: str) -> str:
        return "not whole" if "ran out of time" in assistant.text(tool, **arguments) else ""

    def command(query: str) -> str:
        ended = app.call("search", *options, f"--query={query}")
        check(ended.returncode == 0 or "matches" in ended.stderr, ended.stderr)
        return ""

    with rig.reader(path) as db:
        record, id, group = db.execute(
            "select seq, id, error_group from jobs where state = 'Failed' order by seq desc"
        ).fetchone()
        (trace,) = db.execute("select root_id from jobs where execution_depth").fetchone()
    given = {"record": record, "id": id, "group": group, "trace": trace}
    given |= {"week": varied.SPAN, "quarter": 90 * DAY}
    for label, query in (_SEARCHES | {text: text for text in _UNMET}).items():
        for url in ("/v1/search", "/v1/unfinished", "/v1/attempts", "/console"):
            most_ms = 1000 if query in _UNMET else 500 if url == "/console" else 300
            yield f"{url} `{label}`", partial(get, url, query), most_ms
    for route in _ROUTES.split():
        yield f"/v1/{route}", partial(get, f"/v1/{route.format(**given)}"), 300
    for page in _PAGES.split():
        if not (options and "{record}" in page):  # A fleet has keys of its own.
            yield page, partial(get, page.format(**given)), 500
    for tool in _TOOLS:
        yield f"MCP {tool}", partial(call, tool), 300
    yield "MCP job", partial(call, "job", id=id), 300
    yield "MCP flow", partial(call, "flow", trace_id=trace), 300
    for query in ("data.tenant:t2999", "-tenant"):
        yield f"MCP search `{query}`", partial(call, "search", query=query), 300
        yield f"The command `{query}`, with Python's start", partial(command, query), 1000


def _cpu_seconds() -> float:
    """Of this process, which holds the engine, and of all that it started, running or not."""
    seconds = time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            seconds += sum(child.cpu_times()[:2])
    return seconds
