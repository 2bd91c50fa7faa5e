"""Jobs as plain tuples and as bytes, for the paths that copy, load or send every one of them.

`dataclasses.replace` and a call with forty keywords each take several times as long as this, and
pickle half as long again.
"""

import functools
import marshal
from collections.abc import Callable, Sequence
from dataclasses import fields
from typing import Any, Generic, NamedTuple, TypeVar

from collector.model.record import Attempt, Batch, Gone, Record, Unfinished

T = TypeVar("T")


class Layout(NamedTuple, Generic[T]):
    """The fields of a dataclass, and the ways between an instance and its values in that order."""

    names: list[str]
    values: Callable[[T], tuple[Any, ...]]
    build: Callable[[Sequence[Any]], T]


@functools.cache
def layout(kind: Any) -> Layout[Any]:
    """The functions are written out field by field, as `dataclasses` does for `__init__`."""
    names = [field.name for field in fields(kind)]
    listed = ", ".join(f"job.{name}" for name in names)
    made: dict[str, Any] = {"kind": kind, "new": object.__new__}
    exec(f"def values(job): return {listed}", made)
    exec(f"def build(values): job = new(kind); {listed} = values; return job", made)
    return Layout(names, made["values"], made["build"])


_RECORD: Layout[Record] = layout(Record)
_UNFINISHED: Layout[Unfinished] = layout(Unfinished)
_ATTEMPT: Layout[Attempt] = layout(Attempt)


def copy(job: T) -> T:
    kind: type = type(job)
    _, values, build = layout(kind)
    copied: T = build(values(job))
    return copied


def pack(batch: Batch) -> bytes:
    """A batch's finishes, changes and attempts. A finish among the changes goes as its place."""
    places = {id(job): place for place, job in enumerate(batch.records)} if batch.changes else {}
    changes = [
        _UNFINISHED.values(change)
        if type(change) is Unfinished
        else (list(change) if type(change) is Gone else places[id(change)])
        for change in batch.changes
    ]
    records = list(map(_RECORD.values, batch.records))
    return marshal.dumps((records, changes, list(map(_ATTEMPT.values, batch.attempts))))


def unpack(packed: bytes, batch: Batch) -> None:
    """Add what `pack` took to the end of a batch."""
    rows, changes, attempts = marshal.loads(packed)
    records = list(map(_RECORD.build, rows))
    batch.records += records
    batch.changes += [
        _UNFINISHED.build(change)
        if type(change) is tuple
        else (Gone(*change) if type(change) is list else records[change])
        for change in changes
    ]
    batch.attempts += map(_ATTEMPT.build, attempts)
