"""Coverage, from `queues`, `gaps`, the claims and the projections of `jobs`."""

from typing import cast

from collector.core.clock import HOUR, MINUTE, now_ms
from collector.fleet import schema
from collector.fleet.read.scope import scope
from collector.fleet.read.topic import Topic
from collector.fleet.read.totals import finish_times, totals
from collector.history.coverage import (
    MAX_GAPS,
    Coverage,
    CutPayloads,
    GapRow,
    QueueRow,
    Stored,
    StoredUnfinished,
)
from collector.history.instances import InstanceRow, Instances, Silence
from collector.history.page import Page
from collector.history.time_ranges import end_of, floor
from collector.model.keys import first_seq
from collector.model.queues import MAX_QUEUES
from collector.model.record import COMPLETED, FAILED, OPEN_STATUSES, PAYLOAD_KEPT
from collector.query.filters import Filters

_PATIENCE = MINUTE  # Twice the longest pause between a shipper's reports.
_EXPIRED_COLUMNS = {COMPLETED: "completed_expired_to", FAILED: "failed_expired_to"}
# Of the problems that several instances have with one queue, the most lasting is named.
_WORST_PROBLEM = """
argMin(unfinished_problem, indexOf(['off', 'refused', 'left_out', 'reading'], unfinished_problem))
"""
_GAPS = """
select queue, from_ms, to_ms, reason, status, events_lost, jobs_recovered, jobs_missing, instance
from gaps final where to_ms >= {since:Int64} and from_ms < {until:Int64}
"""


