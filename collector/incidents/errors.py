"""The rules for retry_storm, failure_spike and new_error.

Their cause is an error's pattern in a queue. One outage may give several groups that differ only
in where they were thrown, and may be new, retried and failed all at once. It is still one cause.
"""

import hashlib
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from collector.core.clock import DAY, HOUR
from collector.grouping.templates import PLACE
from collector.incidents import rise, timeline
from collector.incidents.limits import Limits
from collector.incidents.observation import Observation, Symptom
from collector.incidents.rise import LEAST_JOBS, LEAST_SHARE, Count, Series
from collector.incidents.timeline import Slice
from collector.model.incident_wording import jobs_that, quoted
from collector.store.bulk_sql import select_rows
from collector.store.database import as_json
from collector.store.indexes import tag

KINDS = ("retry_storm", "failure_spike", "new_error")
_MIXED = "errors"  # The cause of a rise in which no one error leads.
_NO_PATTERN = "(no message)"
_MOST_PATTERNS = 20  # Per queue and look.
_MOST_NEW_GROUPS = 200  # Per queue.
# So many retrying jobs are a storm even if they are a small share of a busy queue.
_MANY_RETRYING = 100
_SHARE_WITH_MANY = 0.01
_LEAST_NEW_JOBS = 3
_MOST_NEW_JOBS = 1000
_NEW_BY_CHANCE = 0.001


class _NewGroup(NamedTuple):
    id: str
    first_seen: int
    last_seen: int


def symptoms(seen: Observation) -> Iterator[Symptom]:
    db = seen.db
    new = _new_groups(seen)
    retrying = "unfinished_totals where status = 'retrying' and jobs >= ?"
    # Most queues have no trouble, and the totals rule them out without reading their rows.
    suspects = {
        *timeline.erring_queues(db, seen.now, LEAST_SHARE / 2),
        *(queue for (queue,) in select_rows(db, "queue", retrying, _MANY_RETRYING)),
        *(incident.queue for incident in seen.open.values() if incident.kind in KINDS),
        *new,
    }
    if suspects:
        for queue, slices in timeline.read(db, suspects, seen.now, seen.limits.slice).items():
            yield from _QueueErrors(seen, queue, slices).symptoms(new.get(queue, []))


def _new_groups(seen: Observation) -> dict[str, list[_NewGroup]]:
    source = """(
      select *, row_number() over (partition by queue order by last_seen desc) as place
      from error_queues where first_seen > ? and last_seen > ?
        and (first_seen > ? or queue in (select queue from incidents where closed_at is null))
    ) where place <= ?"""
    now = seen.now
    times = max(seen.first_watched_at, now - DAY), now - seen.limits.silence, now - HOUR
    found: dict[str, list[_NewGroup]] = {}
    columns = "queue, error_group, first_seen, last_seen"
    for queue, *group in select_rows(seen.db, columns, source, *times, _MOST_NEW_GROUPS):
        found.setdefault(queue, []).append(_NewGroup(*group))
    return found


def _cause(pattern: str) -> str:
    """A digest, so that a purge has no more job text to remove."""
    return f"error {hashlib.blake2b(pattern.encode(), digest_size=8).hexdigest()}"


