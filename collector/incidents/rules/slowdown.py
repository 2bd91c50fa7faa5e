"""slowdown: the runs of a queue, or of one name in it, take far longer than usual."""

from typing import NamedTuple

from collector.core.wording import show_duration
from collector.incidents.limits import Limits
from collector.incidents.pace import PARTS, Name, Pace, RunTime
from collector.incidents.rise import Share, is_significant
from collector.incidents.usual import Usual
from collector.model import histogram
from collector.model.incident_wording import quoted

# The share of slow runs is judged, and not the median, since one provider of several may be slow.
_LEAST_SHARE = 0.1
_TIMES_USUAL_SHARE = 3
_TIMES_P95 = 2
_LEAST_SLOW_MS = 100  # Nobody is woken for a run that is quicker.
_BUCKETS = bytes(range(256))


class Slowdown(NamedTuple):
    started_at: int
    name: str  # Empty for the names that seldom repeat.
    slow: Share
    slow_from_ms: int
    median_ms: int  # Of the slow runs.
    usual_ms: int | None

    @property
    def text(self) -> str:
        runs = f"runs of {quoted(self.name)}" if self.name else "runs"
        if self.slow.value < 0.9:
            runs = f"{self.slow.value:.0%} of the {runs}"
        usual = "" if self.usual_ms is None else f", where {show_duration(self.usual_ms)} is usual"
        return f"{runs} take about {show_duration(self.median_ms)}{usual}"


def slowdown(
    pace: Pace, usual: Usual, limits: Limits, target_ms: int | None, is_open: bool
) -> Slowdown | None:
    """Each name is held against its own past, so that a rush of slow kinds of job is no trouble."""
    found = []
    for label, name in pace.names.items():
        if len(name.parts) < PARTS:
            continue
        # Slow runs end seldom, but a name that has stopped running is slow no longer.
        span = name.parts[-1].end - name.parts[0].start
        if pace.last.end - name.filling.end > max(span, limits.close_after):
            continue
        times = usual.run_times.get(label) or name.first_times
        if slow := _of_name(label, name, times, target_ms, is_open):
            found.append(slow)
    return max(found, key=lambda each: each.slow.bad * each.median_ms, default=None)


def _of_name(
    label: str, name: Name, times: RunTime | None, target_ms: int | None, is_open: bool
) -> Slowdown | None:
    if not (bar := target_ms or (times and max(_LEAST_SLOW_MS, _TIMES_P95 * times.p95))):
        return None
    first_slow = histogram.bucket(bar) + 1
    quick = _BUCKETS[:first_slow]
    latest = name.parts[-1].runs
    if not is_open and len(latest.translate(None, quick)) < len(latest) * _LEAST_SHARE / 2:
        return None
    slow = [part.runs.translate(None, quick) for part in name.parts]
    shares = [Share(len(bad), len(part.runs)) for bad, part in zip(slow, name.parts, strict=True)]
    whole = Share(*map(sum, zip(*shares, strict=True)))
    before = Share(0, 0)
    if times and not target_ms:
        counts = histogram.counts(times.histogram)
        before = Share(sum(counts[first_slow:]), sum(counts))
    least = max(_LEAST_SHARE, _TIMES_USUAL_SHARE * before.value)
    if is_open:
        is_trouble = Share(*map(sum, zip(*shares[-2:], strict=True))).value >= 0.75 * least
    else:
        is_lasting = whole.value >= least and min(share.value for share in shares) >= least / 2
        is_trouble = is_lasting and bool(target_ms or is_significant(before, whole))
    if not is_trouble:
        return None
    median = histogram.percentiles(b"".join(slow), (50,))[0] or bar
    return Slowdown(name.parts[0].start, label, whole, bar, median, times and times.median)
