"""The real rules of errors, on a timeline that is kept in memory as a collector's file keeps it."""

from collector.core.clock import DAY, HOUR, MINUTE
from collector.core.values import ERROR_KINDS, RISE_KINDS
from collector.incidents import rise
from collector.incidents.queue_errors import MOST_NEW_JOBS, NewError, QueueErrors
from collector.incidents.rise import Share
from collector.incidents.rules import of_errors
from collector.incidents.timeline import Slice

_TURN = 10 * MINUTE  # As among a thousand queues, whose usual errors take turns.


class Errors:
    def __init__(self, since, limits):
        self._since, self._limits = since, limits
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
        risen = [alarm for alarm in alarms.all if alarm.kind in RISE_KINDS]
        errors = QueueErrors(
            *("queue", now, self._limits, self._since, self._since, self._slices(now), []),
            *({group: {group} for group in self._groups}, retrying, new, open_now, []),
            [(a.started_at, a.seen_at) for a in risen if open_now.get(a.topic) is not a],
            {alarm.topic: alarm.opened_at for alarm in risen},
        )
        return list(of_errors.symptoms(errors))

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
