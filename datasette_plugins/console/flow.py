"""/flow: a flow's tree across queues, on one time axis."""

import sqlite3
from dataclasses import dataclass, field
from functools import partial
from statistics import median
from typing import Any, NamedTuple

import orjson
from datasette import Request, Response

from collector.history.database import as_json
from collector.history.filters import Filters
from collector.history.schema import FAILED
from collector.history.search import newest
from datasette_plugins.console import timeline
from datasette_plugins.console.address import Address
from datasette_plugins.console.pages import Paging, Row, render
from datasette_plugins.console.window import AMONG
from datasette_plugins.refusal import Refusal
from datasette_plugins.site import Site

Key = tuple[str, str]

_PAGE = 100
_CHILDREN_SHOWN = 20
_MOST_LINES = 250
_MOST_FINISHES = 50_000
_SQL = f"""
select seq, queue, id, state, created_at, finished_at, duration_ms, wait_ms,
  parent_queue, parent_id, root_queue, root_id
from jobs where {AMONG} order by seq
"""
_DRAWN_SQL = f"""
select seq, name, attempts, substr(last_error, 1, 200) as last_error, runs
from jobs join job_details using (seq) where {AMONG}
"""
# For a row that goes between the two reads.
_SWEPT = {"name": "", "attempts": 0, "last_error": "", "runs": "[]"}


@dataclass(eq=False, slots=True)
class Node:
    """One job of the flow. Without a finish it is known only as its children's parent."""

    queue: str
    id: str
    finish: Row | None = None
    children: list["Node"] = field(default_factory=list)
    ended: int = 0  # The last finish of this job or of any below it.


class Line(NamedTuple):
    depth: int
    node: Node
    # Set on the line that stands for the children of `node` that are left out.
    left_out: list[Node] | None = None


async def flow(site: Site, request: Request) -> Response:
    here = Address.of(site.urls.path("/flow"), request)
    if not here.get("trace_id").strip():
        raise Refusal(400, "Name a flow by ?trace_id=.")
    filters = here.at("", "trace_id", "queue").filters()
    rows = await site.history.execute_fn(partial(_read_trace, filters))
    if not rows:
        raise Refusal(404, "No finish of this flow is stored. None has finished, or all expired.")
    flows = _flows(rows, filters, here.get("record"))
    if len(flows) > 1:
        return await render(site, request, "flow_choices.html", here=here, flows=flows)
    [(root_key, finishes)] = flows.items()
    nodes = _tree(finishes, root_key)
    root = nodes[root_key]
    top = nodes.get((here.get("under_queue"), here.get("under_id")), root)
    chain = _last_chain(root)
    paging = Paging.of(here, _PAGE, len(top.children))
    lines = [Line(0, top)]
    for child in top.children[paging.start : paging.end]:
        _add_lines(lines, child, 1, chain)
    drawn = {root, *(line.node for line in lines)}
    await _add_details(site, drawn)
    added = [row["created_at"] or row["finished_at"] for row in finishes]
    states = [node.finish["state"] for node in nodes.values() if node.finish]
    return await render(
        site,
        request,
        "flow.html",
        here=here,
        root=root,
        top=top,
        lines=lines,
        chain=chain,
        cut_at=len(rows) == _MOST_FINISHES and _MOST_FINISHES,
        typical=paging.last > 1 and _typical(top.children),
        paging=paging,
        spans={
            node: timeline.spans(job, orjson.loads(job["runs"]), has_children=bool(node.children))
            for node in drawn
            if (job := node.finish)
        },
        axis=timeline.Axis.over([min(added), root.ended]),
        finished=len(states),
        unfinished=len(nodes) - len(states),
        failed=states.count(FAILED),
        queues=len({node.queue for node in nodes.values()}),
    )


def _read_trace(filters: Filters, db: sqlite3.Connection) -> list[sqlite3.Row]:
    """Not the canned `flow` query, whose full rows take three times as long on a large flow."""
    keys = newest(db, Filters(trace_id=filters.trace_id), _MOST_FINISHES)
    return db.execute(_SQL, {"keys": as_json(keys)}).fetchall()


def _flows(rows: list[Any], filters: Filters, record: str) -> dict[Key, list[Row]]:
    """Finishes by root: unrelated flows may share a trace id."""
    flows: dict[Key, list[Row]] = {}
    for row in rows:
        root = (row["root_queue"] or row["queue"], row["root_id"] or row["id"])
        flows.setdefault(root, []).append(row)
    if len(flows) == 1:
        return flows
    if holding := {
        key: flows[key] for key in flows if any(str(r["seq"]) == record for r in flows[key])
    }:
        return holding
    # A link may name one job's queue and not the root's, so a queue that fits none is ignored.
    return {key: flows[key] for key in flows if key[0] in (filters.queue or ())} or flows


def _tree(finishes: list[Row], root_key: Key) -> dict[Key, Node]:
    """Every job by queue and id, with its latest finish. All of them hang from the root."""
    root = Node(*root_key)
    nodes = {root_key: root}
    for row in finishes:
        key = (row["queue"], row["id"])
        (nodes.get(key) or nodes.setdefault(key, Node(*key))).finish = row
    # Not kept in the nodes: without cycles, a large flow is freed as soon as its page is sent.
    parents: dict[Node, Node] = {}
    for node in list(nodes.values()):
        if node is not root and (finish := node.finish) and (parent_id := finish["parent_id"]):
            key = (finish["parent_queue"], parent_id)
            parent = nodes.get(key) or nodes.setdefault(key, Node(*key))
            above: Node | None = parent
            while above and above is not node:
                above = parents.get(above)
            if not above:  # Parents can be made to form a circle.
                parents[node] = parent
    for node in nodes.values():
        # An unfinished parent has no row to name its own parent.
        if node is not root:
            parents.setdefault(node, root).children.append(node)
    for node in nodes.values():
        ended = node.finish["finished_at"] if node.finish else 0
        above = node
        while above and above.ended < ended:
            above.ended = ended
            above = parents.get(above)
    for node in nodes.values():
        # What held the parent up comes first, so that it is never the part left out.
        if node.children:
            node.children.sort(key=lambda child: (child.finish is not None, -child.ended))
    return nodes


def _last_chain(root: Node) -> list[Node]:
    chain = [root]
    while chain[-1].children:
        chain.append(chain[-1].children[0])
    return chain


def _add_lines(lines: list[Line], node: Node, depth: int, chain: list[Node]) -> None:
    lines.append(Line(depth, node))
    room = _CHILDREN_SHOWN if len(lines) < _MOST_LINES else int(node in chain)
    for child in node.children[:room]:
        _add_lines(lines, child, depth + 1, chain)
    if left_out := node.children[room:]:
        lines.append(Line(depth + 1, node, left_out))


def _typical(nodes: list[Node]) -> dict[str, tuple[float, int]]:
    """The median and the longest wait and run, for more children than a page can show."""
    times = {
        label: [ms for n in nodes if n.finish and (ms := n.finish[key]) is not None]
        for label, key in (("wait", "wait_ms"), ("run", "duration_ms"))
    }
    return {label: (median(ms), max(ms)) for label, ms in times.items() if ms}


async def _add_details(site: Site, nodes: set[Node]) -> None:
    """Read the columns that only the jobs on the page need."""
    keys = [node.finish["seq"] for node in nodes if node.finish]
    rows = await site.history.execute(_DRAWN_SQL, {"keys": as_json(keys)})
    details = {row["seq"]: dict(row) for row in rows}
    for node in nodes:
        if node.finish:
            node.finish = dict(node.finish) | details.get(node.finish["seq"], _SWEPT)
