"""A job's life as spans of time: what it waited for, and each run."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from collector.core.clock import now_ms

# Producer and source each have a clock, so a few milliseconds between them is no delay.
_LEAST_PAUSE_MS = 50
_PAUSES = {
    "failed": ("Backoff", "thin delayed"),
    "waiting-children": ("Waiting for children", "thin waiting-children"),
}
_OPEN_SPANS = {
    "waiting": ("Waiting now", "thin waiting"),
    "delayed": ("Delayed now", "thin delayed"),
    "retrying": ("In backoff now", "thin delayed"),
    "active": ("Running now", "active"),
    "waiting-children": ("Waiting for children now", "thin waiting-children"),
}


class Span(NamedTuple):
    label: str
    # CSS classes: the colour, and `thin` for time in which the job did not run.
    look: str
    start: int
    end: int
    outcome: str = ""


class Axis(NamedTuple):
    start: int
    length: int

    @classmethod
    def over(cls, times: list[int]) -> "Axis":
        return cls(min(times), max(max(times) - min(times), 1))

    @classmethod
    def of(cls, spans: list[Span]) -> "Axis":
        return cls.over([ms for span in spans for ms in (span.start, span.end)])

    def percent(self, start: int, end: int) -> tuple[float, float]:
        """The left edge and the width of a span."""
        left, right = (min(max((ms - self.start) / self.length, 0), 1) for ms in (start, end))
        return round(100 * left, 2), round(100 * (right - left), 2)


def spans(job: Mapping[str, Any], *, has_children: bool) -> list[Span]:
    """A job's spans in order, without those whose start or end is unknown.

    If the job is still open, the last reaches until now.
    """
    if "status" not in job:
        return _run_spans(job, job["runs"] or _last_run(job), has_children)
    found = _run_spans(job, job["runs"], has_children)
    status, since = job["status"], job["status_since"]
    if status == "retrying" and not job["due_at"]:
        status = "waiting"
    if status in _OPEN_SPANS:
        found.append(Span(*_OPEN_SPANS[status], since, max(since, now_ms())))
    elif status != "deduplicated" and (start := found[-1].end if found else job["created_at"]):
        label = "Until it was removed" if status == "removed" else "Until it was found to be gone"
        found.append(Span(label, "thin plain", start, max(start, since)))
    return found


def _run_spans(
    job: Mapping[str, Any], runs: list[dict[str, Any]], has_children: bool
) -> list[Span]:
    unseen = max(0, job["attempts"] - len(runs))  # Before a manual retry, or before recording.
    found: list[Span] = []
    since = None if unseen else job["created_at"]
    previous = "waiting-children" if has_children else ""
    for number, run in enumerate(runs, unseen + 1):
        ready, started, ended = run["ready_at"], run["started_at"], run["ended_at"]
        outcome = "failed" if run["outcome"] == "retried" else run["outcome"] or ""
        if since and ready and ready - since >= _LEAST_PAUSE_MS:
            found.append(Span(*_PAUSES.get(previous, ("Delay", "thin delayed")), since, ready))
        if ready and started and ready <= started:
            found.append(Span("Wait", "thin waiting", ready, started))
        if started and ended:
            found.append(Span(f"Run {number}", outcome, started, ended, outcome))
        since, previous = ended, outcome
    return found


def _last_run(job: Mapping[str, Any]) -> list[dict[str, Any]]:
    """All that a row copied from a job's hash can tell."""
    if job["duration_ms"] is None:
        return []
    ended = job["finished_at"]
    started = ended - job["duration_ms"]
    ready = None if job["wait_ms"] is None else started - job["wait_ms"]
    outcome = job["state"].lower()
    return [{"ready_at": ready, "started_at": started, "ended_at": ended, "outcome": outcome}]
