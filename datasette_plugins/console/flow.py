"""/flow: a flow's tree across queues, on one time axis."""

from operator import itemgetter
from statistics import median
from typing import NamedTuple

import orjson
from datasette import Request, Response

from collector.history.database import as_json
from collector.history.schema import SEQ_BITS
from datasette_plugins.console import timeline
from datasette_plugins.console.address import Address
from datasette_plugins.console.flow_tree import MOST_FINISHES, Family, Flow, Job, Tree, read_flows
from datasette_plugins.console.pages import Paging, Row, render
from datasette_plugins.console.search import AMONG
from datasette_plugins.refusal import Refusal
from datasette_plugins.site import Site

_PAGE = 50
_CHILDREN_SHOWN = 20
_MOST_LINES = 250
_DEEPEST = 100
_DRAWN_SQL = f"""
select seq, name, state, attempts, created_at, finished_at, duration_ms, wait_ms,
  substr(last_error, 1, 200) as last_error, runs
from jobs join job_details using (seq) where {AMONG}
"""


class Line(NamedTuple):
    depth: int
    job: Job
    # Set on the line that stands for the children of `job` that are left out.
    left_out: list[Job] | None = None


async def flow(site: Site, request: Request) -> Response:
    here = Address.of(site.urls.path("/flow"), request)
    filters = here.at("", "trace_id", "queue").filters()
    if not (trace_id := filters.trace_id):
        raise Refusal(400, "Name a flow by ?trace_id=.")
    traced, is_cut = await site.history.execute_fn(lambda db: read_flows(db, trace_id))
    if not traced:
        raise Refusal(404, "No finish of this flow is stored. None has finished, or all expired.")
    flows = _meant(traced, filters.queue or (), here.get("record"))
    if len(flows) > 1:
        return await render(site, request, "flow_choices.html", here=here, flows=_choices(flows))
    [(root, found)] = flows.items()
    tree = Tree(root, found)
    under = (here.get("under_queue"), here.get("under_id"))
    top = under if under in tree.last_below else root
    chain = tree.last_chain()
    paging = Paging.of(here, _PAGE, len(tree.below(top)))
    lines = [Line(0, top)]
    for child in tree.below(top)[paging.start : paging.end]:
        _add_lines(lines, tree, Line(1, child), chain)
    drawn = await _drawn(site, tree, {root, *(line.job for line in lines)})
    return await render(
        site,
        request,
        "flow.html",
        here=here,
        tree=tree,
        top=top,
        lines=lines,
        drawn=drawn,
        chain=chain,
        cut_at=is_cut and MOST_FINISHES,
        typical=paging.last > 1 and _typical(found.families.get(top)),
        paging=paging,
        axis=timeline.Axis.over([found.added_at, *tree.ends([root])]),
        finished=len(tree.latest),
        unfinished=len(tree.last_below) - len(tree.latest),
        failed=len(tree.failed),
        queues=len({queue for queue, _ in tree.last_below}),
    )


def _meant(flows: dict[Job, Flow], queues: tuple[str, ...], record: str) -> dict[Job, Flow]:
    """Those of a trace's flows that the address may mean."""
    if len(flows) == 1:
        return flows
    for root, found in flows.items():
        if any(str(seq) == record for _, seq in found.finishes()):
            return {root: found}
    # A link may name one job's queue and not the root's, so a queue that fits none is ignored.
    return {root: flows[root] for root in flows if root[0] in queues} or flows


def _choices(flows: dict[Job, Flow]) -> list[Row]:
    """The flow that finished last comes first."""
    choices: list[Row] = []
    for (queue, id), found in flows.items():
        finishes = found.finishes()
        last = finishes[-1][1]
        figures = {"finishes": len(finishes), "record": last, "finished_at": last >> SEQ_BITS}
        choices.append({"queue": queue, "id": id, **figures})
    return sorted(choices, key=itemgetter("record"), reverse=True)


def _add_lines(lines: list[Line], tree: Tree, line: Line, chain: list[Job]) -> None:
    lines.append(line)
    room = _CHILDREN_SHOWN if len(lines) < _MOST_LINES else int(line.job in chain)
    if line.depth == _DEEPEST:
        room = 0
    children = tree.below(line.job)
    for child in children[:room]:
        _add_lines(lines, tree, Line(line.depth + 1, child), chain)
    if left_out := children[room:]:
        lines.append(Line(line.depth + 1, line.job, left_out))


def _typical(children: Family | None) -> dict[str, tuple[float, int]]:
    """The median and the longest wait and run, for more children than a page can show."""
    times = {"wait": children.waits, "run": children.runs} if children else {}
    return {label: (median(ms), max(ms)) for label, ms in times.items() if ms}


async def _drawn(site: Site, tree: Tree, jobs: set[Job]) -> dict[Job, Row]:
    """The latest finishes of the jobs on the page, with their spans."""
    wanted = {tree.latest[job]: job for job in jobs if job in tree.latest}
    found = await site.history.execute(_DRAWN_SQL, {"keys": as_json(list(wanted))})
    drawn = {wanted[row["seq"]]: dict(row) for row in found}
    for job, row in drawn.items():
        runs = orjson.loads(row["runs"])
        row["spans"] = timeline.spans(row, runs, has_children=bool(tree.below(job)))
    return drawn
