"""A queue's errors, by their pattern, and which queues' errors are worth a look."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple
from zlib import crc32

from collector.core.clock import DAY, HOUR
from collector.core.values import ERROR_KINDS
from collector.grouping.groups import remainder_of
from collector.grouping.templates import PLACE
from collector.history.mutes import concerns
from collector.incidents.facts import rise, timeline
from collector.incidents.facts.queue import NO_PATTERN, Facts
from collector.incidents.facts.timeline import Slice
from collector.incidents.observation import Observation
from collector.store.database import as_json
from collector.store.indexes import tag
from collector.tracking.merge import WITHHELD_ERROR

# So many retrying jobs are a storm even if they are a small share of a busy queue.
MANY_RETRYING = 100
MOST_NEW_JOBS = 1000
MIXED = "errors"  # The topic of a rise in which no one error leads.
_MOST_NEW_GROUPS = 200  # Per queue.
_QUEUES_IN_TURN = 10  # Per look.
_MEMORY = 3 * DAY


class NewError(NamedTuple):
    """The groups of one pattern that have first appeared in the queue lately."""

    groups: set[str]
    first_seen: int
    last_seen: int
    jobs: int  # Up to MOST_NEW_JOBS.
    pattern: str  # With the place where it is thrown, which helps most with a new bug.


def topic(pattern: str) -> str:
    """A digest, so that a purge has no more job text to remove."""
    digest = hashlib.blake2b(pattern.encode(), digest_size=8).hexdigest()
    return f"error {digest}" if pattern else MIXED


def suspects(seen: Observation) -> list["Errors"]:
    """The queues that may have trouble. Of many whose errors go on as before, a few take turns."""
    shares, new = timeline.latest_shares(seen.db, seen.now), _new_groups(seen)
    just_now = seen.now - seen.limits.close_after
    retrying = "unfinished_totals where status = 'retrying' and jobs >= ?"
    erring = {
        *(q for q, pairs in shares.items() if any(rise.may_be_high(last) for _, last in pairs)),
        *seen.by_queue("1", retrying, MANY_RETRYING),
        *new,
    }
    turns = 1 + len(erring) // (_QUEUES_IN_TURN + 1)
    turn = seen.now // seen.limits.look_every % turns
    queues = {
        *(incident.queue for incident in seen.open if incident.kind in ERROR_KINDS),
        *(q for q, pairs in shares.items() if any(rise.may_have_risen(*pair) for pair in pairs)),
        *(q for q, groups in new.items() if any(first > just_now for _, first, _ in groups)),
        *(queue for queue in erring if crc32(queue.encode()) % turns == turn),
    }
    found = timeline.read(seen.db, queues, seen.now, seen.limits.slice) if queues else {}
    return [Errors(seen, queue, slices) for queue, slices in found.items()]


def _new_groups(seen: Observation) -> dict[str, list[Any]]:
    source = """(
      select *, row_number() over (partition by queue order by last_seen desc) as place
      from error_queues where first_seen > ? and last_seen > ?
        and (first_seen > ? or queue in (select queue from incidents where closed_at is null))
    ) where place <= ?"""
    now = seen.now
    times = max(seen.first_watched_at, now - DAY), now - seen.limits.silence, now - HOUR
    return seen.by_queue("error_group, first_seen, last_seen", source, *times, _MOST_NEW_GROUPS)


@dataclass
class Errors(Facts):
    timeline: list[Slice]

    @cached_property
    def slices(self) -> list[Slice]:
        """Newest first, back to when the queue was first recorded."""
        return [part for part in self.timeline if part.end > self.recorded_since]

    def thrown_since(self, since: int) -> Counter[str]:
        """Runs, by group."""
        thrown: Counter[str] = Counter()
        for part in (each for each in self.slices if each.end > since):
            for group, runs in (*part.retried.items(), *part.failed.items()):
                thrown[group] += runs
        return thrown

    @cached_property
    def retrying(self) -> dict[str, int]:
        return self.retrying_after(1)

    def retrying_after(self, throws: int) -> dict[str, int]:
        """By group, the unfinished jobs that have thrown at least so often."""
        source = """(
          select error_group, count(*) as jobs from unfinished where queue = :queue
            and status in ('retrying', 'active') and attempts >= :throws group by 1
        )"""
        return dict(self.select("error_group, jobs", source, throws=throws))

    @cached_property
    def gaps(self) -> list[tuple[int, int]]:
        source = "gaps where queue = :queue and to_ms > :since"
        return self.select("from_ms, to_ms", source, since=self.now - _MEMORY)

    @cached_property
    def rises(self) -> list[tuple[str, int, int, int, bool]]:
        """Each storm's and spike's topic, opening, start and end, and whether it has closed."""
        source = """incidents where queue = :queue and opened_at > :since
          and kind in ('retry_storm', 'failure_spike')"""
        columns = "topic, opened_at, started_at, seen_at, closed_at is not null"
        return self.select(columns, source, since=self.now - _MEMORY)

    def muted(self, what: str, without: str) -> set[str]:
        """The kinds or the error groups that are muted here, by mutes that do not name both."""
        mutes: list[Any] = [mute for mute in self.seen.mutes if concerns(mute, self.name)]
        return {mute[what] for mute in mutes if mute[what] and not mute[without]}

    def by_pattern(self) -> Iterator[tuple[str, set[str]]]:
        """A muted error must not hide another that differs from it only in where it is thrown."""
        muted = self.muted("error_group", without="kind")
        for pattern, ids in self._groups().items():
            incident, other = self.open.get(topic(pattern)), f"{pattern} (elsewhere)"
            is_taken = (incident and incident.muted) or topic(other) in self.open
            if ids & muted and ids - muted and is_taken:
                yield from ((pattern, ids & muted), (other, ids - muted))
            else:
                yield pattern, ids - muted or ids

    def _groups(self) -> dict[str, set[str]]:
        """By their pattern without its place."""
        groups = {group for part in self.slices for group in (*part.retried, *part.failed)}
        groups.update(self.retrying, (id for id, *_ in _new_groups(self.seen).get(self.name, ())))
        ids, listed = as_json(list(groups)), "in (select value from json_each(:ids))"
        patterns = dict(self.select("id, pattern", f"error_groups where id {listed}", ids=ids))
        # The failures of a group that new rules have split are part of what is usual for each part.
        source = f"earlier_groups where error_group {listed}"
        successors: dict[str, list[str]] = {}
        for earlier, group in self.select("earlier, error_group", source, ids=ids):
            for rows_id in (earlier, remainder_of(earlier)):
                successors.setdefault(rows_id, []).append(group)
        found: dict[str, set[str]] = {}
        for group in sorted(groups):
            for current in successors.get(group, [group]):
                pattern = PLACE.sub("", patterns.get(current) or NO_PATTERN)
                found.setdefault(pattern, set()).add(group)
        return found

    def new_among(self, groups: set[str]) -> NewError | None:
        new = [each for each in _new_groups(self.seen).get(self.name, ()) if each[0] in groups]
        if not new or (pattern := self.pattern_of(new[0][0])) == WITHHELD_ERROR:
            return None
        ids, firsts, lasts = zip(*new, strict=True)
        tags = f"{tag('q', self.name)} AND ({' OR '.join(tag('g', id) for id in ids)})"
        found = (
            f"select id from {table} where seq in (select rowid from {table}_fts(?1) limit ?2)"
            for table in ("attempts", "jobs")
        )
        sql = f"select min(count(*), ?2) from ({' union '.join(found)})"
        (jobs,) = self.seen.db.execute(sql, (tags, MOST_NEW_JOBS)).fetchone()
        return NewError(set(ids), min(firsts), max(lasts), jobs, pattern)
