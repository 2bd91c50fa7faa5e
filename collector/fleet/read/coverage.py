"""Coverage, from `queues`, `gaps`, the claims and the projections of `jobs`."""

from collections.abc import Collection
from itertools import chain
from zlib import crc32

from collector.core.clock import HOUR, now_ms
from collector.fleet import schema
from collector.fleet.connection import in_parameters
from collector.fleet.read.topic import scope
from collector.fleet.read.totals import WithTimes, totals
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
from collector.history.time_ranges import end_of, floor
from collector.model.keys import first_seq
from collector.model.queues import MAX_QUEUES
from collector.model.record import COMPLETED, FAILED, OPEN_STATUSES, PAYLOAD_KEPT
from collector.query.filters import Filters

# Some applications make a queue for each task. As in a file, those that are gone are listed only if
# they are the first or among the last. A queue that is followed has a scan's time or a problem.
_IS_FOLLOWED = "(scanned_at is not null or unfinished_problem is not null)"
_IS_LISTED = """is_kept or start = min(start) over ()
  or row_number() over (partition by is_kept order by start desc) <= 1000"""
_RECORDINGS = f"""
select start, queue, instance from (
  select min(recorded_since) as start, queue, instance, :is_named or max({_IS_FOLLOWED}) as is_kept
  from queues final where {{}} and (not :is_named or CRC32(queue) in :sums) group by queue, instance
) qualify {_IS_LISTED}
"""
# Of the problems that several instances have with one queue, the most lasting is named.
_QUEUES = f"""
with min(since) as start, :is_named or rows > 0 or max(is_followed) as is_kept
select queue, start as recorded_since, sum(seen) as rows, max(newest) as newest_finished_at,
  sum(with_payload) / nullIf(rows, 0) as payload_share,
  argMin(problem, indexOf(['off', 'refused', 'left_out', 'reading'], problem)) as unfinished_problem
from (
  select toString(queue) as queue, null as since, seen, with_payload, newest, null as problem,
    false as is_followed
  from ({{stored}})
  union all
  select queue, recorded_since, 0, 0, null, if({schema.IS_PRESENT}, unfinished_problem, null),
    {_IS_FOLLOWED}
  from queues final where {{chosen}}
)
group by queue qualify {_IS_LISTED} order by queue
"""
_GAPS = """
select queue, from_ms, to_ms, reason, status, events_lost, jobs_recovered, jobs_missing, instance
from gaps final where to_ms >= :since_ms and from_ms < :until_ms and {}
order by to_ms desc, id desc, instance, file
"""
_CUT_PAYLOADS = """
select count(), countIf(is_cut and place <= :most) from (
  select is_cut, row_number() over (order by seq desc, file desc) as place from (
    select seq, file, payload = 'cut' and {} as is_cut from jobs
    where {} and seq >= :low and seq < :high order by seq desc limit :most + 1
  )
)
"""
_UNFINISHED = f"""
with (status = 'deduplicated' and payload not in {PAYLOAD_KEPT}) as is_dropped
select countIf(not is_dropped), countIf(not is_dropped and payload not in {PAYLOAD_KEPT}),
  countIf(payload = 'cut'), sumIf(count, is_dropped)
from present_unfinished where {{}} and created_at < :until_ms
  and (status in {OPEN_STATUSES} or status_since >= :since_ms)
"""
# What a file had lost before it was first shipped, and what ClickHouse has expired.
_EXPIRED = """
select max(completed_expired_to), max(failed_expired_to), max(attempts_expired_to),
  (select minOrNull(recorded_since) from queues where {0}), ({1})
from claims where {0}
"""


class ClickHouseCoverage(WithTimes, Coverage):
    counts_expire = True

    def queues(self, filters: Filters, limit: int = MAX_QUEUES, offset: int = 0) -> Page[QueueRow]:
        ever = Filters(instance=filters.instance, queue=filters.queue)
        stored = totals("jobs", ever, ("queue",), ("seen", "with_payload", "newest"))
        sql = _QUEUES.format(stored=stored, chosen=scope(ever, "queue"))
        return self._page(sql, ever, limit, offset=offset, is_named=bool(ever.queue))

    def gaps(self, filters: Filters, limit: int = MAX_GAPS, offset: int = 0) -> Page[GapRow]:
        return self._page(_GAPS.format(scope(filters, "queue")), filters, limit, offset=offset)

    def recordings(self, instances: Instances, queues: Collection[str] | None) -> list[Recording]:
        chosen, named = Filters(instance=instances), set(queues or ())
        sql = _RECORDINGS.format(scope(chosen))
        # As numbers, since the names may not fit a parameter.
        parts = in_parameters(list({crc32(name.encode()) for name in named}) or [0])
        rows = (self._tuples(sql, chosen, is_named=bool(named), sums=sums) for sums in parts)
        found = map(Recording._make, chain.from_iterable(rows))
        return sorted(each for each in found if not named or each.queue in named)

    def cut_payloads(self, filters: Filters, most_rows: int) -> CutPayloads:
        sql = _CUT_PAYLOADS.format(scope(filters, "queue", "name", "state"), scope(filters))
        low, high = first_seq(filters.since_ms or 0), first_seq(end_of(filters.until_ms))
        [(read, cut)] = self._tuples(sql, filters, low=low, high=high, most=most_rows)
        return CutPayloads(cut, most_rows if read > most_rows else None)

    def stored_unfinished(self, filters: Filters, most_rows: int) -> StoredUnfinished:
        """Counting a column is quick here, so every row is checked."""
        [counts] = self._tuples(_UNFINISHED.format(scope(filters, "queue", "name")), filters)
        return StoredUnfinished._make((*counts, None))

    def unfinished_problems(self, filters: Filters) -> dict[str, list[str]]:
        sql = f"""select unfinished_problem, arraySort(groupUniqArray(queue)) from queues final
        where {scope(filters, "queue")} and unfinished_problem is not null
          and claim global in (select claim from instances)
        group by unfinished_problem order by unfinished_problem"""
        return dict(self._tuples(sql, filters))

    def oldest_finish(self, instances: Instances = None) -> int | None:
        return self._finish_times(Filters(instance=instances))[0]

    def oldest_count(self, instances: Instances = None) -> int | None:
        oldest = self.oldest_finish(instances)
        return oldest and floor(oldest, HOUR)

    def expiries(self, filters: Filters) -> dict[str, list[Expiry]]:
        sql = _EXPIRED.format(scope(filters), schema.EXPIRED_TO.replace("{now:Int64}", ":now"))
        [(*in_files, recorded_since, by_ttl)] = self._tuples(sql, filters, now=now_ms())
        has_reached_rows = recorded_since is not None and recorded_since < by_ttl
        reached = (max(to_ms, by_ttl if has_reached_rows else 0) for to_ms in in_files)
        return {
            kind: [Expiry(to_ms, [])] if to_ms > (filters.since_ms or 0) else []
            for kind, to_ms in zip((COMPLETED, FAILED, ATTEMPTS), reached, strict=True)
        }

    def progress(self, instances: Instances = None) -> list[Progress]:
        chosen = Filters(instance=instances)
        sql = (
            f"select {', '.join(Progress._fields)} from instances where {scope(chosen)} order by 1"
        )
        return list(map(Progress._make, self._tuples(sql, chosen)))
