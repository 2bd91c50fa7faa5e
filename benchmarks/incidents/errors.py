"""The real rules of errors, on a timeline that is kept in memory as a collector's file keeps it."""

from collector.core.clock import DAY, HOUR, MINUTE
from collector.core.values import ERROR_KINDS, RISE_KINDS
from collector.incidents import judging
from collector.incidents.facts import errors, rise
from collector.incidents.facts.errors import MOST_NEW_JOBS, NewError
from collector.incidents.facts.rise import Share
from collector.incidents.facts.timeline import Slice

_TURN = 10 * MINUTE  # As among a thousand queues, whose usual errors take turns.


class _Facts(errors.Errors):
    """Each group is its own pattern."""

    recorded_since, gaps, finishes = 0, (), ()

    def by_pattern(self):
        return [(group, {group}) for group in self.groups]

    def new_among(self, groups):
        return self.new.get(*groups)

    def retrying_after(self, throws):
        """The model does not follow a job from one throw to the next."""
        return {}


class Errors:
    def __init__(self, limits):
        self._limits = limits
        self._totals, self._latest, self._groups = {HOUR: {}, MINUTE: {}}, [], {}

    def symptoms(self, part, retrying, alarms):
        self._add(part)
        now = part.end
        open_now = {t: alarm for t, alarm in alarms.open.items() if alarm.kind in ERROR_KINDS}
        new = {
            group: NewError({group}, first, last, min(jobs, MOST_NEW_JOBS), group)
            for group, (first, last, jobs) in self._groups.items()
            if first > now - (DAY if open_now else HOUR) and last > now - self._limits.silence
        }
        pairs = zip(self._shares(HOUR, now), self._shares(MINUTE, now), strict=True)
        has_risen = any(rise.may_have_risen(*pair) for pair in pairs)
        if not (open_now or new or has_risen or now % _TURN == 0):
            return []
        queue = _Facts(alarms.observation(now), "queue", self._slices(now)[::-1])
        queue.groups, queue.new, queue.retrying = self._groups, new, retrying
        queue.rises = [
            (a.topic, a.opened_at, a.started_at, a.seen_at, open_now.get(a.topic) is not a)
            for a in alarms.all
            if a.kind in RISE_KINDS
        ]
        return list(judging.of_errors(queue))

    def _add(self, part):
        if not part.runs:
            return
        self._latest = [*self._latest[-24:], part]
        for span, totals in self._totals.items():
            start = part.start // span * span
            total = totals.get(start) or totals.setdefault(start, Slice(start, start + span))
            total.finishes += part.finishes
            total.runs += part.runs
            for counts, more in ((total.failed, part.failed), (total.retried, part.retried)):
                for group, runs in more.items():
                    counts[group] = counts.get(group, 0) + runs
        for group, runs in (*part.failed.items(), *part.retried.items()):
            first, _, jobs = self._groups.get(group, (part.start + 1, 0, 0))
            self._groups[group] = first, part.end, jobs + runs

    def _between(self, span, since, until):
        return [*filter(None, map(self._totals[span].get, range(since, until, span)))]

    def _shares(self, span, now):
        parts = self._between(span, (now - 1) // span * span - span, now)
        finishes = runs = failed = 0
        for part in parts:
            finishes, runs = finishes + part.finishes, runs + part.runs
            failed += sum(part.failed.values())
        return Share(failed, finishes), Share(failed + runs - finishes, runs)

    def _slices(self, now):
        hour, minute = (now - HOUR) // HOUR * HOUR, (now - MINUTE) // MINUTE * MINUTE
        return [
            *self._between(HOUR, hour - 2 * DAY - HOUR, hour),
            *self._between(MINUTE, hour, minute),
            *(part for part in self._latest if part.start >= minute),
        ]
