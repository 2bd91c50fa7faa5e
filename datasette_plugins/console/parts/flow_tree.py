"""Arranging a flow's jobs as a tree, in which the child that held its parent up comes first."""

from collections import defaultdict

from collector.history.flows import FlowJob, Outline, UnfinishedNode
from collector.model.record import OPEN_STATUSES

# How likely a job is the reason why its parent still waits. A removed job is no longer waited for.
_BLAME = {
    "failed": 7,
    "retrying": 6,
    "waiting": 5,
    "active": 5,
    "delayed": 4,
    "behind another": 3,
    "waiting-children": 2,
    "vanished": 1,
}


def _blame(unfinished: dict[FlowJob, UnfinishedNode]) -> dict[FlowJob, int]:
    """A job that waits for a worker is not to blame while another of the flow occupies one."""
    busy = {queue for (queue, _), node in unfinished.items() if node.status == "active"}
    return {
        job: _BLAME.get("behind another" if node.is_ready and job[0] in busy else node.status, 0)
        for job, node in unfinished.items()
    }


class Tree:
    """Every job of a flow hangs from the root. One with no row is known only as a parent."""

    def __init__(self, root: FlowJob, flow: Outline) -> None:
        self.root = root
        self._time_shift = flow.time_shift
        self.latest = dict(flow.finishes())  # The key of each job's latest finish.
        self.unfinished = {
            job: node
            for job, node in flow.unfinished.items()
            if node.status in OPEN_STATUSES
            or node.status_since << self._time_shift > self.latest.get(job, 0)
        }
        # The failures of jobs that were then retried by hand.
        self.failed_before = {
            job: seq
            for job, seq in (flow.finishes() if flow.failed else ())
            if seq in flow.failed and (job in self.unfinished or self.latest[job] != seq)
        }
        self.last_below = self.latest.copy()  # The same, of the job or of any below it.
        for job, node in self.unfinished.items():
            self.latest.pop(job, None)
            self.last_below[job] = node.status_since << self._time_shift
        self.failed = flow.failed.intersection(self.latest.values())
        self._blame = _blame(self.unfinished)
        blamed = self.failed - flow.ignored
        self._blame |= {job: _BLAME["failed"] for job, seq in self.latest.items() if seq in blamed}
        families: defaultdict[FlowJob, list[FlowJob]] = defaultdict(list)
        counted = set(self.latest.values()) - {self.latest.get(root)}
        for parent, family in flow.families.items():
            if jobs := [job for job, seq in family.finishes if seq in counted]:
                families[parent if parent[1] else root] += jobs
        for job, node in self.unfinished.items():
            if job != root:
                families[node.parent if node.parent[1] else root].append(job)
        self._children = {root: families.pop(root, [])}
        self._descend(root, families)
        if families:
            self._adopt(families)
        for parent in reversed(self._children):
            self._order_children(parent)

    def _descend(self, top: FlowJob, families: dict[FlowJob, list[FlowJob]]) -> None:
        """Move the families below a job into the tree, parents before their children."""
        parents = [top]
        for parent in parents:
            for child in filter(families.__contains__, self._children[parent]):
                self._children[child] = families.pop(child)
                parents.append(child)

    def _adopt(self, families: dict[FlowJob, list[FlowJob]]) -> None:
        """Attach to the root the families that cannot be reached from it.

        A parent without a row does not name its own parent, so those are attached first.
        Any parents that remain name each other in a circle, which is cut at one of them.
        """
        siblings = {job: jobs for jobs in families.values() for job in jobs if job in families}
        for parent in sorted(families, key=siblings.__contains__):
            if parent in families:
                if parent in siblings:
                    siblings[parent].remove(parent)
                self._children[self.root].append(parent)
                self._children[parent] = families.pop(parent)
                self._descend(parent, families)

    def _order_children(self, parent: FlowJob) -> None:
        """Put first the child that holds or held the parent up, so that it is always shown."""
        children, own = self._children[parent], self.latest.get(parent, 0)
        children.sort(key=self.last_below.__getitem__, reverse=True)
        self.last_below[parent] = max(
            self.last_below.get(job, 0) for job in (parent, *children[:1])
        )
        if self.waits(parent):
            children.sort(key=self._suspicion, reverse=True)
            if children and (blame := self._blame.get(children[0], 0)):
                self._blame[parent] = blame
        elif own in self.failed:
            # A child's failure can fail its parent, while the other children go on.
            ended = [
                child for child in children if self._had_finished(child, own >> self._time_shift)
            ]
            if ended:
                first = max(ended, key=lambda child: self._blame.get(child, 0))
                children.remove(first)
                children.insert(0, first)

    def _had_finished(self, job: FlowJob, time_ms: int) -> bool:
        return job in self.latest and self.latest[job] >> self._time_shift <= time_ms

    def waits(self, job: FlowJob) -> bool:
        """Whether it waits for children, as a parent without a row presumably does."""
        node = self.unfinished.get(job)
        return node.status == "waiting-children" if node else job not in self.latest

    def _suspicion(self, job: FlowJob) -> tuple[int, bool, int]:
        """Of children that are equally to blame, the one that has been so for longest is first."""
        node, blame = self.unfinished.get(job), self._blame.get(job, 0)
        has_no_row = not node and job not in self.latest
        return blame, has_no_row, -node.status_since if node and blame else 0

    def below(self, job: FlowJob) -> list[FlowJob]:
        return self._children.get(job, [])

    def ends(self, jobs: list[FlowJob]) -> list[int]:
        """When each job, or the last below it, finished."""
        return [self.last_below[job] >> self._time_shift for job in jobs]

    def blocking_chain(self) -> list[FlowJob]:
        """From a root that is still open to the job that holds it up; empty if none is known."""
        jobs = [self.root]
        while self.waits(jobs[-1]) and any(map(self._blame.get, self.below(jobs[-1])[:1])):
            jobs.append(self.below(jobs[-1])[0])
        node = self.unfinished.get(self.root)
        return jobs if len(jobs) > 1 or (node and node.status in OPEN_STATUSES) else []

    def last_chain(self) -> list[FlowJob]:
        jobs = [self.root]
        while children := self.below(jobs[-1]):
            jobs.append(children[0])
        return jobs
