"""Histograms of milliseconds that add up across totals and give percentiles within 5%.

A stored histogram is a row of samples and blocks, so that SQL adds two by joining them. A sample
is one byte, its bucket. A block stands for many: 0xFF, the first bucket, the number of buckets,
and a little-endian 64-bit counter for each. Read as large integers, blocks add in one operation.
"""

import math
import struct
from bisect import bisect_left
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate

_EXACT_BELOW = 64
_PER_DOUBLING = 8
_BLOCK = 0xFF
_COUNTER_BYTES = 8
_ALL_COUNTERS = struct.Struct(f"<{_BLOCK}Q")


@lru_cache(8192)
def bucket(ms: int) -> int:
    if ms < _EXACT_BELOW:
        return ms
    return min(_BLOCK - 1, _EXACT_BELOW + int(_PER_DOUBLING * math.log2(ms / _EXACT_BELOW)))


def compacted(stored: bytes) -> bytes:
    """The same histogram as one block."""
    counts = _counts(stored)
    used = bytes(map(bool, counts))
    first = max(0, used.find(1))
    counts = counts[first : used.rfind(1) + 1]
    return bytes((_BLOCK, first, len(counts))) + struct.pack(f"<{len(counts)}Q", *counts)


def percentiles(stored: bytes, percents: Sequence[int]) -> list[int | None]:
    """The nearest-rank percentiles; None if there are no samples."""
    below = list(accumulate(_counts(stored)))
    return [
        _middle(bisect_left(below, below[-1] * percent / 100)) if below[-1] else None
        for percent in percents
    ]


def _counts(stored: bytes) -> list[int]:
    samples = bytearray()
    counters = done = 0
    while (block := stored.find(_BLOCK, done)) >= 0:
        samples += stored[done:block]
        first, buckets = stored[block + 1 : block + 3]
        done = block + 3 + buckets * _COUNTER_BYTES
        added = int.from_bytes(stored[block + 3 : done], "little")
        counters += added << (8 * _COUNTER_BYTES * first)
    counts = list(_ALL_COUNTERS.unpack(counters.to_bytes(_ALL_COUNTERS.size, "little")))
    for index in samples + stored[done:]:
        counts[index] += 1
    return counts


def _middle(index: int) -> int:
    if index < _EXACT_BELOW:
        return index
    low, high = (
        math.ceil(_EXACT_BELOW * 2 ** ((edge - _EXACT_BELOW) / _PER_DOUBLING))
        for edge in (index, index + 1)
    )
    return (low + high - 1) // 2
