"""Makes text and JSON fit a number of bytes, and says that it did."""

from typing import Any

from collector.redaction.exact_json import dump

MARK = "_hoofprint"
TRUE_SIZE = "_hoofprint_bytes"  # Not `bytes`, which may be one of the payload's own fields.

_OMISSION = "\n…\n"  # Stands for the middle of an error that was cut.
_LEAST_SHARE = 128  # Bytes. With less, a value that is cut would hold little but its mark.


def true_size(document: Any) -> int | None:
    """The bytes that a stored value had, if it was cut or withheld."""
    mark = document[0] if type(document) is list and document else document
    if type(mark) is not dict or MARK not in mark:
        return None
    size = str(mark.get(TRUE_SIZE, mark.get("bytes")))  # A withheld value has only the latter.
    return int(size) if size.isdecimal() else None


def own_fields(document: Any) -> Any:
    """A stored value without our marks. None if it was withheld, or cut as one text."""
    if true_size(document) is None:
        return document
    if type(document) is list:
        return document[1:]
    fields = {key: value for key, value in document.items() if key not in (MARK, TRUE_SIZE)}
    return fields if TRUE_SIZE in document and list(fields) != ["head"] else None


def cut_text(text: str, limit: int, size: int, *, keeps_end: bool = True) -> str:
    """A third of the room goes to the text's end, where a cause or a stack's frames may stand."""
    encoded = text.encode()
    if len(encoded) <= limit:
        return text
    mark = f" [cut from {size} bytes]"
    room = max(0, limit - len(mark))
    end = room // 3 - len(_OMISSION.encode()) if keeps_end else 0
    if end <= 0:
        return encoded[:room].decode(errors="ignore") + mark
    head, tail = encoded[: room - room // 3], encoded[-end:]
    return head.decode(errors="ignore") + _OMISSION + tail.decode(errors="ignore") + mark


def cut_json(value: Any, limit: int, size: int) -> str:
    """The largest values give way, and all that is left keeps its path."""
    mark = {MARK: "cut", TRUE_SIZE: size}
    kept = _fit(value, limit - len(dump(mark)) - len('"head":,'))
    if isinstance(kept, list):
        return dump([mark, *kept]).decode()
    return dump(mark | (kept if isinstance(kept, dict) else {"head": kept}) | mark).decode()


def _fit(value: Any, room: int) -> Any:
    size = len(dump(value))
    if size <= room:
        return value
    if isinstance(value, list):
        note = f"[cut from {len(value)} items]"
        kept = _share(_leading(value, room - len(note) - 3), room - len(note) - 3)
        return kept if len(kept) == len(value) else [*kept, note]
    if isinstance(value, dict):
        smallest_first = sorted(value.items(), key=lambda pair: len(dump(pair)))
        # As pairs they take a little more room than they will in the object.
        pairs = [pair for pair in smallest_first if len(dump(pair[0])) < room // 2]
        fitted = dict(_share(_leading(pairs, room), room))
        return {key: fitted[key] for key in value if key in fitted}
    text = value if isinstance(value, str) else dump(value).decode()
    note = f" [cut from {len(text.encode(errors='replace'))} bytes]"
    while text and (size := len(dump(text + note))) > room:
        text = text[: max(0, len(text) * room // size - 1)]
    return text + note


def _leading(items: list[Any], room: int) -> list[Any]:
    """As many as fit whole, or else as many as can each have a useful share."""
    least = max(1, room // _LEAST_SHARE)
    while len(items) > least and (size := len(dump(items))) > room:
        items = items[: max(least, min(len(items) - 1, len(items) * room // size))]
    return items


def _share(items: list[Any], room: int) -> list[Any]:
    """Small items stay whole, and the others share the rest evenly. A tuple is a key and value."""
    if len(dump(items)) <= room:
        return items
    room -= len("[]")
    fitted = {}
    by_size = sorted(enumerate(items), key=lambda placed: len(dump(placed[1])))
    for done, (place, item) in enumerate(by_size):
        share = room // (len(items) - done) - len(",")
        if isinstance(item, tuple):
            item = item[0], _fit(item[1], share - len(dump(item[0])) - len("[,]"))
        else:
            item = _fit(item, share)
        if (size := len(dump(item)) + len(",")) <= room:
            fitted[place], room = item, room - size
    return [fitted[place] for place in sorted(fitted)]
