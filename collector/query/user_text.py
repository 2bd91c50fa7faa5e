"""What users wrote in a stored row, told apart from what BullMQ and Hoofprint wrote around it."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from collector.model.record import storable
from collector.query.text import decode_escapes

_STRINGS = re.compile(r'"((?:[^"\\]++|\\.)*+)"?(\s*:)?', re.DOTALL)
_NUMBERS = re.compile(r"-?[0-9][0-9.eE+-]*")
_JSON_START = re.compile(r'\s*(\{\s*"|\[\s*["{])')
# A map may be keyed by addresses or ids. Any other key names a field, which every job has.
_KEY_IS_A_VALUE = re.compile(r"@|(?:[0-9][^0-9]*+){4}")
_OUR_NOTES = re.compile(r"\[(?:redacted|cut from |withheld: |earlier lines are left out)[^\]]*\]")
_OUR_FIELDS = re.compile(
    r'"_hoofprint": ?"\w+"(, ?"(_hoofprint_)?bytes": ?\d+)?(, ?"reason": ?"[^"]*"|, ?"head":)?'
)
_FRAMES = re.compile(r'(?m)(^ +at .*|^ +File ".*", line \d.*|^Traceback \(most recent.*)')
_SCHEDULED_ID = re.compile(r"repeat:(.*):[0-9]+", re.DOTALL)
_BULLMQ_OPTIONS = {
    *("attempts", "backoff", "de", "debounce", "deduplication", "delay", "jobId", "keepLogs", "kl"),
    *("parent", "prevMillis", "priority", "removeOnComplete", "removeOnFail", "repeat"),
    *("repeatJobKey", "sizeLimit", "stackTraceLimit", "timestamp", "tm"),
}


class Piece(NamedTuple):
    """One value, or some text that only surrounds values: a field's name or a stack frame."""

    text: str
    is_value: bool = True


def _plain(text: str) -> Iterator[Piece]:
    return map(Piece, _OUR_NOTES.split(text))


def _id(text: str) -> Iterator[Piece]:
    """BullMQ makes a scheduled job's id from its scheduler's id and a timestamp."""
    scheduled = _SCHEDULED_ID.fullmatch(text)
    return iter((Piece(scheduled[1]), Piece(text, False)) if scheduled else (Piece(text),))


def _json(text: str, depth: int = 3) -> Iterator[Piece]:
    """It is scanned and not parsed, since the head of a value that was cut has no end."""
    parts = _STRINGS.split(_OUR_FIELDS.sub("", text))
    for between in parts[::3]:
        yield from map(Piece, _NUMBERS.findall(between))
    for string, colon in zip(parts[1::3], parts[2::3], strict=True):
        string = decode_escapes(string)
        if colon:
            yield Piece(string, bool(_KEY_IS_A_VALUE.search(string)))
        elif depth and _JSON_START.match(string):
            yield from _json(string, depth - 1)
        else:
            yield from _plain(string)


def _options(text: str) -> Iterator[Piece]:
    """Of BullMQ's own options, only the ids can be someone's. An application may add others."""
    options = json.loads(text, parse_float=str, strict=False)
    if not isinstance(options, dict) or ("_hoofprint" in options and "bytes" in options):
        yield from _json(text)
        return
    for name, value in options.items():
        if name not in _BULLMQ_OPTIONS and not name.startswith("_hoofprint"):
            yield from _json(json.dumps({name: value}))
        elif name == "tm":  # Its trace id has a column, and the rest is mostly random digits.
            yield Piece(storable(str(value)), False)
        elif isinstance(value, dict):
            for key in value.keys() & {"id", "jobId", "key"}:
                yield from _id(storable(str(value[key])))


def _stack(text: str) -> Iterator[Piece]:
    for place, part in enumerate(_FRAMES.split(storable(text))):
        yield from [Piece(part, False)] if place % 2 else _plain(part)


def _each(read: Callable[[str], Iterator[Piece]]) -> Callable[[str], Iterator[Piece]]:
    return lambda array: (piece for text in json.loads(array) for piece in read(text))


def _runs(text: str) -> Iterator[Piece]:
    """A run's times and outcome are ours. Its worker and its error follow them."""
    for run in json.loads(text):
        for written in filter(None, run[4:]):
            yield from _plain(written)


class _Column(NamedTuple):
    read: Callable[[str], Iterator[Piece]]
    field: str = "any"  # The field of the query language that it belongs to, beside `any`.


_COLUMNS = {
    **dict.fromkeys(("id", "trace_id", "parent_id", "root_id", "kept_id"), _Column(_id)),
    **dict.fromkeys(("name", "worker", "scheduler_id"), _Column(_plain)),
    **dict.fromkeys(("otel_trace_id", "deduplication_id"), _Column(_plain)),
    **dict.fromkeys(("error", "last_error"), _Column(_plain, "error")),
    **dict.fromkeys(("data", "progress", "dropped_ids"), _Column(_json)),
    "opts": _Column(_options),
    "result": _Column(_json, "result"),
    "logs": _Column(_json, "log"),
    "runs": _Column(_runs, "error"),
    "stack": _Column(_stack, "stack"),
    "stacktrace": _Column(_each(_stack), "stack"),
}
_OF_A_JOB = (
    *("id", "name", "trace_id", "otel_trace_id", "parent_id", "root_id", "worker", "scheduler_id"),
    *("last_error", "data", "opts", "stacktrace", "runs", "logs", "progress"),
)
# The columns that hold job text. Both stores name them alike.
COLUMNS = {
    "jobs": (*_OF_A_JOB, "result"),
    "unfinished": (*_OF_A_JOB, "kept_id", "deduplication_id", "dropped_ids"),
    "attempts": ("id", "name", "trace_id", "worker", "error", "stack"),
}


def pieces(row: Mapping[str, str], field: str) -> Iterator[Piece]:
    """The text of a row, by its columns' names, in which a term on this field looks."""
    for name, stored in row.items():
        if stored and field in ("any", _COLUMNS[name].field):
            yield from _COLUMNS[name].read(stored)
