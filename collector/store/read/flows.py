"""Flows, from the file."""

from collector.history.flows import FlowJob, FlowRow, Flows
from collector.history.page import Page
from collector.query.filters import Filters
from collector.store.read.rows import SqliteRows


class SqliteFlows(SqliteRows, Flows):
    def finishes(
        self, trace_id: str, root: FlowJob, limit: int, offset: int, instance: str | None = None
    ) -> Page[FlowRow]:
        filters = Filters(trace_id=trace_id, queue=root[:1])
        return self._connection.canned("flow", filters, limit, offset=offset, root_id=root[1])
