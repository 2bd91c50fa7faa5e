"""traffic_stopped: jobs that usually arrive at this time do not."""

from statistics import median_low
from typing import NamedTuple

from collector.core.clock import HOUR
from collector.core.wording import show_duration
from collector.incidents.limits import Limits
from collector.incidents.pace import Pace
from collector.incidents.usual import Usual

_LEAST_DAYS = 2
_LEAST_EXPECTED = 40  # Chance keeps so many away only if traffic has fallen to a fraction.
_TIMES_USUAL = 3
_MOST_LATE = 2 * HOUR  # For a queue whose usual silence is long, such as a nightly batch's.


class Silence(NamedTuple):
    started_at: int
    lasted_ms: int
    expected: int  # The jobs that usually arrive in that time. 0 if that is not known.

    @property
    def text(self) -> str:
        usual = f", where about {self.expected:,} are usual" if self.expected else ""
        return f"no job has been added for {show_duration(self.lasted_ms)}{usual}"


def traffic_stopped(
    pace: Pace, usual: Usual, limits: Limits, target_ms: int | None, is_open: bool
) -> Silence | None:
    since, now = pace.last_added_at, pace.last.end
    lasted = now - since
    if pace.last.added or not (is_open or lasted >= (target_ms or limits.least_silence)):
        return None
    is_learned = not (is_open or target_ms)
    if is_learned and lasted <= min(
        _TIMES_USUAL * (ms := usual.silence_ms(since)), ms + _MOST_LATE
    ):
        return None
    days, weeks = usual.comparable(since)
    # What usually comes at the very ends of a long silence has been early, or may yet be late.
    leeway = max(0, min(_MOST_LATE, (lasted - HOUR) // 4))
    begin, end = since + leeway, now - leeway
    past = ([usual.added(begin - ago, end - ago) for ago in times] for times in (days, weeks))
    expected = min(map(median_low, filter(None, past)), default=0)
    # Until a week has passed, a long silence may be the queue's first weekend.
    is_known = len(days) >= _LEAST_DAYS and (weeks or lasted <= HOUR)
    if is_learned and not (is_known and expected >= _LEAST_EXPECTED):
        return None
    return Silence(since, lasted, int(expected))
