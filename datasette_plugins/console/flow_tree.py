"""The finishes of a trace, read and hung into a tree.

A flow may have tens of thousands of jobs, so each is held as little more than its key.
"""

import sqlite3
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import chain
from operator import itemgetter
from typing import NamedTuple

import orjson

from collector.history.database import as_json
from collector.history.filters import Filters
from collector.history.schema import SEQ_BITS
from collector.history.search import newest
from datasette_plugins.console.search import AMONG

Job = tuple[str, str]  # Its queue and id.

MOST_FINISHES = 50_000
_SQL = f"""
select
  iif(root_id = '', queue, root_queue), iif(root_id = '', id, root_id), parent_queue, parent_id,
  min(iif(created_at, created_at, finished_at)),
  json_group_array(queue), json_group_array(id), json_group_array(seq),
  json_group_array(seq) filter (where state = 'Failed'),
  json_group_array(wait_ms) filter (where wait_ms is not null),
  json_group_array(duration_ms) filter (where duration_ms is not null)
from jobs where {AMONG} group by 1, 2, 3, 4
"""


class Family(NamedTuple):
    """The finishes that name one parent."""

    finishes: list[tuple[Job, int]]  # Each with its row's key.
    waits: list[int]
    runs: list[int]


@dataclass
class Flow:
    added_at: int
    families: dict[Job, Family] = field(default_factory=dict)  # By parent; ("", "") for none.
    failed: set[int] = field(default_factory=set)

    def finishes(self) -> list[tuple[Job, int]]:
        """Oldest first."""
        found = chain.from_iterable(family.finishes for family in self.families.values())
        return sorted(found, key=itemgetter(1))


def read_flows(db: sqlite3.Connection, trace_id: str) -> tuple[dict[Job, Flow], bool]:
    """The flows by root, as unrelated ones may share a trace id, and whether older rows remain."""
    keys = newest(db, Filters(trace_id=trace_id), MOST_FINISHES + 1)
    flows: dict[Job, Flow] = {}
    for row in db.execute(_SQL, {"keys": as_json(keys[:MOST_FINISHES])}):
        root, parent, added_at = row[:2], row[2:4], row[4]
        queues, ids, seqs, failed, waits, runs = map(orjson.loads, row[5:])
        flow = flows.setdefault(root, Flow(added_at))
        flow.added_at = min(flow.added_at, added_at)
        finishes = list(zip(zip(queues, ids, strict=True), seqs, strict=True))
        flow.families[parent] = Family(finishes, waits, runs)
        flow.failed.update(failed)
    return flows, len(keys) > MOST_FINISHES


class Tree:
    """Every job of a flow hangs from the root. One with no finish is known only as a parent."""

    def __init__(self, root: Job, flow: Flow) -> None:
        self.root = root
        self.latest = dict(flow.finishes())  # The key of each job's latest finish.
        self.last_below = self.latest.copy()  # The same, of the job or of any below it.
        self.failed = flow.failed.intersection(self.latest.values())
        families: defaultdict[Job, list[Job]] = defaultdict(list)
        counted = set(self.latest.values()) - {self.latest.get(root)}
        for parent, family in flow.families.items():
            if jobs := [job for job, seq in family.finishes if seq in counted]:
                families[parent if parent[1] else root] += jobs
        self._children = {root: families.pop(root, [])}
        self._descend(root, families)
        if families:
            self._adopt(families)
        for parent in reversed(self._children):
            self._order_children(parent)

    def _descend(self, top: Job, families: dict[Job, list[Job]]) -> None:
        """Take over the families below a job, each after its parent's."""
        parents = [top]
        for parent in parents:
            for child in filter(families.__contains__, self._children[parent]):
                self._children[child] = families.pop(child)
                parents.append(child)

    def _adopt(self, families: dict[Job, list[Job]]) -> None:
        """Hang from the root the unfinished parents, which have no row to name their own.

        What is left after those is parents that were made to form a circle.
        """
        siblings = {job: jobs for jobs in families.values() for job in jobs if job in families}
        for parent in sorted(families, key=self.latest.__contains__):
            if parent in families:
                if parent in siblings:
                    siblings[parent].remove(parent)
                self._children[self.root].append(parent)
                self._children[parent] = families.pop(parent)
                self._descend(parent, families)

    def _order_children(self, parent: Job) -> None:
        """What held the parent up comes first, so that it is never the part left out."""
        children, own = self._children[parent], self.latest.get(parent, 0)
        children.sort(key=self.last_below.__getitem__, reverse=True)
        self.last_below[parent] = max(own, self.last_below[children[0]] if children else 0)
        children.sort(key=self.latest.__contains__)
        if own in self.failed:
            # A child's failure can fail its parent, while the other children go on.
            for child in children:
                if child in self.latest and self.latest[child] >> SEQ_BITS <= own >> SEQ_BITS:
                    children.remove(child)
                    children.insert(0, child)
                    break

    def below(self, job: Job) -> list[Job]:
        return self._children.get(job, [])

    def ends(self, jobs: list[Job]) -> list[int]:
        """When each job, or the last below it, finished."""
        return [self.last_below[job] >> SEQ_BITS for job in jobs]

    def last_chain(self) -> list[Job]:
        jobs = [self.root]
        while children := self.below(jobs[-1]):
            jobs.append(children[0])
        return jobs
