"""/flow: a flow's tree across queues, on one time axis."""

from functools import partial
from statistics import median
from typing import NamedTuple

from collector.history import History
from collector.history.flows import Family, FlowJob, Trace
from collector.history.statement import Names, lateness, read_coverage
from collector.model.record import storable
from collector.query.filters import Filters
from datasette_plugins.console.parts import timeline
from datasette_plugins.console.parts.flow_tree import Tree
from datasette_plugins.console.parts.page_url import PageUrl
from datasette_plugins.console.parts.pages import Paging, Row, Shown
from datasette_plugins.history.parameters import is_key
from datasette_plugins.refusal import Refusal

_MOST_FINISHES = 50_000
_PAGE = 50
_CHILDREN_SHOWN = 20
_MOST_LINES = 250
_DEEPEST = 100
_NOT_STORED = "No job of this flow is stored. It is only seconds old, or it has expired."


class Line(NamedTuple):
    depth: int
    job: FlowJob
    # Set on the line that stands for the children of `job` that are left out.
    left_out: list[FlowJob] | None = None


def flow(history: History, here: PageUrl) -> Shown:
    if not (trace_id := here.filters("trace_id").trace_id):
        raise Refusal(400, "Name a flow by ?trace_id=.")
    trace, is_shared = _narrowed(history, trace_id, here)
    if trace.flow_count > 1:
        return Shown("flow_choices.html", trace=trace)
    if not trace.flows:
        reasons = [
            note.text(names=Names.named) for note in lateness(history, here.filters("instance"))
        ]
        raise Refusal(404, " ".join([_NOT_STORED, *reasons]))
    root, instance = trace.flows[0].root, trace.flows[0].instance
    if not (found := history.flows.outline(trace_id, root, _MOST_FINISHES, instance)):
        raise Refusal(404, _NOT_STORED)  # Retention has just deleted it.
    tree = Tree(root, found)
    under = (here.get("under_queue"), here.get("under_id"))
    top = under if under in tree.last_below else root
    blocking = tree.blocking_chain()
    # While the root waits for children, a child that has finished is not to blame.
    is_waiting = tree.waits(root)
    chain = blocking if is_waiting else tree.last_chain()
    paging = Paging.of(here, _PAGE, len(tree.below(top)))
    lines = [Line(0, top)]
    for child in tree.below(top)[paging.start : paging.end]:
        _add_lines(lines, tree, Line(1, child), chain)
    drawn = _drawn(history, tree, {root, *blocking[-1:], *(line.job for line in lines)})
    ends = [span.end for job in drawn.values() if "status" in job for span in job["spans"]]
    axis = timeline.Axis.over([found.added_at, *tree.ends([root]), *ends])
    is_open = root not in tree.latest
    # A job that is missing may be in any queue.
    span = Filters(since_ms=axis.start, until_ms=None if is_open else axis.start + axis.length + 1)
    return Shown(
        "flow.html",
        tree=tree,
        top=top,
        lines=lines,
        drawn=drawn,
        chain=chain,
        is_waiting=is_waiting,
        blocker=blocking[-1] if blocking else None,
        coverage=read_coverage(history, span, "flow", with_unfinished=is_open),
        cut_at=trace.is_cut and _MOST_FINISHES,
        typical=paging.last > 1 and _typical(found.families.get(top)),
        paging=paging,
        axis=axis,
        finished=len(tree.latest),
        unknown=len(tree.last_below) - len(tree.latest) - len(tree.unfinished),
        failed=len(tree.failed),
        queues=len({queue for queue, _ in tree.last_below}),
        own_only={"flow_queue": root[0], "flow_id": root[1]} if is_shared else {},
    )


def _narrowed(history: History, trace_id: str, here: PageUrl) -> tuple[Trace, bool]:
    """The trace's flows, and whether it has several. Of those, `record` or else the root picks."""
    filters, root_id = here.filters("instance", "queue"), storable(here.get("root_id")) or None
    trace = partial(history.flows.trace, trace_id, _MOST_FINISHES, instances=filters.instance)
    trace = partial(trace, with_unfinished=True)
    if (whole := trace()).flow_count <= 1:
        return whole, False
    if is_key(record := here.get("record")) and (picked := trace(record=int(record))).flows:
        return picked, True
    picked = trace(queues=filters.queue, root_id=root_id) if filters.queue or root_id else whole
    # A link may name one job's queue and not the root's.
    return picked if picked.flows else whole, True


def _add_lines(lines: list[Line], tree: Tree, line: Line, chain: list[FlowJob]) -> None:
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


def _drawn(history: History, tree: Tree, jobs: set[FlowJob]) -> dict[FlowJob, Row]:
    """The jobs on the page with their spans: each one's unfinished row, or its latest finish."""
    wanted = {tree.latest[job]: job for job in jobs if job in tree.latest}
    finishes = history.flows.timelines(list(wanted))
    drawn = {wanted[row["seq"]]: Row(row, record=row["seq"]) for row in finishes}
    for job in jobs.intersection(tree.unfinished):
        if found := history.unfinished.get(tree.unfinished[job].key):
            # Hundreds of payloads would take much memory, and none is shown.
            drawn[job] = {**found, "data": "", "stacktrace": [], "logs": []}
    for job, row in drawn.items():
        row["spans"] = timeline.spans(row, has_children=bool(tree.below(job)))
    return drawn