class _QueueErrors:
    def __init__(self, seen: Observation, queue: str, slices: list[Slice]) -> None:
        self._seen, self._queue, self._slices = seen, queue, slices
        db, since = seen.db, seen.now - 3 * DAY
        source = """(
          select error_group, count(*) as jobs from unfinished where queue = ?
            and status in ('retrying', 'active') and attempts > 0 group by 1
        )"""
        self._retrying = Counter(dict(select_rows(db, "error_group, jobs", source, queue)))
        (recorded_since,) = db.execute(
            "select coalesce(min(recorded_since), 0) from streams where queue = ?", (queue,)
        ).fetchone()
        # Repair restores failures more often than successes, and an outage is not what is usual.
        self._left_out = select_rows(
            db,
            "from_ms, to_ms",
            """(
              select from_ms, to_ms from gaps where queue = ?1 and to_ms > ?2 union all
              select started_at, seen_at from incidents where queue = ?1 and opened_at > ?2
                and closed_at is not null and kind in ('retry_storm', 'failure_spike')
            )""",
            *(queue, since),
        )
        # What was copied in, or recorded before attempts were, says nothing of what is usual.
        self._recorded = [part for part in slices if part.end > recorded_since]
        self._failed = [(part, part.failed, part.finishes) for part in self._recorded]
        self._retried = [
            (part, part.retried, part.runs)
            for part in self._recorded
            if part.start >= seen.first_watched_at
        ]

    def symptoms(self, new_groups: list[_NewGroup]) -> Iterator[Symptom]:
        lately = self._thrown_since(self._seen.now - HOUR)
        groups = {group for part in self._slices for group in (*part.retried, *part.failed)}
        by_pattern = self._by_pattern(groups | self._retrying.keys() | {g.id for g in new_groups})
        is_open = {p: (self._queue, _cause(p)) in self._seen.open for p in by_pattern}
        throws = {p: sum(lately[group] for group in ids) for p, ids in by_pattern.items()}
        is_mixed = (self._queue, _MIXED) in self._seen.open
        ranked = sorted(by_pattern, key=lambda p: (is_open[p], throws[p]), reverse=True)
        for pattern in ranked[:_MOST_PATTERNS]:
            ids, symptom = by_pattern[pattern], None
            if is_open[pattern] or (throws[pattern] >= LEAST_JOBS and not is_mixed):
                symptom = self._rise(_cause(pattern), pattern, ids)
            if not symptom and (new := [group for group in new_groups if group.id in ids]):
                symptom = self._new_error(pattern, new)
            if symptom or is_open[pattern]:
                groups -= ids
            if symptom:
                yield symptom
        if mixed := self._rise(_MIXED, "", groups):
            since = self._thrown_since(mixed.started_at)
            shares = [sum(since[group] for group in ids & groups) for ids in by_pattern.values()]
            # An error that leads gets an incident of its own a moment later.
            if is_mixed or 2 * max(shares) < sum(shares):
                yield mixed

    def _by_pattern(self, groups: set[str]) -> dict[str, set[str]]:
        db, ids = self._seen.db, as_json(list(groups))
        listed = "in (select value from json_each(?1))"
        patterns = dict(select_rows(db, "id, pattern", f"error_groups where id {listed}", ids))
        # The failures of a group that new rules have split are part of what is usual for each part.
        source = f"earlier_groups where error_group {listed}"
        successors: dict[str, list[str]] = {}
        for earlier, group in select_rows(db, "earlier, error_group", source, ids):
            successors.setdefault(earlier, []).append(group)
        found: dict[str, set[str]] = {}
        for group in sorted(groups):
            for current in successors.get(group, [group]):
                pattern = PLACE.sub("", patterns.get(current) or _NO_PATTERN)
                found.setdefault(pattern, set()).add(group)
        return found

    def _thrown_since(self, since: int) -> Counter[str]:
        thrown: Counter[str] = Counter()
        for part in self._slices:
            if part.end > since:
                for group, runs in (*part.retried.items(), *part.failed.items()):
                    thrown[group] += runs
        return thrown

    def _counts(self, groups: set[str], *, of_retries: bool) -> Iterator[Count]:
        """Newest first."""
        for part, bad, runs in reversed(self._retried if of_retries else self._failed):
            if runs:
                threw = sum(bad[group] for group in bad.keys() & groups) if bad else 0
                yield Count(part.start, part.end, threw, runs)

    def _series(self, groups: set[str], least_share: float, *, of_retries: bool) -> Series:
        counts = list(self._counts(groups, of_retries=of_retries))[::-1]
        kept = [
            count
            for count in counts
            if not any(start < count.end and count.start <= end for start, end in self._left_out)
        ]
        return Series(kept, rise.daily_share(counts, self._seen.now), least_share)

    def _rise(self, cause: str, pattern: str, groups: set[str]) -> Symptom | None:
        seen, now, limits = self._seen, self._seen.now, self._seen.limits
        retrying = sum(self._retrying[group] for group in groups)
        storm_share = _SHARE_WITH_MANY if retrying >= _MANY_RETRYING else LEAST_SHARE
        incident = seen.open.get((self._queue, cause))
        if incident and incident.kind != "new_error":
            kind, started_at = incident.kind, incident.started_at
            # Jobs in a long backoff throw nothing, and their trouble is not over for that.
            if not any(
                rise.goes_on(series, started_at, now, limits)
                and (retrying >= LEAST_JOBS or not rise.is_silent(series, now, limits))
                for series in (
                    self._series(groups, LEAST_SHARE, of_retries=False),
                    self._series(groups, storm_share, of_retries=True),
                )
            ):
                return None
        else:
            spike = self._start(groups, LEAST_SHARE, limits, of_retries=False)
            storm = None
            if retrying >= LEAST_JOBS:
                # Retries get over a brief fault, so a storm must still show in the last seconds.
                stricter = limits._replace(latest=limits.errors_last // 2)
                storm = self._start(groups, storm_share, stricter, of_retries=True)
            if not (starts := [start for start in (storm, spike) if start]):
                return None
            started_at = min(starts)
            is_storm = storm and (not spike or retrying >= self._failed_since(started_at, groups))
            kind = "retry_storm" if is_storm else "failure_spike"

        failed = self._failed_since(started_at, groups)
        parts = [jobs_that(retrying, "is retrying", "are retrying")] if retrying else []
        if failed or not retrying:
            parts += [jobs_that(failed, "has failed", "have failed")]
        text = f"{' and '.join(parts)} on {quoted(pattern) if pattern else 'various errors'}"
        found = Symptom(kind, self._queue, cause, text, started_at, retrying + failed, pattern)
        return self._with_jobs(found, groups)

    def _start(
        self, groups: set[str], least_share: float, limits: Limits, *, of_retries: bool
    ) -> int | None:
        seen = self._seen
        # The latest runs clear most errors, at a small part of the cost of the whole series.
        latest = rise.latest(self._counts(groups, of_retries=of_retries), seen.now, limits)
        if latest.value < least_share:
            return None
        series = self._series(groups, least_share, of_retries=of_retries)
        earliest = max(seen.now - HOUR, seen.first_watched_at)
        return rise.start(series, earliest, seen.present_since, seen.now, limits)

    def _failed_since(self, since: int, groups: set[str]) -> int:
        later = (part for part in self._slices if part.end > since)
        return sum(jobs for part in later for g, jobs in part.failed.items() if g in groups)

    def _with_jobs(self, symptom: Symptom, groups: set[str]) -> Symptom:
        """Add what selects these groups' jobs, the largest of the groups, and their last throw."""
        thrown = self._thrown_since(symptom.started_at)
        largest = max(sorted(groups), key=thrown.__getitem__, default="")
        # A filter selects one group at a time.
        is_alone = largest and thrown[largest] == sum(thrown[group] for group in groups)
        selection = {"error_group": largest} if is_alone else {"errored": "true"}
        ends = (p.end for p in self._slices if groups & {*p.retried, *p.failed})
        last_at = min(self._seen.now, max(ends, default=self._seen.now))
        return symptom._replace(selection=selection, error_group=largest, last_at=last_at)

    def _new_error(self, pattern: str, new: list[_NewGroup]) -> Symptom | None:
        seen, now, limits = self._seen, self._seen.now, self._seen.limits
        first, last = min(g.first_seen for g in new), max(g.last_seen for g in new)
        incident = seen.open.get((self._queue, _cause(pattern)))
        is_open = incident and incident.kind == "new_error"
        if not is_open and not (now - HOUR < first and last >= seen.present_since):
            return None
        groups = {group.id for group in new}
        jobs = self._jobs_that_threw(groups)
        if jobs < _LEAST_NEW_JOBS:
            return None
        # It has ended once it has been quiet for ten times as long as it was between its jobs.
        if now - last > max(4 * limits.errors_last, 10 * (last - first) / jobs):
            return None
        if not is_open:
            # A storm or a spike shows sooner than this, so that the incident opens under its kind.
            if now - first < limits.errors_last + 2 * limits.look_every:
                return None
            if self._chance_of_usual(groups, jobs, first, last) > _NEW_BY_CHANCE:
                return None
            # An error that a storm or a spike has reported is not reported again as new.
            sql = """select 1 from incidents
            where opened_at > ? and queue = ? and topic = ? and kind != ?"""
            if seen.db.execute(sql, (first, self._queue, _cause(pattern), "new_error")).fetchone():
                return None
        count = jobs_that(jobs, "has", "have")
        text = f"{'at least ' * (jobs >= _MOST_NEW_JOBS)}{count} thrown a new error, "
        found = Symptom("new_error", self._queue, _cause(pattern), text, first, jobs, pattern)
        found = self._with_jobs(found, groups)
        # The place helps most with a new error, which is often a new bug.
        with_place = select_rows(seen.db, "pattern", "error_groups where id = ?", found.error_group)
        return found._replace(text=text + quoted(with_place[0][0] if with_place else pattern))

    def _chance_of_usual(self, groups: set[str], jobs: int, first: int, last: int) -> float:
        """The chance that a usual error would spare all jobs before `first` and after `last`.

        In a short history every usual error is new once, and this tells it from one that is new.
        """
        during = whole = jobs
        for part in self._recorded:
            others = part.finishes - sum(part.failed[g] for g in part.failed.keys() & groups)
            whole += others
            during += others * (first < part.end and part.start <= last)
        return jobs * (during / whole) ** (jobs - 1)

    def _jobs_that_threw(self, groups: set[str]) -> int:
        tags = f"{tag('q', self._queue)} AND ({' OR '.join(tag('g', g) for g in groups)})"
        ids = (
            f"select id from {table} where seq in (select rowid from {table}_fts(?1) limit ?2)"
            for table in ("attempts", "jobs")
        )
        sql = f"select min(count(*), ?2) from ({' union '.join(ids)})"
        return int(self._seen.db.execute(sql, (tags, _MOST_NEW_JOBS)).fetchone()[0])
