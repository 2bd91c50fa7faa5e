"""The parameters of canned queries, which reach SQL as one text each."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from collector import values
from collector.history import filters
from collector.history.database import as_json
from collector.history.filters import FilterError, parse_filters, parse_parameter, storable
from collector.history.schema import LAST_MS, first_seq
from datasette_plugins.history.connection import Fetched, Run

Given = Mapping[str, str | int | Sequence[str] | None]

_LISTS = ("queue", "name")
_RELATIVE = ("since_ms", "new_since_ms")


def _record(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 20) or int(text) > first_seq(LAST_MS):
        raise ValueError("the `record` of a row")
    return int(text)


_PARSERS: dict[str, Callable[[str], Any]] = {
    "limit": values.integer(0),
    "offset": values.integer(0),
    "step_ms": values.integer(0),
    "before": _record,
    "record": _record,
    "new_since_ms": filters.since_ms,
}


def as_texts(names: Sequence[str], given: Given) -> dict[str, str]:
    """One text for each name: empty if it is absent, a JSON array for a repeated list."""
    texts = {}
    for name in names:
        value = given.get(name)
        repeats = [str(value)] if isinstance(value, str | int) else value or ()
        distinct = list(dict.fromkeys(storable(text) for text in repeats if text))
        if len(distinct) < 2:
            texts[name] = "".join(distinct)
        elif name in _LISTS:
            texts[name] = as_json(getattr(parse_filters({name: distinct}), name) or [])
        else:
            raise FilterError(f"{name} is given more than once. Give it one value.")
    return texts


def parse(run: Run, name: str, text: str) -> Any:
    """A parameter's value, or None if it is empty."""
    if (name, text) not in run.parsed:
        if name in filters.PARAMETERS:
            value = getattr(parse_filters({name: text}), name)
        elif name in _PARSERS:
            value = parse_parameter(name, text, _PARSERS[name]) if text.strip() else None
        else:
            value = text or None
        run.parsed[name, text] = value
    return run.parsed[name, text]


def next_page(texts: Mapping[str, str], run: Run, fetched: Fetched) -> dict[str, str]:
    """The parameters that change for the next page, with relative times pinned."""
    if not fetched.has_more:
        return {}
    pinned = {name: parse(run, name, texts.get(name, "")) for name in _RELATIVE}
    # A time within 10^11 of the epoch would be read as relative again, and is before any job.
    changes = {
        name: ms if ms > filters.LONGEST_AGE_MS else 0
        for name, ms in pinned.items()
        if ms is not None
    }
    if "before" in texts:
        changes["before"] = fetched.rows[-1]["record"]
    else:
        changes["offset"] = (parse(run, "offset", texts.get("offset", "")) or 0) + len(fetched.rows)
    return {name: str(value) for name, value in changes.items()}
