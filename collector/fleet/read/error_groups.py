"""Error groups, from `error_groups`, `error_queues` and the projections of `jobs` and `attempts`.

A group's id depends only on the error, so it stands for the same cause in every instance.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from collector.fleet.connection import ClickHouse
from collector.fleet.read.actions import ClickHouseActions
from collector.fleet.read.scope import Scope, scope
from collector.fleet.read.topic import Topic
from collector.fleet.read.totals import timeline, totals
from collector.history.error_groups import TREND_STEPS, ErrorGroup, ErrorGroups, Sighting
from collector.history.instances import Instances
from collector.history.page import Page
from collector.model.record import COMPLETED
from collector.query.filters import Filters

_AMONG_GROUPS = "in {groups:Array(String)}"


@dataclass
class _Counts:
    """What one group had in the time range."""

    trend: list[int]
    attempts_trend: list[int]
    recovered: int = 0
    queues: set[str] = field(default_factory=set)


class _Throws(NamedTuple):
    """The first and the last throw of a group, and the last one's message."""

    first_seen: int
    last_seen: int
    sample: str


def _together(several: Iterable[_Throws]) -> _Throws:
    several = list(several)
    return _Throws(min(each.first_seen for each in several), *max(each[1:] for each in several))


def ids_of(store: ClickHouse, error_group: str | None) -> list[str] | None:
    """All ids that the filter `error_group` selects, or None if it is not set."""
    if not error_group:
        return None
    sql = "select error_group from earlier_groups where earlier = {id:String}"
    return sorted({error_group, *(id for (id,) in store.tuples(sql, id=error_group))})


