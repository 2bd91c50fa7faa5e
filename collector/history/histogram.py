"""Histograms of milliseconds that add up across totals and give percentiles within 5%.

A stored histogram is one byte per sample, its bucket, while samples are few. Beyond that it is
0xFF, the first bucket, and a little-endian 64-bit counter per bucket. Read as one large integer,
the counters of two histograms add in a single operation.
"""

import math
import struct
from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate

_EXACT_BELOW = 64
_PER_DOUBLING = 8
_DENSE = 0xFF
_COUNTER_BITS = 64
_ALL_COUNTERS = struct.Struct(f"<{_DENSE}Q")
_MAX_SAMPLES = 600


def bucket(ms: int) -> int:
    if ms < _EXACT_BELOW:
        return ms
    return min(_DENSE - 1, _EXACT_BELOW + int(_PER_DOUBLING * math.log2(ms / _EXACT_BELOW)))


def _middle(index: int) -> int:
    if index < _EXACT_BELOW:
        return index
    low, high = (
        math.ceil(_EXACT_BELOW * 2 ** ((edge - _EXACT_BELOW) / _PER_DOUBLING))
        for edge in (index, index + 1)
    )
    return (low + high - 1) // 2


def added(first: bytes, second: bytes) -> bytes:
    """The sum of two stored histograms."""
    joined = first + second
    if len(joined) <= _MAX_SAMPLES and _DENSE not in joined:
        return joined
    if first[:1] == b"\xff" and _DENSE not in second and min(second, default=_DENSE) >= first[1]:
        # The writer's usual case: a few more samples for counters that need no shifting.
        counters = int.from_bytes(first[2:], "little")
        for index in second:
            counters += 1 << (_COUNTER_BITS * (index - first[1]))
        return first[:2] + counters.to_bytes(-(-counters.bit_length() // 64) * 8, "little")
    total = Histogram()
    total.merge(first)
    total.merge(second)
    return total.counters()


class Histogram:
    """A running sum of stored histograms."""

    __slots__ = ("_counters", "_samples")

    def __init__(self) -> None:
        self._samples = bytearray()
        self._counters = 0

    def merge(self, stored: bytes) -> None:
        if stored and stored[0] == _DENSE:
            self._counters += int.from_bytes(stored[2:], "little") << (_COUNTER_BITS * stored[1])
        else:
            self._samples += stored

    def counters(self) -> bytes:
        """The stored form with a counter per bucket."""
        first, counts = self._counts()
        return bytes((_DENSE, first)) + struct.pack(f"<{len(counts)}Q", *counts)

    def percentiles(self, percents: Sequence[int]) -> list[int | None]:
        """The nearest-rank percentiles; None if there are no samples."""
        first, counts = self._counts()
        below = list(accumulate(counts))
        return [
            _middle(first + bisect_left(below, below[-1] * percent / 100)) if below else None
            for percent in percents
        ]

    def _counts(self) -> tuple[int, list[int]]:
        """The first bucket in use, and the counts from there to the last."""
        counts = list(_ALL_COUNTERS.unpack(self._counters.to_bytes(_ALL_COUNTERS.size, "little")))
        for index in self._samples:
            counts[index] += 1
        used = bytes(map(bool, counts))
        first = max(0, used.find(1))
        return first, counts[first : used.rfind(1) + 1]
