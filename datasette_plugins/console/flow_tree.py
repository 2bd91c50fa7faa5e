"""The finishes of a trace, read and hung into a tree."""

import sqlite3
from dataclasses import dataclass, field
from typing import NamedTuple

from collector.history.database import as_json
from collector.history.filters import Filters
from collector.history.schema import FAILED
from collector.history.search import newest
from datasette_plugins.console.search import AMONG

Key = tuple[str, str]  # Queue and id.

MOST_FINISHES = 50_000


class Finish(NamedTuple):
    seq: int
    queue: str
    id: str
    state: str
    created_at: int
    finished_at: int
    duration_ms: int | None
    wait_ms: int | None
    parent_queue: str
    parent_id: str
    root_queue: str
    root_id: str


@dataclass(eq=False, slots=True)
class Node:
    """One job of the flow. Without a finish it is known only as its children's parent."""

    queue: str
    id: str
    finish: Finish | None = None
    children: list["Node"] = field(default_factory=list)
    ended: int = 0  # The last finish of this job or of any below it.


def read_flows(db: sqlite3.Connection, trace_id: str) -> dict[Key, list[Finish]]:
    """A trace's finishes by root, oldest first: unrelated flows may share a trace id.

    Not the canned `flow` query, whose full rows take three times as long on a large flow.
    """
    keys = newest(db, Filters(trace_id=trace_id), MOST_FINISHES)
    rows = db.cursor()
    rows.row_factory = None
    sql = f"select {', '.join(Finish._fields)} from jobs where {AMONG} order by seq"
    flows: dict[Key, list[Finish]] = {}
    for row in map(Finish._make, rows.execute(sql, {"keys": as_json(keys)}).fetchall()):
        flows.setdefault((row.root_queue or row.queue, row.root_id or row.id), []).append(row)
    return flows


def tree(finishes: list[Finish], root_key: Key) -> dict[Key, Node]:
    """Every job by queue and id, with its latest finish. All of them hang from the root."""
    nodes = {root_key: Node(*root_key)}
    nodes |= {
        (row.queue, row.id): Node(row.queue, row.id, row, [], row.finished_at) for row in finishes
    }
    root = nodes[root_key]
    # Not kept in the nodes: without cycles, a large flow is freed as soon as its page is sent.
    parents: dict[Node, Node] = {}
    for node in list(nodes.values()):
        if node is not root and (finish := node.finish) and finish.parent_id:
            key = (finish.parent_queue, finish.parent_id)
            parent = nodes.get(key) or nodes.setdefault(key, Node(*key))
            above: Node | None = parent
            while above and above is not node:
                above = parents.get(above)
            if not above:  # Parents can be made to form a circle.
                parents[node] = parent
    for node in nodes.values():
        if node is not root:
            # An unfinished parent has no row to name its own parent.
            above = parents.setdefault(node, root)
            above.children.append(node)
            while above and above.ended < node.ended:
                above.ended = node.ended
                above = parents.get(above, root if above is not root else None)
    for parent in set(parents.values()):
        _order_children(parent)
    return nodes


def _order_children(parent: Node) -> None:
    """What held the parent up comes first, so that it is never the part left out."""
    children = parent.children
    children.sort(key=lambda child: (child.finish is not None, -child.ended))
    if parent.finish and parent.finish.state == FAILED:
        # A child's failure can fail its parent, while the other children go on.
        end = parent.finish.finished_at
        in_time = (child for child in children if child.finish and child.finish.finished_at <= end)
        if last := next(in_time, None):
            children.remove(last)
            children.insert(0, last)


def last_chain(root: Node) -> list[Node]:
    chain = [root]
    while chain[-1].children:
        chain.append(chain[-1].children[0])
    return chain
