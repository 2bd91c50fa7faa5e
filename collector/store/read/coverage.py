"""Coverage, from the tables `streams`, `gaps`, `totals` and `meta`."""

from collections import defaultdict
from typing import cast

import orjson

from collector.core.clock import HOUR
from collector.history.coverage import (
    MAX_GAPS,
    Coverage,
    CutPayloads,
    Expiry,
    GapRow,
    QueueRow,
    Stored,
    StoredUnfinished,
)
from collector.history.instances import Instances
from collector.history.page import Page
from collector.model.keys import LAST_MS, SEQ_BITS, first_seq
from collector.model.queues import MAX_QUEUES
from collector.model.record import OPEN_STATUSES, PAYLOAD_KEPT
from collector.model.shortage import Shortage
from collector.query.filters import Filters
from collector.redaction.privacy import MARK
from collector.store import lifetimes, meta, shortage, swept
from collector.store.read.connection import Topic

_STORED = f"""
with parts as materialized (
  select
    {{{{part_columns}}}}
  from json_each(stored_parts(:since_ms, :until_ms))
),
counts as (
  select queue, stored, with_payload
  {{{{from_totals}}}} iif(:name is null, 'error', 'name')
  union all
  select queue, 1, payload in {PAYLOAD_KEPT}
  {{{{from_rows}}}}
)
select queue, sum(stored) as stored, sum(stored - with_payload) as without_payload
from counts where stored > 0 group by queue order by queue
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

    def starts(self, instances: Instances = None) -> dict[str, int]:
        sql = "select queue, min(recorded_since) from streams group by queue order by 2, 1"
        return dict(map(tuple, self._connection.select(sql)))

    def cut_payloads(self, filters: Filters, most_rows: int) -> CutPayloads:
        until = LAST_MS if filters.until_ms is None else filters.until_ms
        keys = {"low": first_seq(filters.since_ms or 0), "high": first_seq(until)}
        unchecked = self._connection.select(_NEWEST_UNCHECKED, rows=most_rows, **keys).fetchone()
        if unchecked:
            keys["low"] = unchecked["seq"] + 1
        values = {**vars(filters), **keys, "mark": f'"{MARK}"'}
        (count,) = self._connection.select(_CUT_PAYLOADS, **values).fetchone()
        return CutPayloads(count, most_rows if unchecked else None)

    def oldest_count(self, instances: Instances = None) -> int | None:
        sql = "select min(start) from totals where split = 'error' and span = :span"
        return cast(int | None, self._connection.select(sql, span=HOUR).fetchone()[0])

    def attempts_expired_to(self, instances: Instances = None) -> int:
        return swept.newest(self._connection.db, swept.ATTEMPTS)

    def stored(self, filters: Filters) -> Stored:
        rows = self._connection.select(_STORED, **vars(filters)).fetchall()
        return Stored(
            rows=sum(row["stored"] for row in rows),
            without_payload=sum(row["without_payload"] for row in rows),
            queues=[row["queue"] for row in rows],
        )

    def stored_unfinished(self, filters: Filters, most_rows: int) -> StoredUnfinished:
        found = self._connection.select(_UNFINISHED, **vars(filters), rows=most_rows).fetchone()
        rows, missed, cut, dropped = map(int, found)
        (stored,) = self._connection.select("select total(jobs) from unfinished_totals").fetchone()
        return StoredUnfinished(
            rows, missed, cut, dropped, most_rows if stored > most_rows else None
        )

    def oldest_finish(self, instances: Instances = None) -> int | None:
        (key,) = self._connection.select("select min(seq) from jobs").fetchone()
        return None if key is None else key >> SEQ_BITS

    def expired_to(self, state: str, instances: Instances = None) -> int:
        return swept.newest(self._connection.db, state)

    def shortage(self) -> Shortage | None:
        return shortage.current(self._connection.db)

    def expiries(self, state: str | None, filters: Filters) -> list[Expiry]:
        db, kind = self._connection.db, state or swept.ATTEMPTS
        rules = orjson.loads(meta.get(db, meta.RETENTION_RULES, "[]"))
        if not rules:  # Then no queue is named, and there may be very many.
            to_ms = swept.newest(db, kind, filters.queue)
            return [Expiry(to_ms, [])] if to_ms > (filters.since_ms or 0) else []
        groups: defaultdict[int | None, dict[str, int]] = defaultdict(dict)
        for queue, span in swept.spans(db, kind, filters.queue, filters.since_ms or 0).items():
            groups[lifetimes.ruled(rules, kind, queue)][queue] = span[-1]
        found = (Expiry(max(to.values()), sorted(to)) for to in groups.values())
        return sorted(found, reverse=True)

    def complete_to(self, instances: Instances = None) -> int:
        return int(meta.get(self._connection.db, meta.READING_AT))
