"""history_full: the disk or a cap is ending rows before their time, or writes fail."""

from collections.abc import Iterator

from collector.incidents.facts.own import Own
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


def history_full(own: Own) -> Iterator[Symptom]:
    if own.shortage and (own.has_lasted or own.is_open("history_full")):
        text, is_failure = _TEXTS[own.shortage], own.shortage in shortage.FAILING
        yield Symptom(
            "history_full", "", "history", text, own.short_since, 0, is_critical=is_failure
        )
