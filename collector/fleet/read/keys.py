"""A row's key in a fleet: its `seq` and then its `file`, since `seq` is unique in one file only."""

from collections.abc import Iterable

FILE_BITS = 32
# The key as text in SQL, for `record` and `key`. It is too large for 64 bits.
KEY_TEXT = f"toString(bitShiftLeft(toInt128(seq), {FILE_BITS}) + file)"
# Its values come from `among`. Each key takes 30 bytes of the 128 KiB that a parameter may have.
AMONG_KEYS = "(seq, file) in {keys:Array(Tuple(Int64, UInt32))}"
MAX_KEYS = 4000


def join(seq: int, file: int) -> int:
    return seq << FILE_BITS | file


def split(key: int) -> tuple[int, int]:
    """The `seq` and the `file`."""
    return divmod(key, 1 << FILE_BITS)


def among(keys: Iterable[int]) -> list[tuple[int, int]]:
    """The value for AMONG_KEYS, of up to MAX_KEYS keys."""
    return list(map(split, keys))
