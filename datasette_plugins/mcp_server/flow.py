"""The tool `flow`: a tree of jobs, and the one that held it up."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from pydantic import Field

from collector.core.wording import counted
from collector.history import History
from collector.history.flows import FlowJob
from collector.history.statement import read_coverage
from collector.model.record import storable
from collector.query.filters import FilterError, Filters
from datasette_plugins.console.parts.flow_tree import Tree
from datasette_plugins.history.endpoints import flow_choices, how_to_choose
from datasette_plugins.mcp_server.jobs import job_row
from datasette_plugins.mcp_server.reply import Reply, Row, link, pick
from datasette_plugins.mcp_server.tool import Limit, Tool

_MOST_FINISHES = 50_000
_MOST_CHOICES = 10
_LONGEST_CHAIN = 10


class Flow(Tool):
    """A flow's jobs across queues. `chain` leads from the root to the job that blocks it, failed
    it or finished last. `other_jobs` are the rest, level by level, the most suspect first."""

    trace_id: Annotated[str, Field(description="As `job` gives it. Often the root job's id.")]
    queue: Annotated[str, Field(description="The root's, if flows share the trace id.")] = ""
    root_id: Annotated[str, Field(description="Likewise.")] = ""
    limit: Limit = 10

    def read(self, history: History) -> Reply:
        filters = self.filters()
        if not (trace_id := filters.trace_id):
            raise FilterError("Name a flow by its trace_id.")
        root_id = storable(self.root_id) or None
        trace = history.flows.trace(
            trace_id,
            _MOST_FINISHES,
            queues=filters.queue,
            root_id=root_id,
            with_unfinished=True,
            instances=filters.instance,
        )
        url = link("/flow", filters, trace_id=trace_id, root_id=root_id)
        if trace.flow_count > 1:
            choices = [
                pick(flow, "instance", "finished_at", "queue", "root_id", finishes=flow["count"])
                for flow in flow_choices(trace)[:_MOST_CHOICES]
            ]
            note = f"{trace.flow_count:,} flows share this trace id. {how_to_choose(trace)}"
            return Reply(url, {"newest_flows": choices}, [note])
        flow = next(iter(trace.flows), None)
        outline = flow and history.flows.outline(trace_id, flow.root, _MOST_FINISHES, flow.instance)
        if not (flow and outline):
            coverage = read_coverage(history, filters, "flow", with_unfinished=True, is_empty=True)
            return Reply(url, {}, ["No job of this flow is stored.", *coverage.texts()])
        root = flow.root
        tree = Tree(root, outline)
        # While the root waits for children, a child that has finished is not to blame.
        whole_chain = (tree.blocking_chain() or [root]) if tree.waits(root) else tree.last_chain()
        chain = [root, *whole_chain[1:][1 - _LONGEST_CHAIN :]]
        places = _places(tree)
        others = [job for job in places if job not in chain]
        notes = read_coverage(
            history, Filters(since_ms=outline.added_at), "flow", with_unfinished=tree.waits(root)
        ).texts()
        if trace.is_cut:
            notes.append(f"Only the trace's newest {_MOST_FINISHES:,} finishes were read.")
        if left_out := others[self.limit :]:
            notes.append(
                f"{counted(len(left_out), 'job is', 'jobs are')} counted but not listed. "
                "`search` finds them by trace:<trace_id>."
            )
        data = {
            "counts": dict(Counter(_state(tree, job) for job in places)),
            "chain": [_row(history, tree, job) | places[job] for job in chain],
            "other_jobs": [_row(history, tree, job) | places[job] for job in others[: self.limit]],
        }
        return Reply(url, data, notes)


def _places(tree: Tree) -> dict[FlowJob, Row]:
    """Every job's depth and parent, level by level."""
    places: dict[FlowJob, Row] = {tree.root: {"depth": 0}}
    parents = [tree.root]
    for parent in parents:
        children = tree.below(parent)
        place = {"depth": places[parent]["depth"] + 1, "parent_id": parent[1]}
        places |= dict.fromkeys(children, place)
        parents += children
    return places


def _state(tree: Tree, job: FlowJob) -> str:
    if job in tree.latest:
        return "failed" if tree.latest[job] in tree.failed else "completed"
    return tree.unfinished[job].status if job in tree.unfinished else "not stored"


def _row(history: History, tree: Tree, job: FlowJob) -> Row:
    rows: Sequence[Mapping[str, Any]] = []
    if job in tree.latest:
        rows = history.finishes.previews([tree.latest[job]], 0)
    elif node := tree.unfinished.get(job):
        rows = history.unfinished.previews([node.key], 0)
    return job_row(rows[0]) if rows else {"queue": job[0], "id": job[1], "status": "not stored"}
