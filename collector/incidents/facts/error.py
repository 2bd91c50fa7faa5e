"""One error of a queue: how often it is thrown, and how an incident tells of it."""

from collections.abc import Iterator, Mapping

from collector.core.values import RISE_KINDS
from collector.incidents.facts import rise
from collector.incidents.facts.errors import Errors, topic
from collector.incidents.facts.rise import Count, Series
from collector.incidents.observation import OpenIncident, Symptom
from collector.model.incident_wording import jobs_that, quoted

# Ends the topic of a rise whose kind is muted. The error's own topic stays free to tell it as new.
_ASIDE = " aside"


class Error:
    """The groups that differ only in where they are thrown. Without a pattern, all the others."""

    def __init__(self, queue: Errors, pattern: str, groups: set[str]) -> None:
        self.queue, self.pattern, self.groups, self.topic = queue, pattern, groups, topic(pattern)
        self.retrying = self.among(queue.retrying)
        self.incident = queue.open.get(self.topic) or queue.open.get(self.topic + _ASIDE)

    def open_rise(self, kind: str) -> OpenIncident | None:
        """The incident that this kind of rise is part of. A mute of the other must not hide it."""
        if self.incident and self.incident.topic == self.topic and self.incident.kind in RISE_KINDS:
            return self.incident
        aside = self.queue.open.get(self.topic + _ASIDE)
        would_hide = aside and aside.muted and aside.kind != kind and not self._is_muted(kind)
        return None if would_hide else aside

    def _is_muted(self, kind: str) -> bool:
        return kind in self.queue.muted("kind", without="error_group")

    def among(self, by_group: Mapping[str, int]) -> int:
        return sum(by_group[group] for group in by_group.keys() & self.groups) if by_group else 0

    def failed_since(self, since: int) -> int:
        return sum(self.among(part.failed) for part in self.queue.slices if part.end > since)

    def counts(self, *, of_retries: bool) -> Iterator[Count]:
        """Retries among runs, or else failures among finishes. Newest first."""
        for part in self.queue.slices:
            # What was recorded before attempts were says nothing of what is usual for them.
            if of_retries and part.start >= self.queue.seen.first_watched_at:
                yield Count(part.start, part.end, self.among(part.retried), part.runs)
            elif not of_retries and part.finishes:
                yield Count(part.start, part.end, self.among(part.failed), part.finishes)

    def series(self, least_share: float, *, of_retries: bool) -> Series:
        # Repair restores failures more often than successes, so a gap is left out. So is an outage.
        queue, left_out = self.queue, list(self.queue.gaps)
        # In a queue whose jobs never complete at once, a past storm was only their usual way.
        recovered = sum(part.recovered for part in queue.slices)
        if not (of_retries and recovered > 0.98 * sum(part.finishes for part in queue.slices)):
            left_out += [(start, end) for *_, start, end, is_closed in queue.rises if is_closed]
        return Series(queue.seen, list(self.counts(of_retries=of_retries)), left_out, least_share)

    def rise_start(self, least_share: float, *, of_retries: bool) -> int | None:
        # The latest runs clear most errors, at a small part of the cost of the whole series.
        since = self.queue.now - self.queue.limits.latest
        if rise.latest(self.counts(of_retries=of_retries), since).value < least_share:
            return None
        return self.series(least_share, of_retries=of_retries).rise_start()

    def rise(self, kind: str, started_at: int) -> Symptom:
        """A storm whose jobs then fail is still one incident, of the kind that it opened under."""
        retrying, failed = self.retrying, self.failed_since(started_at)
        parts = [jobs_that(retrying, "is retrying", "are retrying")] if retrying else []
        parts += [jobs_that(failed, "has failed", "have failed")] if failed or not retrying else []
        what = quoted(self.pattern) if self.pattern else "various errors"
        about = self.topic
        if incident := self.open_rise(kind):
            kind, about = incident.kind, incident.topic
        elif self.pattern and self._is_muted(kind):
            about += _ASIDE
        text = f"{' and '.join(parts)} on {what}"
        found = self.symptom(kind, text, started_at, retrying + failed)
        return found._replace(topic=about, is_critical=True, replaces="new_error")

    def symptom(self, kind: str, text: str, started_at: int, jobs: int) -> Symptom:
        """With what selects its jobs, the largest of its groups, and its last throw."""
        queue, thrown = self.queue, self.queue.thrown_since(started_at)
        largest = max(sorted(self.groups), key=thrown.__getitem__, default="")
        # A filter selects one group at a time.
        is_alone = largest and thrown[largest] == self.among(thrown)
        selection = {"error_group": largest} if is_alone else {"errored": "true"}
        ends = (part.end for part in queue.slices if self.groups & {*part.retried, *part.failed})
        last_at = min(queue.now, next(ends, queue.now))
        found = Symptom(kind, queue.name, self.topic, text, started_at, jobs, self.pattern)
        return found._replace(selection=selection, error_group=largest, last_at=last_at)
