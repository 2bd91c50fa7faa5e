"""Error groups, from `error_groups`, `error_queues` and the projections of `jobs` and `attempts`.

A group's id depends only on the error, so it stands for the same cause in every instance.
"""

from collector.fleet.read.topic import scope
from collector.fleet.read.totals import WithTimes, totals
from collector.history.error_groups import TREND_STEPS, ErrorGroup, ErrorGroups
from collector.history.error_lives import STATUSES
from collector.history.page import Page
from collector.history.time_ranges import add_up
from collector.model.keys import LAST_MS
from collector.model.record import COMPLETED
from collector.query.filters import Filters

# As the canned query `errors`. A row without a state counts attempts. `everywhere` and `here` hold
# the times of the first and last throw, and the last one's message.
_SEEN = f"""
with (everywhere.1, everywhere.2, '') as unsampled,
  multiIf(not :of_queues, everywhere, in_queues.2 = 0, unsampled, in_queues) as here
select shown as error_group, own_pattern as pattern, here.3 as sample, count, recovered,
  everywhere.1 as first_seen, everywhere.2 as last_seen, queues, trend, failed_attempts,
  attempts_trend, here.1 as queue_first_seen, here.2 as queue_last_seen, new_in
from (
  select {{shown}} as shown, sumIf(seen, state != '') as count,
    sumIf(seen, state = '') as failed_attempts, sumIf(seen, state = '{COMPLETED}') as recovered,
    arraySort(groupUniqArrayIf(queue, state != '' or :of_any_state)) as queues,
    sumMapIf(map(step, seen), state != '') as trend,
    sumMapIf(map(step, seen), state = '') as attempts_trend
  from (
    select error_group, queue, state, step, seen from ({{jobs}})
    union all select error_group, queue, '', step, seen from ({{attempts}})
  )
  where error_group != '' group by shown having notEmpty(queues)
) as sums
join (
  select {{shown}} as shown, max((error_group = shown, pattern)).2 as own_pattern,
    (min(first_seen), max(last_seen), max((last_seen, sample)).2) as everywhere
  from (select id as error_group, * from error_groups final) where {{instances}} group by shown
) as known using shown
left join (
  select shown, (min(first), max(last.1), max(last).2) as in_queues,
    arraySort(groupArrayIf(queue, first >= :new_from and first < :until_ms)) as new_in
  from (
    select {{shown}} as shown, queue, min(first_seen) as first, max((last_seen, sample)) as last
    from error_queues final where {{queues}} group by shown, queue
  ) group by shown
) as places using shown
order by count desc, failed_attempts desc, shown
"""


class ClickHouseErrorGroups(WithTimes, ErrorGroups):
    def seen(
        self,
        filters: Filters,
        limit: int,
        offset: int = 0,
        new_since_ms: int | None = None,
        *,
        new_in_any_queue: bool = False,
        status: tuple[str, ...] | None = None,
    ) -> Page[ErrorGroup]:
        if not (times := self.trend_times(filters)):
            return Page([])
        groups, keys = self.actions.selected_by(filters.error_group), ("error_group", "queue")
        among = " and error_group in :groups" * bool(groups)
        sql = _SEEN.format(
            shown="materialize(:error_group)" if groups else "toString(error_group)",
            jobs=totals("jobs", filters, (*keys, "state"), ["seen"], times.step, groups),
            attempts=totals("attempts", filters, keys, ["seen"], times.step, groups),
            instances=scope(filters) + among,
            queues=scope(filters, "queue") + among,
        )
        new_from = filters.since_ms if new_since_ms is None else new_since_ms
        rows = self._rows(
            sql,
            filters,
            groups=groups,
            of_any_state=not filters.state,
            of_queues=bool(filters.queue),
            new_from=LAST_MS if new_from is None else min(new_from, LAST_MS),
        )
        statuses, wanted = self.actions.error_statuses(filters), []
        for row in rows:
            row["status"] = statuses.get(row["error_group"], "open")
            is_new = row["queue_first_seen"] >= (new_since_ms or 0)
            is_new = is_new or (new_in_any_queue and row["new_in"])
            if is_new and row["status"] in (status or STATUSES):
                wanted.append(row)
        page = Page.of(wanted, limit, offset)
        for row in page.rows:
            row |= {name: add_up(times, row[name]) for name in ("trend", "attempts_trend")}
        return page

    def trend_times(self, filters: Filters) -> range:
        return range(*self._timeline(filters, None, TREND_STEPS))

    def _patterns(self, groups: list[str]) -> dict[str, str]:
        sql = "select id, max(pattern) from error_groups final where id in :groups group by id"
        return dict(self._tuples(sql, Filters(), groups=groups))
