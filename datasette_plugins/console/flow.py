"""/flow: a flow's tree across queues, on one time axis."""

from statistics import median
from typing import NamedTuple

import orjson
from datasette import Request, Response

from collector.history.database import as_json
from collector.history.schema import FAILED
from datasette_plugins.console import timeline
from datasette_plugins.console.address import Address
from datasette_plugins.console.flow_tree import (
    MOST_FINISHES,
    Finish,
    Key,
    Node,
    last_chain,
    read_flows,
    tree,
)
from datasette_plugins.console.pages import Paging, Row, render
from datasette_plugins.console.search import AMONG
from datasette_plugins.refusal import Refusal
from datasette_plugins.site import Site

_PAGE = 100
_CHILDREN_SHOWN = 20
_MOST_LINES = 250
_DRAWN_SQL = f"""
select seq, name, attempts, substr(last_error, 1, 200) as last_error, runs
from jobs join job_details using (seq) where {AMONG}
"""
# For a row that goes between the two reads.
_SWEPT = {"name": "", "attempts": 0, "last_error": "", "runs": "[]"}


class Line(NamedTuple):
    depth: int
    node: Node
    # Set on the line that stands for the children of `node` that are left out.
    left_out: list[Node] | None = None


async def flow(site: Site, request: Request) -> Response:
    here = Address.of(site.urls.path("/flow"), request)
    filters = here.at("", "trace_id", "queue").filters()
    if not (trace_id := filters.trace_id):
        raise Refusal(400, "Name a flow by ?trace_id=.")
    traced = await site.history.execute_fn(lambda db: read_flows(db, trace_id))
    if not traced:
        raise Refusal(404, "No finish of this flow is stored. None has finished, or all expired.")
    flows = _meant(traced, filters.queue or (), here.get("record"))
    if len(flows) > 1:
        return await render(site, request, "flow_choices.html", here=here, flows=flows)
    [(root_key, finishes)] = flows.items()
    nodes = tree(finishes, root_key)
    root = nodes[root_key]
    top = nodes.get((here.get("under_queue"), here.get("under_id")), root)
    chain = last_chain(root)
    paging = Paging.of(here, _PAGE, len(top.children))
    lines = [Line(0, top)]
    for child in top.children[paging.start : paging.end]:
        _add_lines(lines, child, 1, chain)
    jobs = await _drawn_jobs(site, {root, *(line.node for line in lines)})
    added = [row.created_at or row.finished_at for row in finishes]
    states = [node.finish.state for node in nodes.values() if node.finish]
    return await render(
        site,
        request,
        "flow.html",
        here=here,
        root=root,
        top=top,
        lines=lines,
        drawn=jobs,
        chain=chain,
        cut_at=sum(map(len, traced.values())) == MOST_FINISHES and MOST_FINISHES,
        typical=paging.last > 1 and _typical(top.children),
        paging=paging,
        spans={
            node: timeline.spans(job, orjson.loads(job["runs"]), has_children=bool(node.children))
            for node, job in jobs.items()
        },
        axis=timeline.Axis.over([min(added), root.ended]),
        finished=len(states),
        unfinished=len(nodes) - len(states),
        failed=states.count(FAILED),
        queues=len({node.queue for node in nodes.values()}),
    )


def _meant(
    flows: dict[Key, list[Finish]], queues: tuple[str, ...], record: str
) -> dict[Key, list[Finish]]:
    """Those of a trace's flows that the address may mean."""
    if len(flows) == 1:
        return flows
    for key, finishes in flows.items():
        if any(str(row.seq) == record for row in finishes):
            return {key: finishes}
    # A link may name one job's queue and not the root's, so a queue that fits none is ignored.
    return {key: flows[key] for key in flows if key[0] in queues} or flows


def _add_lines(lines: list[Line], node: Node, depth: int, chain: list[Node]) -> None:
    lines.append(Line(depth, node))
    room = _CHILDREN_SHOWN if len(lines) < _MOST_LINES else int(node in chain)
    for child in node.children[:room]:
        _add_lines(lines, child, depth + 1, chain)
    if left_out := node.children[room:]:
        lines.append(Line(depth + 1, node, left_out))


def _typical(nodes: list[Node]) -> dict[str, tuple[float, int]]:
    """The median and the longest wait and run, for more children than a page can show."""
    finishes = [node.finish for node in nodes if node.finish]
    times = {
        "wait": [row.wait_ms for row in finishes if row.wait_ms is not None],
        "run": [row.duration_ms for row in finishes if row.duration_ms is not None],
    }
    return {label: (median(ms), max(ms)) for label, ms in times.items() if ms}


async def _drawn_jobs(site: Site, nodes: set[Node]) -> dict[Node, Row]:
    """The finishes on the page, with the columns that only they need."""
    finishes = {node: node.finish for node in nodes if node.finish}
    keys = [row.seq for row in finishes.values()]
    found = await site.history.execute(_DRAWN_SQL, {"keys": as_json(keys)})
    details = {row["seq"]: dict(row) for row in found}
    return {node: row._asdict() | details.get(row.seq, _SWEPT) for node, row in finishes.items()}
