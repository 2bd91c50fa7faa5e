"""slowdown: the runs of a queue, or of one name in it, take far longer than usual."""

from collections.abc import Iterator

from collector.core.wording import show_duration
from collector.incidents.facts.pace import PARTS, Name, Paced
from collector.incidents.facts.rise import Share, is_significant
from collector.incidents.observation import Symptom
from collector.incidents.rules.backlog import TOO_SLOW, backlog
from collector.model import histogram
from collector.model.incident_wording import quoted

# The share of slow runs is judged, and not the median, since one provider of several may be slow.
_LEAST_SHARE = 0.1
_TIMES_USUAL_SHARE = 3
_TIMES_P95 = 2
_LEAST_SLOW_MS = 100  # Nobody is woken for a run that is quicker.
_BUCKETS = bytes(range(256))


def slowdown(queue: Paced) -> Iterator[Symptom]:
    """Each name is held against its own past, so that a rush of slow kinds of job is no trouble."""
    slow = (_of_name(queue, label, name) for label, name in queue.pace.names.items())
    if not (worst := max(filter(None, slow), key=lambda each: each[0], default=None)):
        return
    _, found = worst
    for behind in backlog(queue):
        text = f"{found.text}; {behind.text}"
        found = found._replace(text=text, jobs=behind.jobs, is_critical=True)
    yield found


def _of_name(queue: Paced, label: str, name: Name) -> tuple[int, Symptom] | None:
    """With the time that its slow runs take in all."""
    if len(name.parts) < PARTS:
        return None
    # Slow runs end seldom, but a name that has stopped running is slow no longer.
    started_at = name.parts[0].start
    if queue.now - name.filling.end > max(
        name.parts[-1].end - started_at, queue.limits.close_after
    ):
        return None
    times = queue.usual.run_times.get(label) or name.first_times
    is_open, target_ms = queue.is_open("slowdown"), queue.targets.get("slowdown")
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
    runs = f"runs of {quoted(label)}" if label else "runs"
    text = f"{whole.value:.0%} of the {runs}" if whole.value < 0.9 else runs
    text += f" take about {show_duration(median)}"
    text += f", where {show_duration(times.median)} is usual" if times else ""
    selection = ({"name": label} if label else {}) | {"min_duration_ms": str(bar)}
    found = Symptom("slowdown", queue.name, TOO_SLOW, text, started_at, whole.bad, label, selection)
    return whole.bad * median, found._replace(replaces="backlog")
