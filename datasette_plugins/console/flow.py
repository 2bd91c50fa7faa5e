"""/flow: a flow's tree across queues, on one time axis."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import orjson
from datasette import Request, Response

from collector.history.database import as_json
from collector.history.schema import FAILED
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
_FINISHES_AT_ONCE = 20_000


@dataclass(eq=False, slots=True)
class Node:
    """One job of the flow. Without a finish it is known only as its children's parent."""

    queue: str
    id: str
    finish: Row | None = None
    parent: "Node | None" = None
    children: list["Node"] = field(default_factory=list)
    # Over this job and everything below it.
    ended: int = 0
    has_failure: bool = False

    def lineage(self) -> Iterator["Node"]:
        node: Node | None = self
        while node:
            yield node
            node = node.parent


class Line(NamedTuple):
    depth: int
    node: Node
    # Set on the line that stands for the children of `node` that are left out.
    left_out: list[Node] | None = None


async def flow(site: Site, request: Request) -> Response:
    here = Address.of(site.urls.path("/flow"), request)
    if not here.get("trace_id"):
        raise Refusal(400, "Name a flow by ?trace_id=.")
    try:
        finishes = await _finishes(site, here)
    except Refusal as refusal:
        if not (choices := refusal.error_dict.get("choices")):
            raise
        return await render(site, request, "flow_choices.html", here=here, choices=choices)
    if not finishes:
        raise Refusal(404, "No finish of this flow is stored. None has finished, or all expired.")

    sql = "select iif(root_id = '', queue, root_queue), iif(root_id = '', id, root_id) from jobs"
    found = await site.history.execute(f"{sql} where seq = ?", [finishes[0]["record"]])
    root_key = (found.rows[0][0], found.rows[0][1])
    nodes = build_tree(finishes, root_key)
    root = nodes[root_key]
    top = nodes.get((here.get("under_queue"), here.get("under_id")), root)
    chain = _last_chain(root)
    children = _ranked(top.children, chain)
    paging = Paging.of(here, _PAGE, len(children))
    lines = [Line(0, top)]
    for child in _by_end(children[paging.start : paging.end]):
        _add_lines(lines, child, 1, chain)
    added = [row["created_at"] or row["finished_at"] for row in finishes]
    return await render(
        site,
        request,
        "flow.html",
        here=here,
        root=root,
        top=top,
        lines=lines,
        chain=chain,
        paging=paging,
        spans=await _spans(site, [line.node for line in lines]),
        axis=timeline.Axis.over([min(added), root.ended]),
        finished=sum(node.finish is not None for node in nodes.values()),
        unfinished=sum(node.finish is None for node in nodes.values()),
        failed=sum(bool(n.finish and n.finish["state"] == FAILED) for n in nodes.values()),
        queues=len({node.queue for node in nodes.values()}),
    )


async def _finishes(site: Site, here: Address) -> list[Row]:
    given = here.arguments() | {"limit": [str(_FINISHES_AT_ONCE)], "offset": []}
    page = await site.history.query("flow", given)
    rows = page.rows
    while page.next:
        page = await site.history.query("flow", {**given, **page.next})
        rows += page.rows
    if not rows and here.get("queue"):  # A link may name one job's queue and not the root's.
        return await _finishes(site, here.but(queue=None))
    return rows


def build_tree(finishes: list[Row], root_key: Key) -> dict[Key, Node]:
    """Every job by queue and id, with its latest finish. All of them hang from the root."""
    root = Node(*root_key)
    nodes = {root_key: root}
    for row in finishes:
        key = (row["queue"], row["id"])
        node = nodes.get(key) or nodes.setdefault(key, Node(*key))
        if not node.finish or row["finished_at"] >= node.finish["finished_at"]:
            node.finish = row
    for node in list(nodes.values()):
        if node is not root and node.finish and (named := node.finish["parent"]):
            key = (named["queue"], named["id"])
            parent = nodes.get(key) or nodes.setdefault(key, Node(*key))
            if node not in parent.lineage():  # Parents can be made to form a circle.
                node.parent = parent
    for node in nodes.values():
        # An unfinished parent has no row to name its own parent.
        if node is not root:
            node.parent = node.parent or root
            node.parent.children.append(node)
    for node in nodes.values():
        if finish := node.finish:
            for above in node.lineage():
                above.ended = max(above.ended, finish["finished_at"])
                above.has_failure |= finish["state"] == FAILED
    return nodes


def _last_chain(root: Node) -> list[Node]:
    """From the root down, the child that each parent waited for longest."""
    chain = [root]
    while children := chain[-1].children:
        chain.append(max(children, key=lambda node: (node.finish is None, node.ended)))
    return chain


def _ranked(nodes: list[Node], chain: list[Node]) -> list[Node]:
    """What explains a slow or failed flow comes first, so that it is never left out."""
    on_chain = set(chain)
    return sorted(
        nodes, key=lambda n: (n not in on_chain, bool(n.finish), not n.has_failure, -n.ended)
    )


def _by_end(nodes: list[Node]) -> list[Node]:
    return sorted(nodes, key=lambda node: -node.ended)


def _add_lines(lines: list[Line], node: Node, depth: int, chain: list[Node]) -> None:
    lines.append(Line(depth, node))
    room = _CHILDREN_SHOWN if len(lines) < _MOST_LINES else int(node in chain)
    children = _ranked(node.children, chain)
    for child in _by_end(children[:room]):
        _add_lines(lines, child, depth + 1, chain)
    if left_out := children[room:]:
        lines.append(Line(depth + 1, node, left_out))


async def _spans(site: Site, nodes: list[Node]) -> dict[Node, list[timeline.Span]]:
    keys = [int(node.finish["record"]) for node in nodes if node.finish]
    sql = f"select cast(seq as text), runs from job_details where {AMONG}"
    runs = dict(map(tuple, await site.history.execute(sql, {"keys": as_json(keys)})))
    return {
        node: timeline.spans(
            node.finish,
            orjson.loads(runs.get(node.finish["record"], "[]")),
            has_children=bool(node.children),
        )
        for node in nodes
        if node.finish
    }