class ClickHouseCoverage(Topic, Coverage):
    counts_expire = True

    def queues(self, filters: Filters, limit: int = MAX_QUEUES, offset: int = 0) -> Page[QueueRow]:
        ever = Filters(instance=filters.instance, queue=filters.queue)
        stored = totals("jobs", ever, ("queue",), ("seen", "with_payload", "newest"))
        sql = f"""
        select queue, min(since) as recorded_since, sum(seen) as rows,
          max(newest) as newest_finished_at, sum(with_payload) / nullIf(rows, 0) as payload_share,
          {_WORST_PROBLEM} as problem
        from (
          select toString(queue) as queue, null as since, seen, with_payload, newest,
            null as unfinished_problem
          from ({stored.sql})
          union all
          select queue, recorded_since, 0, 0, null,
            if({schema.IS_PRESENT}, unfinished_problem, null)
          from queues final where {scope(ever, "queue").sql}
        )
        group by queue order by queue
        """
        found = self._page(sql, limit, offset, **stored.values)
        for row in found.rows:
            row["unfinished_problem"] = row.pop("problem")
        return found

    def gaps(self, filters: Filters, limit: int = MAX_GAPS, offset: int = 0) -> Page[GapRow]:
        chosen = scope(filters, "queue")
        sql = f"{_GAPS} and {chosen.sql} order by to_ms desc, id desc, instance, file"
        span = {"since": end_of(filters.since_ms or 0), "until": end_of(filters.until_ms)}
        return self._page(sql, limit, offset, **span, **chosen.values)

    def starts(self, instances: Instances = None) -> dict[str, int]:
        chosen = scope(Filters(instance=instances))
        rows = self._store.tuples(
            f"select queue, min(recorded_since) as since from queues final where {chosen.sql}"
            " group by queue order by since, queue",
            **chosen.values,
        )
        return dict(map(tuple, rows))

    def late_instances(self, filters: Filters) -> list[tuple[str, int]]:
        chosen = scope(filters, "queue")
        starts = self._store.tuples(
            f"select instance, min(recorded_since) as since from queues final where {chosen.sql}"
            " group by instance order by since, instance",
            **chosen.values,
        )
        begin = max(filters.since_ms or 0, starts[0][1] + MINUTE) if starts else 0
        return [(instance, since) for instance, since in starts if since > begin]

    def cut_payloads(self, filters: Filters, most_rows: int) -> CutPayloads:
        rows, chosen = scope(filters), scope(filters, "queue", "name", "state")
        sql = f"""
        select count(), countIf(is_cut and place <= {{most:UInt64}}) from (
          select is_cut, row_number() over (order by seq desc, file desc) as place from (
            select seq, file, payload = 'cut' and {chosen.sql} as is_cut from jobs
            where {rows.sql} and seq >= {{low:Int64}} and seq < {{high:Int64}}
            order by seq desc limit {{most:UInt64}} + 1
          )
        )"""
        low, high = first_seq(filters.since_ms or 0), first_seq(end_of(filters.until_ms))
        ((read, cut),) = self._store.tuples(
            sql, low=low, high=high, most=most_rows, **chosen.values
        )
        return CutPayloads(cut, most_rows if read > most_rows else None)

    def stored(self, filters: Filters) -> Stored:
        counts = totals("jobs", filters, ("queue",), ("seen", "with_payload"))
        rows = self._store.tuples(f"{counts.sql} order by queue", **counts.values)
        return Stored(
            rows=sum(seen for _, seen, _ in rows),
            without_payload=sum(seen - with_payload for _, seen, with_payload in rows),
            queues=[queue for queue, *_ in rows],
        )

    def stored_unfinished(self, filters: Filters, most_rows: int) -> StoredUnfinished:
        """Counting a column is quick here, so every row is checked."""
        chosen = scope(filters, "queue", "name")
        sql = f"""
        with (status = 'deduplicated' and payload not in {PAYLOAD_KEPT}) as is_dropped
        select countIf(not is_dropped), countIf(not is_dropped and payload not in {PAYLOAD_KEPT}),
          countIf(payload = 'cut'), sumIf(count, is_dropped)
        from present_unfinished where {chosen.sql} and created_at < {{until:Int64}}
          and (status in {OPEN_STATUSES} or status_since >= {{since:Int64}})"""
        span = {"since": end_of(filters.since_ms or 0), "until": end_of(filters.until_ms)}
        ((rows, missed, cut, dropped),) = self._store.tuples(sql, **span, **chosen.values)
        return StoredUnfinished(rows, missed, cut, dropped, None)

    def oldest_finish(self, instances: Instances = None) -> int | None:
        return finish_times(self._store, Filters(instance=instances))[0]

    def oldest_count(self, instances: Instances = None) -> int | None:
        oldest = self.oldest_finish(instances)
        return oldest and floor(oldest, HOUR)

    def expired_to(self, state: str, instances: Instances = None) -> int:
        return self._expired_to(_EXPIRED_COLUMNS[state], instances)

    def attempts_expired_to(self, instances: Instances = None) -> int:
        return self._expired_to("attempts_expired_to", instances)

    def _expired_to(self, column: str, instances: Instances) -> int:
        """What a file had lost before it was first shipped, or what ClickHouse has expired."""
        chosen = scope(Filters(instance=instances))
        ((in_files, recorded_since, by_ttl),) = self._store.tuples(
            f"""select * from (select max({column}) from claims where {chosen.sql}) as files,
              (select minOrNull(recorded_since) from queues where {chosen.sql}) as followed,
              ({schema.EXPIRED_TO}) as tables""",
            now=now_ms(),
            **chosen.values,
        )
        has_reached_rows = recorded_since is not None and recorded_since < by_ttl
        return int(max(in_files, by_ttl if has_reached_rows else 0))

    def instances(self) -> list[InstanceRow]:
        sql = "select instance, last_seen, lag_ms from instances order by instance"
        return cast(list[InstanceRow], self._store.rows(sql))

    def silent(self, filters: Filters) -> list[Silence]:
        chosen, until = scope(filters), end_of(filters.until_ms)
        sql = f"select instance, last_seen, lag_ms, read_at from instances where {chosen.sql}"
        found = (_silence(*row) for row in self._store.tuples(sql, **chosen.values))
        return sorted(
            (silence for silence in found if silence and silence.complete_to < until),
            key=lambda silence: (silence.complete_to, silence.instance),
        )

    def unread_since(self, filters: Filters) -> int | None:
        return next((silence.complete_to for silence in self.silent(filters)), None)

    def complete_to(self, instances: Instances = None) -> int:
        chosen = scope(Filters(instance=instances))
        sql = f"""select minIf(least(read_at, last_seen - lag_ms), read_at > 0) from instances
        where {chosen.sql}"""
        return int(self._store.tuples(sql, **chosen.values)[0][0])


def _silence(instance: str, last_seen: int, lag_ms: int, read_at: int) -> Silence | None:
    """A `read_at` of 0 is that of a file which no collector has filled, so it awaits nothing."""
    complete_to = min(last_seen - lag_ms, read_at or last_seen)
    if last_seen < now_ms() - _PATIENCE:
        return Silence(instance, complete_to, "silent")
    if 0 < read_at < last_seen - _PATIENCE:
        return Silence(instance, complete_to, "not_reading")
    return Silence(instance, complete_to, "behind") if lag_ms > _PATIENCE else None
