"""Finishes, from the tables `jobs` and `resolutions`."""

import time
from collections.abc import Sequence
from heapq import nlargest
from itertools import accumulate
from typing import Any, cast

import orjson

from collector.fleet.read import keys as fleet_keys
from collector.fleet.read.actions import ClickHouseActions
from collector.fleet.read.job_details import DETAILS, decoded
from collector.fleet.read.keys import AMONG_KEYS, KEY_TEXT, MAX_KEYS
from collector.fleet.read.search import Search
from collector.fleet.read.topic import Topic
from collector.fleet.search.searched_tables import JOBS
from collector.history.budget import ENDLESS, Budget
from collector.history.finishes import (
    EXPORT_CHARACTERS,
    EXPORT_FIELDS,
    EXPORT_ROWS,
    SLOWEST_WINDOW_SIZE,
    WINDOW_SIZE,
    Finishes,
    JobDetail,
    Preview,
    ResultWindow,
    SearchRow,
)
from collector.history.instances import Instances
from collector.history.page import Page
from collector.history.replays import replayed_as
from collector.query.filters import Filters
from collector.query.search import from_filters
from collector.query.tree import Query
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
_DETAIL = f"""{SEARCH_COLUMNS}, data, result, worker, source, errored, {DETAILS}, otel_trace_id"""
_EXPORTED = {
    "finished": "concat(toString(fromUnixTimestamp64Milli(finished_at, 'UTC')), 'Z') as finished",
    "record": f"{KEY_TEXT} as record",
}
_EXPORT = ", ".join(_EXPORTED.get(name, name) for name in (*EXPORT_FIELDS, "instance"))


class ClickHouseFinishes(Topic, Finishes):
    def _search(self) -> Search:
        return Search(self._store, JOBS)

    def page(self, keys: Sequence[int], limit: int) -> Page[SearchRow]:
        return self._search().page(SEARCH_COLUMNS, keys, limit)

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
        for key, row in self._search().rows(_DETAIL, keys).items():
            choices = {"id": None if id is None else (id,), "queue": queues, "instance": instance}
            if all(row[name] in chosen for name, chosen in choices.items() if chosen):
                row["other_finishes"] = self._other_finishes(key, row)
                row["resolved_at"] = self._resolutions([key]).get(key)
                row["redacted"] = REDACTED in row["data"]
                row["replayed_as"] = replayed_as(ClickHouseActions(self._store), row)
                return cast(JobDetail, decoded(row))
        return None

    def _other_finishes(self, key: int, job: dict[str, Any]) -> list[dict[str, Any]]:
        where = self._search().where(
            from_filters(Filters(id=job["id"], instance=(job["instance"],)))
        )
        sql = f"""select {SEARCH_COLUMNS} from jobs
        where {where.sql} and id = {{id:String}} and not {AMONG_KEYS}
        order by queue = {{queue:String}} desc, seq desc, file desc limit {_MOST_OTHER_FINISHES}"""
        own = {"id": job["id"], "queue": job["queue"], "keys": fleet_keys.among([key])}
        return self._store.rows(sql, **own, **where.values)

    def _resolutions(self, keys: Sequence[int]) -> dict[int, int]:
        sql = f"select seq, file, resolved_at from resolutions final where {AMONG_KEYS}"
        return {
            fleet_keys.join(seq, file): resolved_at
            for start in range(0, len(keys), MAX_KEYS)
            for seq, file, resolved_at in self._store.tuples(
                sql, keys=fleet_keys.among(keys[start : start + MAX_KEYS])
            )
        }

    def fields(self) -> list[str]:
        return _FIELDS.split()

    def keys(
        self, query: Query, limit: int, before: int | None = None, budget: Budget = ENDLESS
    ) -> list[int]:
        return self._search().keys(query, limit, before, budget)

    def newest_window(self, query: Query, before: int | None, seconds: float) -> ResultWindow:
        keys = self.keys(query, WINDOW_SIZE + 1, before, budget := Budget(seconds, time.monotonic))
        return ResultWindow.of_newest(keys, budget.stop)

    def slowest_window(self, query: Query, seconds: float) -> ResultWindow:
        budget = Budget(seconds, time.monotonic)
        first = self.newest_window(query, None, seconds)
        if first.covers == "all" or first.is_partial:
            return first
        search = self._search()
        ranked: list[tuple[int, ...]] = []
        is_partial = False
        for period in search.periods(query):
            if is_partial := bool(ranked) and budget.is_spent():
                break
            where = search.where(query, period)
            sql = f"""select ifNull(duration_ms, -1) as ms, seq, file from jobs where {where.sql}
            order by ms desc, seq desc, file desc limit {SLOWEST_WINDOW_SIZE}"""
            ranked += map(tuple, self._store.tuples(sql, **where.values))
        keys = [fleet_keys.join(*row[1:]) for row in nlargest(SLOWEST_WINDOW_SIZE, ranked)]
        return ResultWindow(keys, "slowest", is_partial)

    def values(self, keys: Sequence[int], field: str) -> dict[int, Any]:
        if field == "resolved_at":
            return dict.fromkeys(keys) | self._resolutions(keys)
        rows = self._search().rows(f"{JOBS.fields[field]} as value", keys)
        return {key: row["value"] for key, row in rows.items()}

    def previews(self, keys: Sequence[int], data_length: int) -> list[Preview]:
        columns = f"{SEARCH_COLUMNS}, stalls, errored, leftUTF8(data, {{length:UInt32}}) as data"
        rows = self._search().rows(columns, keys, length=data_length)
        resolved = self._resolutions([key for key, row in rows.items() if row["errored"]])
        return [row | {"resolved_at": resolved.get(key)} for key, row in rows.items()]

    def export(
        self, keys: Sequence[int], with_stacks: bool = False
    ) -> tuple[list[dict[str, Any]], Sequence[int]]:
        """The sizes come first, so that large payloads are not sent in vain."""
        search = self._search()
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
