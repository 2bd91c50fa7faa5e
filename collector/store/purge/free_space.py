"""Finding the bytes of a SQLite file that hold nothing now, and so may hold deleted text.

This follows "Database File Format" in SQLite's manual. A file with `auto_vacuum` has pointer maps,
which say what each page is. A page that does not fit its entry there counts as damage.
"""

import os
import struct
from collections.abc import Iterator

from collector.store.database import PAGE_SIZE

_FREE, _FIRST_OVERFLOW, _LATER_OVERFLOW = 2, 3, 4
_ROOT, _BRANCH = 1, 5
_INDEX_INTERIOR, _TABLE_INTERIOR, _INDEX_LEAF, _TABLE_LEAF = 2, 5, 10, 13
_HEADER_BYTES = {_INDEX_INTERIOR: 12, _TABLE_INTERIOR: 12, _INDEX_LEAF: 8, _TABLE_LEAF: 8}
_PAGES_PER_MAP = PAGE_SIZE // 5
_LOCK_PAGE = 2**30 // PAGE_SIZE + 1  # SQLite never uses it.
_OVERFLOW_BYTES = PAGE_SIZE - 4
_LEAST_LOCAL = (PAGE_SIZE - 12) * 32 // 255 - 23
_MOST_LOCAL_IN_TABLE = PAGE_SIZE - 35
_MOST_LOCAL_IN_INDEX = (PAGE_SIZE - 12) * 64 // 255 - 23
_ZEROS = bytes(PAGE_SIZE)

_Span = tuple[int, int]  # Within a page: the first byte, and the first beyond it.


class DamagedPageError(Exception):
    pass


def has_known_layout(file: int) -> bool:
    """Hoofprint's own: this page size, no reserved bytes, and pointer maps."""
    page_size, reserved, largest_root = struct.unpack_from(">16xH2xB31xI", os.pread(file, 100, 0))
    return page_size == PAGE_SIZE and not reserved and bool(largest_root)


def leftovers(file: int, page_count: int) -> Iterator[tuple[int, int]]:
    """The offset and length of each unused span that is not all zeros.

    The file must hold every commit, and must not change meanwhile.
    """
    for number, page, spans in _unused(file, page_count):
        for start, end in spans:
            _expect(0 <= start <= end <= PAGE_SIZE, number)
            if not _ZEROS.startswith(page[start:end]):
                yield (number - 1) * PAGE_SIZE + start, end - start


def _unused(file: int, page_count: int) -> Iterator[tuple[int, bytes, list[_Span]]]:
    free_from = _free_pages(file, page_count)
    first_overflows, next_overflow = {}, {}
    for number, kind, parent in _pointer_maps(file, page_count):
        _expect((kind == _FREE) == (number in free_from), number)
        if kind in (_ROOT, _BRANCH):
            page = _read(file, number)
            yield number, page, _between_cells(number, page)
        elif kind == _FREE:
            yield number, _read(file, number), [(free_from[number], PAGE_SIZE)]
        elif kind == _FIRST_OVERFLOW:
            first_overflows[number] = parent
        else:
            _expect(kind == _LATER_OVERFLOW, number)
            next_overflow[parent] = number
    for parent in set(first_overflows.values()):
        for number, size in _overflows(_read(file, parent)):
            _expect(first_overflows.get(number) == parent, parent)
            while number in next_overflow and size > _OVERFLOW_BYTES:
                number, size = next_overflow[number], size - _OVERFLOW_BYTES
            last = _read(file, number)
            _expect(not any(last[:4]), number)
            yield number, last, [(4 + size, PAGE_SIZE)]


def _pointer_maps(file: int, page_count: int) -> Iterator[tuple[int, int, int]]:
    """Each page's number, kind and parent. The first page holds only the schema."""
    for map_number in range(2, page_count + 1, _PAGES_PER_MAP + 1):
        entries = struct.iter_unpack(">BI", _read(file, map_number)[: 5 * _PAGES_PER_MAP])
        numbers = range(map_number + 1, page_count + 1)
        for number, (kind, parent) in zip(numbers, entries, strict=False):
            if number != _LOCK_PAGE:
                yield number, kind, parent


def _free_pages(file: int, page_count: int) -> dict[int, int]:
    """For each, where its unused part begins. A trunk page begins with a list of others."""
    free_from: dict[int, int] = {}
    (trunk,) = struct.unpack_from(">I", _read(file, 1), 32)
    while trunk:
        _expect(trunk <= page_count and trunk not in free_from, trunk)
        page = _read(file, trunk)
        following, count = struct.unpack_from(">II", page)
        _expect(8 + 4 * count <= PAGE_SIZE, trunk)
        free_from |= dict.fromkeys(struct.unpack_from(f">{count}I", page, 8), 0)
        free_from[trunk] = 8 + 4 * count
        trunk = following
    return free_from


def _between_cells(number: int, page: bytes) -> list[_Span]:
    """The gap before a b-tree page's cells, and the free blocks among them."""
    kind, block, cells, end = struct.unpack_from(">BHHH", page)
    _expect(kind in _HEADER_BYTES, number)
    spans = [(_HEADER_BYTES[kind] + 2 * cells, end)]
    while block:
        _expect(end <= block <= PAGE_SIZE - 4, number)
        following, size = struct.unpack_from(">HH", page, block)
        end = block + size
        spans.append((block + 4, end))
        block = following
        _expect(size >= 4, number)
    return spans


def _overflows(page: bytes) -> Iterator[tuple[int, int]]:
    """The first page and the size of each overflow of this page's cells that ends within a page."""
    kind, _, cells = struct.unpack_from(">BHH", page)
    most_local = _MOST_LOCAL_IN_TABLE if kind == _TABLE_LEAF else _MOST_LOCAL_IN_INDEX
    for cell in struct.unpack_from(f">{cells}H", page, _HEADER_BYTES[kind]):
        size, at = _varint(page, cell + 4 * (kind == _INDEX_INTERIOR))
        if kind == _TABLE_LEAF:
            _, at = _varint(page, at)
        # A cell keeps what would not fill a last page, unless that is too much for it.
        if (
            size > most_local
            and (size - _LEAST_LOCAL) % _OVERFLOW_BYTES > most_local - _LEAST_LOCAL
        ):
            yield struct.unpack_from(">I", page, at + _LEAST_LOCAL)[0], size - _LEAST_LOCAL


def _varint(page: bytes, at: int) -> tuple[int, int]:
    """The number at this place, and the place after it."""
    value = 0
    for place in range(at, at + 8):
        value = value << 7 | page[place] & 0x7F
        if page[place] < 0x80:
            return value, place + 1
    return value << 8 | page[at + 8], at + 9


def _read(file: int, number: int) -> bytes:
    page = os.pread(file, PAGE_SIZE, (number - 1) * PAGE_SIZE)
    _expect(len(page) == PAGE_SIZE, number)
    return page


def _expect(condition: bool, number: int) -> None:
    if not condition:
        raise DamagedPageError(f"page {number} is malformed")
