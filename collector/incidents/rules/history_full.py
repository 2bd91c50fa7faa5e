"""history_full: the disk or a cap is ending rows before their time, or writes fail."""

from collector.incidents.limits import Limits
from collector.incidents.observation import Symptom
from collector.model import shortage

_TEXTS = {
    shortage.DISK: "rows are deleted before their time, because the history's disk is too small",
    shortage.MAX_BYTES: "rows are deleted before their time, to stay under STORE_MAX_BYTES",
    shortage.MAX_ROWS: "rows are deleted before their time, to stay under STORE_MAX_ROWS",
    shortage.FULL: "nothing is recorded, because the history's disk is full",
    shortage.READER: "nothing is recorded, because a long read is holding the history's log",
    shortage.FAULT: "nothing is recorded, because the history file cannot be written",
}


def history_full(cause: str, since: int, now: int, limits: Limits, is_open: bool) -> Symptom | None:
    """`cause` is that of the shortage, if there is one. A write may wait a while for a lock."""
    if not cause or not (is_open or cause != shortage.FAULT or now - since >= limits.write_fault):
        return None
    is_failure = cause in shortage.FAILING
    found = Symptom("history_full", "", "history", _TEXTS[cause], since, 0)
    return found._replace(severity="critical" if is_failure else "warning")
