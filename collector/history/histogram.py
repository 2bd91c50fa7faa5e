"""Histograms of milliseconds that add up across totals and give percentiles within 5%.

A stored histogram is one byte per sample, its bucket, while samples are few. Beyond that it is
0xFF, the first bucket, and a little-endian counter per bucket. Read as one large integer, the
counters of two histograms add in a single operation.
"""

import math
from collections import Counter
from collections.abc import Sequence

_EXACT_BELOW = 64
_PER_DOUBLING = 8
_DENSE = 0xFF
_COUNTER_BYTES = 5
_COUNTER_BITS = 8 * _COUNTER_BYTES
_MAX_SAMPLES = 200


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
    total = Histogram()
    total.merge(first)
    total.merge(second)
    return total.counters()


class Histogram:
    """A running sum of stored histograms and single values."""

    __slots__ = ("_counters", "_samples")

    def __init__(self) -> None:
        self._samples = bytearray()
        self._counters = 0

    def add(self, ms: int) -> None:
        self._samples.append(bucket(ms))

    def merge(self, stored: bytes) -> None:
        if stored and stored[0] == _DENSE:
            self._counters += int.from_bytes(stored[2:], "little") << (_COUNTER_BITS * stored[1])
        else:
            self._samples += stored

    def counters(self) -> bytes:
        """The stored form with a counter per bucket."""
        total = self._counters
        for index, count in Counter(self._samples).items():
            total += count << (_COUNTER_BITS * index)
        first = max(0, (total & -total).bit_length() - 1) // _COUNTER_BITS
        total >>= _COUNTER_BITS * first
        return bytes((_DENSE, first)) + total.to_bytes((total.bit_length() + 7) // 8, "little")

    def percentiles(self, percents: Sequence[int]) -> list[int | None]:
        """The nearest-rank percentiles, which must ascend; None if there are no samples."""
        stored = self.counters()
        counts = [
            int.from_bytes(stored[at : at + _COUNTER_BYTES], "little")
            for at in range(2, len(stored), _COUNTER_BYTES)
        ]
        total = sum(counts)
        found: list[int | None] = []
        below = 0
        for index, count in enumerate(counts, stored[1]):
            below += count
            while len(found) < len(percents) and below * 100 >= total * percents[len(found)]:
                found.append(_middle(index))
        return found or [None] * len(percents)
