"""Flows in a fleet.

Instances may have the same queues and job ids, so a job's parent and root are usually in its own
instance. Collectors may also divide the queues of one Redis among them, and a flow then spans
instances. That is taken to be so where one instance alone follows the job's queue, and one alone
the queue that the job names. Those that follow the very same queue count as one.
"""

from collections import defaultdict
from functools import cache

from collector.fleet.read.rows import ClickHouseRows
from collector.history.finishes import SearchRow
from collector.history.flows import MAX_TRACE_FINISHES, FlowJob, FlowRow, Flows, Home
from collector.history.job_details import runs
from collector.history.page import Page

_FIELDS = (*SearchRow.__annotations__, "parent_queue", "parent_id", "runs")


class ClickHouseFlows(ClickHouseRows, Flows):
    def _home(self) -> Home:
        sources: defaultdict[str, dict[str | None, str]] = defaultdict(dict)
        sql = f"select distinct queue, instance, source from {self._by_source('queues')}"
        for queue, instance, source in self._store.tuples(sql):
            sources[queue][instance] = source

        def home(instance: str | None, queue: str, named_queue: str) -> str | None:
            own, named = set(sources[queue].values()), set(sources[named_queue].values())
            is_divided = instance in sources[queue] and len(own) == len(named) == 1
            return named.pop() if is_divided else sources[named_queue].get(instance, instance)

        return cache(home)

    def finishes(
        self, trace_id: str, root: FlowJob, limit: int, offset: int, instance: str | None = None
    ) -> Page[FlowRow]:
        flow = self._flow(trace_id, root, instance, MAX_TRACE_FINISHES)
        rows = flow("jobs", ["execution_depth"])
        keys = [row.key for row in sorted(rows, key=lambda row: (row.values, row.key))]
        found = self.table("jobs").page(keys[offset:], limit, _FIELDS)
        for row in found.rows:
            queue, id = row.pop("parent_queue"), row.pop("parent_id")
            row["parent"] = {"queue": queue, "id": id} if id else None
            starts = (run["started_at"] for run in runs(row.pop("runs"), "", ""))
            row["started_at"] = next(starts, None)
        return found
