"""What became of an unfinished job, in the words that the console and the terminal share."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from collector.core.clock import MINUTE, SECOND, now_ms
from collector.core.wording import show_duration


class StatusText(NamedTuple):
    """The parts of "retrying, 7 of 25, next at 09:00". The caller writes the time."""

    status: str
    rest: str
    time_ms: int | None = None


def status_text(job: Mapping[str, Any]) -> StatusText:
    status, due_at, since = job["status"], job["due_at"], job["status_since"]
    lasted = f" for {_elapsed(since)}"
    of_all = f" of {job['max_attempts']}" if job["max_attempts"] else ""
    match status:
        case "retrying":
            failed = f", {job['attempts']}{of_all}" if job["attempts"] else ""
            if not due_at:
                return StatusText(status, f"{failed}, waiting for a worker")
            is_late = due_at < now_ms() - MINUTE
            return StatusText(status, f"{failed}, {'was due' if is_late else 'next'} at ", due_at)
        case "active":
            worker = f" on {job['worker']}" if job["worker"] else ""
            attempt = f", attempt {job['attempts'] + 1}{of_all}" if job["attempts"] else ""
            return StatusText(status, lasted + worker + attempt)
        case "delayed" if due_at:
            return StatusText(status, " until ", due_at)
        case "waiting-children":
            return StatusText("waiting for children", f", {_elapsed(since)} so far")
        case "removed":
            return StatusText(status, " at ", since)
        case "vanished":
            return StatusText(status, ", noticed at ", since)
        case "deduplicated":
            times = f", {job['count']:,} times" if job["count"] > 1 else ""
            if job["deduplication_id"]:
                return StatusText(status, f" into job {job['kept_id']}{times}")
            return StatusText("refused", f" as a repeat of job {job['kept_id']}{times}")
    return StatusText(status, lasted)


def _elapsed(since_ms: int) -> str:
    return show_duration(max(0, now_ms() - since_ms) // SECOND * SECOND or SECOND)
