"""Histograms of milliseconds that add up across totals and give percentiles within 5%.

A stored histogram is a row of samples and blocks, so that SQL adds two by joining them. A sample
is one byte, its bucket. A block is 0xFF, a power p, the first bucket, the number of buckets, and
for each a byte that counts its samples in units of 256 to the p.
"""

import struct
from bisect import bisect_left
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from math import ceil

_BLOCK = 0xFF
_COUNTER_BYTES = 8
_ALL_COUNTERS = struct.Struct(f"<{_BLOCK}Q")


def _bounds() -> tuple[list[int], list[int]]:
    """Each bucket's middle and last value. No value differs from its middle by more than a 21st."""
    middles, lasts = [0], [0]
    while len(middles) < _BLOCK:
        middles.append((lasts[-1] + 1) * 22 // 21)
        lasts.append(middles[-1] * 21 // 20)
    return middles, lasts[:-1]  # The last bucket starts at some years, and has no end.


_MIDDLES, _LASTS = _bounds()
FIRSTS = [0, *(last + 1 for last in _LASTS)]  # The least value of each bucket.


@lru_cache(8192)
def bucket(ms: int) -> int:
    return bisect_left(_LASTS, ms)


def compacted(stored: bytes) -> bytes:
    """The same histogram in as few blocks as its greatest count needs."""
    return of_counts(counts(stored))


def of_counts(counts: Sequence[int]) -> bytes:
    """The histogram that has these counts, one for each bucket."""
    counters = _ALL_COUNTERS.pack(*counts)
    blocks = b""
    for power in range(_COUNTER_BYTES):
        digits = counters[power::_COUNTER_BYTES].rstrip(b"\0")
        if used := digits.lstrip(b"\0"):
            blocks += bytes((_BLOCK, power, len(digits) - len(used), len(used))) + used
    return blocks


def percentiles(stored: bytes, percents: Sequence[int]) -> list[int | None]:
    """The nearest-rank percentiles; None if there are no samples."""
    if stored and _BLOCK not in stored:  # A rare name has only samples, and there may be thousands.
        ranked = sorted(stored)
        return [_MIDDLES[ranked[ceil(len(ranked) * percent / 100) - 1]] for percent in percents]
    below = list(accumulate(counts(stored)))
    return [
        _MIDDLES[bisect_left(below, below[-1] * percent / 100)] if below[-1] else None
        for percent in percents
    ]


def counts(stored: bytes) -> list[int]:
    """How many samples each bucket has."""
    samples = bytearray()
    counters = done = 0  # All counters in one large integer, so that a block adds in one operation.
    while (block := stored.find(_BLOCK, done)) >= 0:
        samples += stored[done:block]
        power, first, buckets = stored[block + 1 : block + 4]
        done = block + 4 + buckets
        spread = bytearray(_COUNTER_BYTES * buckets)
        spread[power::_COUNTER_BYTES] = stored[block + 4 : done]
        counters += int.from_bytes(spread, "little") << (8 * _COUNTER_BYTES * first)
    found = list(_ALL_COUNTERS.unpack(counters.to_bytes(_ALL_COUNTERS.size, "little")))
    for index in samples + stored[done:]:
        found[index] += 1
    return found
