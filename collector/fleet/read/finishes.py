"""Finishes, from the tables `jobs` and `resolutions`."""

from collections.abc import Sequence
from heapq import nlargest
from itertools import accumulate
from typing import Any, cast

import orjson

from collector.fleet.read import keys as fleet_keys
from collector.fleet.read.actions import ClickHouseActions
from collector.fleet.read.keys import AMONG_KEYS, KEY_TEXT
from collector.fleet.read.search import Search
from collector.fleet.read.topic import Topic
from collector.fleet.search.searched_tables import JOBS
from collector.history.budget import Budget
from collector.history.finishes import (
    EXPORT_CHARACTERS,
    EXPORT_FIELDS,
    EXPORT_ROWS,
    SLOWEST_WINDOW_SIZE,
    Finishes,
    JobDetail,
    SearchRow,
)
from collector.history.instances import Instances
from collector.history.job_details import DETAILS, decoded
from collector.history.replays import replayed_as
from collector.query.filters import Filters
from collector.query.search import from_filters
from collector.query.tree import OneOf, Query
from collector.redaction.secret_text import REDACTED
from collector.store.schema import SEARCH_ROW

SEARCH_COLUMNS = ", ".join(
    f"{KEY_TEXT} as record" if name == "record" else name for name in (*SEARCH_ROW, "instance")
)
_FIELDS = """seq id queue name state finished_at created_at duration_ms wait_ms attempts stalls
errored error_group payload trace_id execution_depth parent_queue parent_id worker scheduler_id
source root_queue root_id stream_id finished_on last_error resolved_at otel_trace_id
unknown_runs instance"""
_MOST_OTHER_FINISHES = 50
_DETAIL = (*SearchRow.__annotations__, "data", "result", "worker", "source", "errored", *DETAILS)
_EXPORTED = {
    "finished": "concat(toString(fromUnixTimestamp64Milli(finished_at, 'UTC')), 'Z') as finished",
    "record": f"{KEY_TEXT} as record",
}
_EXPORT = ", ".join(_EXPORTED.get(name, name) for name in (*EXPORT_FIELDS, "instance"))


class ClickHouseFinishes(Topic, Finishes):
    @property
    def table(self) -> Search:
        return Search(self._store, JOBS)

    def get(
        self,
        id: str | None,
        queues: tuple[str, ...] | None = None,
        record: int | None = None,
        instance: Instances = None,
    ) -> JobDetail | None:
        if record is not None:
            keys = [record]
        elif id is not None:
            keys = self.keys(from_filters(Filters(id=id, queue=queues, instance=instance)), 1)
        else:
            return None
        for key, row in self.table.read((*_DETAIL, "resolved_at"), keys).items():
            choices = {"id": None if id is None else (id,), "queue": queues, "instance": instance}
            if all(row[name] in chosen for name, chosen in choices.items() if chosen):
                row["other_finishes"] = self._other_finishes(key, row)
                row["redacted"] = REDACTED in row["data"]
                row["replayed_as"] = replayed_as(ClickHouseActions(self._store), row)
                return cast(JobDetail, decoded(row))
        return None

    def _other_finishes(self, key: int, job: dict[str, Any]) -> list[dict[str, Any]]:
        where = self.table.where(OneOf("id", (job["id"],)), OneOf("instance", (job["instance"],)))
        sql = f"""select {SEARCH_COLUMNS} from jobs where {where.sql} and not {AMONG_KEYS}
        order by queue = {{queue:String}} desc, seq desc, file desc limit {_MOST_OTHER_FINISHES}"""
        return self._store.rows(
            sql, queue=job["queue"], keys=fleet_keys.among([key]), **where.values
        )

    def fields(self) -> list[str]:
        return _FIELDS.split()

    def _slowest(self, query: Query, newest: list[int], budget: Budget) -> list[int]:
        search = self.table
        ranked: list[tuple[int, ...]] = []
        for period in search.periods(query, budget):
            where = search.where(query, period)
            sql = f"""select ifNull(duration_ms, -1) as ms, seq, file from jobs where {where.sql}
            order by ms desc, seq desc, file desc limit {SLOWEST_WINDOW_SIZE}"""
            ranked += map(tuple, self._store.tuples(sql, **where.values))
        return [fleet_keys.join(*row[1:]) for row in nlargest(SLOWEST_WINDOW_SIZE, ranked)]

    def export(
        self, keys: Sequence[int], with_stacks: bool = False
    ) -> tuple[list[dict[str, Any]], Sequence[int]]:
        """The sizes come first, so that large payloads are not sent in vain."""
        search = self.table
        size = "lengthUTF8(data) + lengthUTF8(result) + lengthUTF8(stacktrace) as size"
        sizes = search.rows(size, keys[:EXPORT_ROWS])
        totals = zip(sizes, accumulate(row["size"] for row in sizes.values()), strict=True)
        ends = (keys.index(key) + 1 for key, total in totals if total > EXPORT_CHARACTERS)
        end = next(ends, EXPORT_ROWS)
        rows = list(search.rows(_EXPORT + ", stacktrace" * with_stacks, keys[:end]).values())
        for row in rows:
            row |= {"data": row["data"] or None, "result": row["result"] or None}
            if with_stacks:
                row["stacktrace"] = orjson.loads(row["stacktrace"] or "[]")
        return rows, keys[end:]
