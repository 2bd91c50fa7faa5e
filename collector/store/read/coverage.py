"""Coverage, from the tables `streams`, `gaps`, `totals` and `meta`."""

from collections import defaultdict
from collections.abc import Collection
from typing import cast

import orjson

from collector.core.clock import HOUR, now_ms
from collector.history.coverage import (
    ATTEMPTS,
    MAX_GAPS,
    Coverage,
    CutPayloads,
    Expiry,
    GapRow,
    QueueRow,
    Recording,
    StoredUnfinished,
)
from collector.history.instances import Instances, Progress
from collector.history.page import Page
from collector.history.time_ranges import end_of
from collector.model.keys import SEQ_BITS, first_seq
from collector.model.queues import MAX_QUEUES
from collector.model.record import OPEN_STATUSES, PAYLOAD_KEPT, STATES
from collector.model.shortage import Shortage
from collector.query.filters import Filters
from collector.redaction.privacy import MARK
from collector.store import lifetimes, meta, shortage, swept
from collector.store.read.connection import Topic

_RECORDINGS = """
select min(recorded_since), queue from streams where {{in_listed_queue}}
group by queue order by 1, 2
"""
_NEWEST_UNCHECKED = """
select seq from jobs where seq >= :low and seq < :high order by seq desc limit 1 offset :rows
"""
# A payload that was cut holds our mark, by which the index finds it.
_CUT_PAYLOADS = """
select count(*) from jobs
where seq in (select rowid from jobs_fts(:mark) where rowid >= :low and rowid < :high)
  and payload = 'cut' and {{filters}}
"""
_UNFINISHED = f"""
with newest as (
  select
    payload, count, status = 'deduplicated' and payload not in {PAYLOAD_KEPT} as is_dropped,
    {{{{in_queue}}}}
    and (:name is null or name in (select value from json_each(:name)))
    and (status in {OPEN_STATUSES} or status_since >= coalesce(:since_ms, 0))
    and (:until_ms is null or created_at < :until_ms) as is_chosen
  from unfinished order by seq desc limit :rows
)
select total(not is_dropped), total(not is_dropped and payload not in {PAYLOAD_KEPT}),
  total(payload = 'cut'), total(count * is_dropped)
from newest where is_chosen
"""


class SqliteCoverage(Topic, Coverage):
    def queues(self, filters: Filters, limit: int = MAX_QUEUES, offset: int = 0) -> Page[QueueRow]:
        return self._connection.canned("queues", filters, limit, offset=offset)

    def gaps(self, filters: Filters, limit: int = MAX_GAPS, offset: int = 0) -> Page[GapRow]:
        return self._connection.canned("history_gaps", filters, limit, offset=offset)

    def recordings(self, instances: Instances, queues: Collection[str] | None) -> list[Recording]:
        rows = self._connection.select(_RECORDINGS, queue=list(queues) if queues else None)
        return [Recording(*row) for row in rows]

    def cut_payloads(self, filters: Filters, most_rows: int) -> CutPayloads:
        keys = {
            "low": first_seq(filters.since_ms or 0),
            "high": first_seq(end_of(filters.until_ms)),
        }
        unchecked = self._connection.select(_NEWEST_UNCHECKED, rows=most_rows, **keys).fetchone()
        if unchecked:
            keys["low"] = unchecked["seq"] + 1
        values = {**vars(filters), **keys, "mark": f'"{MARK}"'}
        (count,) = self._connection.select(_CUT_PAYLOADS, **values).fetchone()
        return CutPayloads(count, most_rows if unchecked else None)

    def oldest_count(self, instances: Instances = None) -> int | None:
        sql = "select min(start) from totals where split = 'error' and span = :span"
        return cast(int | None, self._connection.select(sql, span=HOUR).fetchone()[0])

    def stored_unfinished(self, filters: Filters, most_rows: int) -> StoredUnfinished:
        found = self._connection.select(_UNFINISHED, **vars(filters), rows=most_rows).fetchone()
        rows, missed, cut, dropped = map(int, found)
        (stored,) = self._connection.select("select total(jobs) from unfinished_totals").fetchone()
        return StoredUnfinished(
            rows, missed, cut, dropped, most_rows if stored > most_rows else None
        )

    def unfinished_problems(self, filters: Filters) -> dict[str, list[str]]:
        sql = """
        select problem, json_group_array(queue) from unfinished_coverage
        where problem is not null and {{in_queue}}
        group by problem
        """
        rows = self._connection.select(sql, queue=filters.queue)
        return {problem: sorted(orjson.loads(queues)) for problem, queues in rows}

    def oldest_finish(self, instances: Instances = None) -> int | None:
        (key,) = self._connection.select("select min(seq) from jobs").fetchone()
        return None if key is None else key >> SEQ_BITS

    def shortage(self) -> Shortage | None:
        return shortage.current(self._connection.db)

    def expiries(self, filters: Filters) -> dict[str, list[Expiry]]:
        return {kind: self._expiries(kind, filters) for kind in (*STATES, ATTEMPTS)}

    def _expiries(self, kind: str, filters: Filters) -> list[Expiry]:
        db = self._connection.db
        rules = orjson.loads(meta.get(db, meta.RETENTION_RULES, "[]"))
        if not rules:  # Then no queue is named, and there may be very many.
            to_ms = swept.newest(db, kind, filters.queue)
            return [Expiry(to_ms, [])] if to_ms > (filters.since_ms or 0) else []
        groups: defaultdict[int | None, dict[str, int]] = defaultdict(dict)
        for queue, span in swept.spans(db, kind, filters.queue, filters.since_ms or 0).items():
            groups[lifetimes.ruled(rules, kind, queue)][queue] = span[-1]
        found = (Expiry(max(to.values()), sorted(to)) for to in groups.values())
        return sorted(found, reverse=True)

    def progress(self, instances: Instances = None) -> list[Progress]:
        db = self._connection.db
        read_at, watched_at = meta.get(db, meta.READING_AT), meta.get(db, meta.WATCHED_AT)
        return [Progress("", max(now_ms(), read_at), 0, int(read_at), int(watched_at))]