class ClickHouseErrorGroups(Topic, ErrorGroups):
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
        ids = ids_of(self._store, filters.error_group)
        counts = self._counts(filters, ids)
        if not counts:
            return Page([])
        patterns, everywhere = self._groups(filters, ids)
        in_queues = self._queues(filters, ids)
        new_from = filters.since_ms if new_since_ms is None else new_since_ms
        statuses = ClickHouseActions(self._store).error_statuses(filters)
        rows = []
        for id in counts.keys() & patterns.keys():
            row = _row(id, patterns[id], counts[id], everywhere[id], in_queues[id], filters)
            row["status"] = statuses.get(id, row["status"])
            if status and row["status"] not in status:
                continue
            if new_from is not None:
                row["new_in"] = _new_in(in_queues[id], new_from, filters.until_ms)
            is_new = row["queue_first_seen"] >= (new_since_ms or 0)
            if is_new or (new_in_any_queue and row["new_in"]):
                rows.append(row)
        rows.sort(key=lambda row: (-row["count"], -row["failed_attempts"], row["error_group"]))
        return Page.of(rows, limit, offset)

    def _counts(self, filters: Filters, ids: list[str] | None) -> dict[str, _Counts]:
        if not (times := self.trend_times(filters)):
            return {}
        found: defaultdict[str, _Counts] = defaultdict(
            lambda: _Counts([0] * len(times), [0] * len(times))
        )
        for table, state in (("jobs", "state"), ("attempts", "''")):
            keys = ("error_group", "queue", *["state"] * (table == "jobs"))
            sums = totals(table, filters, keys, ("seen",), step_ms=times.step, groups=ids)
            for id, queues, steps, recovered in self._store.tuples(
                "select error_group, groupUniqArray(queue), sumMap(map(step, seen)),"
                f" sumIf(seen, {state} = '{COMPLETED}')"
                f" from ({sums.sql}) where error_group != '' group by error_group",
                **sums.values,
            ):
                counts = found[filters.error_group or id]
                counts.recovered += recovered
                if table == "jobs" or not filters.state:
                    counts.queues.update(queues)
                trend = counts.trend if table == "jobs" else counts.attempts_trend
                for time_ms, count in steps.items():
                    # An attempt may have ended after the last step, by a clock that is ahead.
                    trend[min(max(time_ms - times.start, 0) // times.step, len(trend) - 1)] += count
        return {id: counts for id, counts in found.items() if counts.queues}

    def _groups(
        self, filters: Filters, ids: list[str] | None
    ) -> tuple[dict[str, str], dict[str, _Throws]]:
        """Each group's pattern, and its throws in all queues."""
        chosen = _among(scope(filters), "id", ids)
        patterns, throws = defaultdict(list), defaultdict(list)
        for id, pattern, first_seen, last in self._store.tuples(
            "select id, max(pattern), min(first_seen), max((last_seen, sample))"
            f" from error_groups final where {chosen.sql} group by id",
            **chosen.values,
        ):
            patterns[filters.error_group or id].append((id == filters.error_group, pattern))
            throws[filters.error_group or id].append(_Throws(first_seen, *last))
        return (
            {id: max(several)[1] for id, several in patterns.items()},
            {id: _together(several) for id, several in throws.items()},
        )

    def _queues(
        self, filters: Filters, ids: list[str] | None
    ) -> defaultdict[str, dict[str, _Throws]]:
        """Each group's throws in each of the filters' queues."""
        chosen = _among(scope(filters, "queue"), "error_group", ids)
        sample = "sample" if filters.queue else "''"  # Otherwise none of them is shown.
        found: defaultdict[str, dict[str, _Throws]] = defaultdict(dict)
        for id, queue, first_seen, last in self._store.tuples(
            f"select error_group, queue, min(first_seen), max((last_seen, {sample}))"
            f" from error_queues final where {chosen.sql} group by error_group, queue",
            **chosen.values,
        ):
            throws, queues = _Throws(first_seen, *last), found[filters.error_group or id]
            queues[queue] = _together([throws, queues.get(queue, throws)])
        return found

    def trend_times(self, filters: Filters) -> range:
        return range(*timeline(self._store, filters, None, TREND_STEPS))

    def sightings(self, error_group: str, instances: Instances = None) -> list[Sighting]:
        ids = ids_of(self._store, error_group)
        chosen = _among(scope(Filters(instance=instances)), "error_group", ids)
        rows = self._store.tuples(
            "select queue, min(first_seen), max(last_seen) as latest from error_queues final"
            f" where {chosen.sql} group by queue order by latest desc, queue",
            **chosen.values,
        )
        return [Sighting(*row) for row in rows]

    def pattern(self, error_group: str) -> str | None:
        rows = self._store.tuples(
            f"select pattern from error_groups final where id {_AMONG_GROUPS}"
            " order by id = {id:String} desc, pattern desc limit 1",
            groups=ids_of(self._store, error_group) or [],
            id=error_group,
        )
        return rows[0][0] if rows else None


def _among(chosen: Scope, column: str, ids: list[str] | None) -> Scope:
    if ids is None:
        return chosen
    return Scope(f"{chosen.sql} and {column} {_AMONG_GROUPS}", chosen.values | {"groups": ids})


def _new_in(queues: Mapping[str, _Throws], from_ms: int, until_ms: int | None) -> list[str]:
    return sorted(
        queue
        for queue, (first_seen, *_) in queues.items()
        if first_seen >= from_ms and (until_ms is None or first_seen < until_ms)
    )


def _row(
    id: str,
    pattern: str,
    counts: _Counts,
    everywhere: _Throws,
    in_queues: Mapping[str, _Throws],
    filters: Filters,
) -> ErrorGroup:
    here = everywhere
    if filters.queue:
        here = _together(in_queues.values()) if in_queues else everywhere._replace(sample="")
    return ErrorGroup(
        error_group=id,
        pattern=pattern,
        sample=here.sample,
        count=sum(counts.trend),
        recovered=counts.recovered,
        first_seen=everywhere.first_seen,
        last_seen=everywhere.last_seen,
        queues=sorted(counts.queues),
        trend=counts.trend,
        failed_attempts=sum(counts.attempts_trend),
        attempts_trend=counts.attempts_trend,
        queue_first_seen=here.first_seen,
        queue_last_seen=here.last_seen,
        new_in=[],
        status="open",
    )
