"""Jobs as plain tuples and as bytes, for the paths that copy, load or send every one of them.

Pickling the objects themselves would take three times as long, and so would `dataclasses.replace`.
"""

import functools
import pickle
from collections.abc import Callable, Sequence
from dataclasses import fields
from operator import attrgetter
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
    names = [field.name for field in fields(kind)]

    def build(values: Sequence[Any]) -> Any:
        job = object.__new__(kind)
        for name, value in zip(names, values, strict=True):
            setattr(job, name, value)
        return job

    return Layout(names, attrgetter(*names), build)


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
        else (change if type(change) is Gone else places[id(change)])
        for change in batch.changes
    ]
    records = list(map(_RECORD.values, batch.records))
    return pickle.dumps((records, changes, list(map(_ATTEMPT.values, batch.attempts))))


def unpack(packed: bytes, batch: Batch) -> None:
    """Add what `pack` took to the end of a batch."""
    rows, changes, attempts = pickle.loads(packed)
    records = list(map(_RECORD.build, rows))
    batch.records += records
    batch.changes += [
        _UNFINISHED.build(change)
        if type(change) is tuple
        else (change if type(change) is Gone else records[change])
        for change in changes
    ]
    batch.attempts += map(_ATTEMPT.build, attempts)
