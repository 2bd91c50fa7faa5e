"""What the rules of errors are told about one queue, and the counts that they take from it."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from collector.core.clock import HOUR
from collector.incidents import rise
from collector.incidents.limits import Limits
from collector.incidents.observation import OpenIncident
from collector.incidents.rise import Count, Series
from collector.incidents.timeline import Finish, Slice

MOST_NEW_JOBS = 1000
NO_PATTERN = "(no message)"


class NewError(NamedTuple):
    """The groups of one pattern that have first appeared in the queue lately."""

    groups: set[str]
    first_seen: int
    last_seen: int
    jobs: int  # Up to MOST_NEW_JOBS.
    pattern: str  # With the place where it is thrown, which helps most with a new bug.


def topic(pattern: str) -> str:
    """A digest, so that a purge has no more job text to remove."""
    return f"error {hashlib.blake2b(pattern.encode(), digest_size=8).hexdigest()}"


@dataclass(frozen=True)
class QueueErrors:
    queue: str
    now: int
    limits: Limits
    first_watched_at: int
    present_since: int
    slices: Sequence[Slice]  # Oldest first, since the queue has been recorded.
    finishes: Sequence[Finish]  # The latest few, newest first.
    groups: Mapping[str, set[str]]  # By pattern.
    retrying: Counter[str]  # Jobs, by group.
    new: Mapping[str, NewError]  # By pattern.
    open: Mapping[str, OpenIncident]  # By topic.
    # The start and end of each gap, and of each past storm or spike. Repair restores failures more
    # often than successes, and an outage is not what is usual.
    gaps: Sequence[Sequence[int]]
    outages: Sequence[Sequence[int]]
    reported: Mapping[str, int]  # By topic, when a storm or a spike last opened.
    muted_groups: Set[str] = frozenset()
    muted_kinds: Set[str] = frozenset()

    def thrown_since(self, since: int) -> Counter[str]:
        thrown: Counter[str] = Counter()
        for part in self.slices_since(since):
            for group, runs in (*part.retried.items(), *part.failed.items()):
                thrown[group] += runs
        return thrown

    def failed_since(self, since: int, groups: set[str]) -> int:
        return sum(_among(part.failed, groups) for part in self.slices_since(since))

    def retrying_on(self, groups: set[str]) -> int:
        return _among(self.retrying, groups)

    def slices_since(self, since: int) -> Iterator[Slice]:
        """Newest first."""
        for part in reversed(self.slices):
            if part.end <= since:
                return
            yield part

    def counts(self, groups: set[str], *, of_retries: bool) -> Iterator[Count]:
        """Retries among runs, or else failures among finishes. Newest first."""
        for part in reversed(self.slices):
            # What was recorded before attempts were says nothing of what is usual for them.
            if of_retries and part.start >= self.first_watched_at:
                yield Count(part.start, part.end, _among(part.retried, groups), part.runs)
            elif not of_retries and part.finishes:
                yield Count(part.start, part.end, _among(part.failed, groups), part.finishes)

    def series(self, groups: set[str], least_share: float, *, of_retries: bool) -> Series:
        counts = list(self.counts(groups, of_retries=of_retries))[::-1]
        left_out = self.gaps if of_retries and self._always_retries else (*self.gaps, *self.outages)
        kept = counts
        for start, end in left_out:
            kept = [count for count in kept if count.end <= start or count.start > end]
        return Series(kept, rise.daily_share(counts, self.now), least_share)

    def rise_start(self, groups: set[str], least_share: float, *, of_retries: bool) -> int | None:
        # The latest runs clear most errors, at a small part of the cost of the whole series.
        latest = rise.latest(self.counts(groups, of_retries=of_retries), self.now, self.limits)
        if latest.value < least_share:
            return None
        series = self.series(groups, least_share, of_retries=of_retries)
        earliest = max(self.now - HOUR, self.first_watched_at)
        return rise.start(series, earliest, self.present_since, self.now, self.limits)

    @cached_property
    def _always_retries(self) -> bool:
        """In a queue whose jobs never complete at once, a past storm was only their usual way."""
        recovered = sum(part.recovered for part in self.slices)
        return recovered > 0.98 * sum(part.finishes for part in self.slices)


def _among(counts: Mapping[str, int], groups: set[str]) -> int:
    return sum(counts[group] for group in counts.keys() & groups) if counts else 0
