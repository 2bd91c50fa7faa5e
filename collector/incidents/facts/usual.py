"""What is usual for a queue at this time of day and week, from its past hours.

"This time" reaches an hour to either side, since batches start early or late and clocks change.
"""

import math
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from statistics import median_high
from typing import NamedTuple

from collector.core.clock import DAY, HOUR, MINUTE
from collector.model import histogram

MEMORY = 28 * DAY + 2 * HOUR
RARE_NAMES = ""  # Names that do not repeat, as when they hold an id, are judged together.
ENOUGH_RUNS = 30  # To know by how long a name's runs take.
_OFTEN = 4  # Times in a week.
_DAYS, _WEEKS = range(1, 8), range(7, 29, 7)  # How many days ago.


class Hour(NamedTuple):
    added: int = 0
    added_minutes: int = 0  # Bit n says that a job was added in minute n.
    oldest_wait_ms: int = 0


_EMPTY = Hour()


class RunTime(NamedTuple):
    """The runs of one name."""

    histogram: bytes
    median: int
    p95: int

    @classmethod
    def of(cls, stored: bytes) -> "RunTime":
        median, p95 = histogram.percentiles(stored, (50, 95))
        return cls(histogram.compacted(stored), median or 0, p95 or 0)


def hours_with_runs(now: int, slowdowns: Sequence[Sequence[int]]) -> Iterator[list[int]]:
    """The hours whose runs are usual: the last two days, and those around this time before.

    `slowdowns` has the start and end of each. One that has lasted a day is how things now are.
    """
    hour = now // HOUR * HOUR
    spans = [(start - HOUR, min(end, start + DAY)) for start, end in slowdowns]
    around = (hour - days * DAY + shift for days in (1, 7, 14) for shift in (-HOUR, 0, HOUR))
    for hours in (range(hour - 2 * DAY, hour, HOUR), around):
        yield [each for each in hours if not any(start < each <= end for start, end in spans)]


class Usual:
    """It holds for the hour of `now`, and takes about 10 KB."""

    def __init__(
        self,
        now: int,
        recorded_since: int,
        hours: Mapping[int, Hour],
        runs: Iterable[Mapping[str, bytes]] = (),
        incidents: Sequence[Sequence[int]] = (),
    ) -> None:
        """`runs` has the histogram of each name, for each list of `hours_with_runs`.

        `incidents` has the start and end of each backlog and each stop of traffic.
        """
        self.hour = now // HOUR * HOUR
        self._since, self._incidents = max(recorded_since, self.hour - MEMORY), incidents
        self._first = self._since // HOUR * HOUR
        past = [hours.get(hour, _EMPTY) for hour in range(self._first, self.hour, HOUR)]
        self._added = array("Q", [hour.added for hour in past])
        self._minutes = array("Q", [hour.added_minutes for hour in past])
        self._silence: tuple[int, int] | None = None
        waits = [hour.oldest_wait_ms for hour in past]
        self.wait_ms = _usual_wait(waits)
        # What the last week's rushes came to, at any time of day. It takes a week to know.
        week = waits[-7 * 24 :]
        peaks = [wait for hour, wait in enumerate(week) if wait == _around(week, hour)]
        self.rush_wait_ms = _reached(peaks, _OFTEN) if len(week) == 7 * 24 else math.inf
        self.run_times: dict[str, RunTime] = {}
        for by_name in runs:
            for name, times in run_times(by_name):
                known = self.run_times.get(name, times)
                self.run_times[name] = max(known, times, key=lambda each: each.p95)

    def comparable(self, since: int) -> list[list[int]]:
        """How long ago the time from `since` on was, on the last days and in the last weeks."""

        def is_known(ago: int) -> bool:
            begin, end = since - ago, self.hour + HOUR - ago
            is_ordinary = not any(start < end and begin < stop for start, stop in self._incidents)
            return begin >= self._since and is_ordinary

        return [list(filter(is_known, (days * DAY for days in ago))) for ago in (_DAYS, _WEEKS)]

    def added(self, since: int, until: int) -> float:
        """About how many jobs were added in a past span."""
        first, last = (since - self._first) / HOUR, (until - self._first) / HOUR
        hours = enumerate(self._added[int(first) : int(last) + 1], int(first))
        return sum(added * (min(last, hour + 1) - max(first, hour)) for hour, added in hours)

    def silence_ms(self, since: int) -> int:
        """How long no job has usually been added by about this time. 0 if under a minute.

        A weekday differs from a weekend, so this is the longer of the days' and the weeks' answer.
        """
        if not self._silence or self._silence[0] != since:
            past = (
                median_high(map(self._longest_silence, ago))
                for ago in self.comparable(since)
                if ago
            )
            self._silence = since, max(past, default=0)
        return self._silence[1]

    def _longest_silence(self, ago: int) -> int:
        hour = len(self._minutes) - ago // HOUR
        first = max(0, hour - 1)
        while first and not self._minutes[first]:  # Back to where the silence began.
            first -= 1
        minutes = "".join(f"{bits:060b}"[::-1] for bits in self._minutes[first : hour + 2])
        if not first:
            minutes = minutes[(self._since - self._first) // MINUTE :]
        silent = max(map(len, minutes.split("1")))
        return (silent + 1) * MINUTE if silent else 0


def _usual_wait(waits: list[int]) -> int | None:
    """The longest wait at this time on most days, or at any time if that happens often."""
    now = len(waits)
    if now < 2:
        return None
    around = partial(_around, waits)
    days, weeks = (
        [around(now - 24 * days) for days in ago if 24 * days <= now + 1] for ago in (_DAYS, _WEEKS)
    )
    # A wait that comes back each night says nothing of the day. The last hour may be the trouble.
    at_no_fixed_time = [
        wait
        for hour, wait in list(enumerate(waits))[-7 * 24 : -1]
        if wait and wait == around(hour) and wait > 3 * max(around(hour - 24), around(hour + 24))
    ]
    return max(median_high(days or [0]), _reached(weeks, 2), _reached(at_no_fixed_time, _OFTEN))


def _around(waits: list[int], hour: int) -> int:
    return max(waits[max(0, hour - 1) : max(0, hour + 2)], default=0)


def _reached(waits: list[int], times: int) -> int:
    """The longest wait that was reached so many times. Fewer may all have been trouble."""
    return sorted(waits)[-times] if len(waits) >= times else 0


def run_times(by_name: Mapping[str, bytes]) -> Iterator[tuple[str, RunTime]]:
    """The histogram of a single run is one byte."""
    once = b"".join(stored for stored in by_name.values() if len(stored) == 1)
    for name, stored in {**by_name, RARE_NAMES: once}.items():
        if len(stored) > 1 and sum(counts := histogram.counts(stored)) >= ENOUGH_RUNS:
            yield name, RunTime.of(histogram.of_counts(counts))
