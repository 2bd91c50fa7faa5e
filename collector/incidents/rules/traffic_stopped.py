"""traffic_stopped: jobs that usually arrive at this time do not."""

from collections.abc import Iterator
from statistics import median_low

from collector.core.clock import HOUR
from collector.core.wording import show_duration
from collector.incidents.facts.pace import Paced
from collector.incidents.observation import Symptom

_LEAST_DAYS = 2
_LEAST_EXPECTED = 40  # Chance keeps so many away only if traffic has fallen to a fraction.
_TIMES_USUAL = 3
_MOST_LATE = 2 * HOUR  # For a queue whose usual silence is long, such as a nightly batch's.


def traffic_stopped(queue: Paced) -> Iterator[Symptom]:
    is_open, target_ms = queue.is_open("traffic_stopped"), queue.targets.get("traffic_stopped")
    usual, since, now = queue.usual, queue.pace.last_added_at, queue.now
    lasted = now - since
    if queue.pace.last.added or not (
        is_open or lasted >= (target_ms or queue.limits.least_silence)
    ):
        return
    is_learned = not (is_open or target_ms)
    usual_ms = usual.silence_ms(since) if is_learned else 0
    if lasted <= min(_TIMES_USUAL * usual_ms, usual_ms + _MOST_LATE):
        return
    days, weeks = usual.comparable(since)
    # What usually comes at the very ends of a long silence has been early, or may yet be late.
    leeway = max(0, min(_MOST_LATE, (lasted - HOUR) // 4))
    begin, end = since + leeway, now - leeway
    past = ([usual.added(begin - ago, end - ago) for ago in times] for times in (days, weeks))
    expected = int(min(map(median_low, filter(None, past)), default=0))
    # Until a week has passed, a long silence may be the queue's first weekend.
    is_known = len(days) >= _LEAST_DAYS and (weeks or lasted <= HOUR)
    if is_learned and not (is_known and expected >= _LEAST_EXPECTED):
        return
    text = f"no job has been added for {show_duration(lasted)}"
    text += f", where about {expected:,} are usual" if expected else ""
    yield Symptom(
        "traffic_stopped", queue.name, "no traffic", text, since, expected, is_critical=True
    )
