"""Filters on a column as Datasette writes them, such as `attempts__gte=3`, as query trees."""

import json
import re
from collections.abc import Callable, Collection

from collector.model.record import storable
from collector.query.filters import MAX_QUERY_LENGTH, PARAMETERS, FilterError
from collector.query.tree import AllOf, Compare, Not, OneOf, Operator, Query

_MOST_DIGITS = 18


def column_filter(name: str, text: str, fields: Collection[str]) -> Query:
    field, suffix = name.rsplit("__", 1) if "__" in name else (name, "exact")
    operator = _NEGATIONS.get(suffix, suffix)
    if field not in fields or operator not in _TERMS:
        raise FilterError(
            f"{field[:80]!r} is no filter. Use {', '.join(PARAMETERS)} "
            "or a column of the jobs table."
        )
    if len(text) > MAX_QUERY_LENGTH:
        raise FilterError(f"{name} takes up to {MAX_QUERY_LENGTH} characters.")
    term = _TERMS[operator](field, text)
    # As in SQL, an unknown value meets neither a filter nor its opposite.
    return term if operator == suffix else AllOf((Not(Compare(field, "isnull")), Not(term)))


def has_element(field: str, text: str) -> Query:
    """The field is a compact JSON array with this string."""
    literal = re.sub(r"[*?[]", r"[\g<0>]", json.dumps(text, ensure_ascii=False))
    return Compare(field, "glob", f"*[[,]{literal}[],]*")


def is_filled(field: str) -> Query:
    return Compare(field, "glob", "?*")


def _ordered(operator: Operator) -> Callable[[str, str], Query]:
    def term(field: str, text: str) -> Query:
        if text.isdecimal() and len(text) > _MOST_DIGITS:
            raise FilterError(
                f"The number for {field} is too large. Give one of up to {_MOST_DIGITS} digits."
            )
        return Compare(field, operator, int(text) if text.isdecimal() else text)

    return term


def _listed(text: str) -> tuple[str, ...]:
    if not text.startswith("["):
        return tuple(item.strip() for item in text.split(","))
    try:
        items = json.loads(text, parse_int=str, parse_float=str)
        if not all(isinstance(item, str) for item in items):
            raise ValueError("a list may hold only strings and numbers")
    except (ValueError, RecursionError) as error:
        raise FilterError(f"A column filter's value is malformed: {error}.") from None
    return tuple(map(storable, items))


_TERMS: dict[str, Callable[[str, str], Query]] = {
    "exact": lambda field, text: Compare(field, "exact", text),
    **{operator: _ordered(operator) for operator in ("gt", "gte", "lt", "lte")},
    "in": lambda field, text: OneOf(field, _listed(text)),
    "like": lambda field, text: Compare(field, "like", text),
    "contains": lambda field, text: Compare(field, "like", f"%{text}%"),
    "startswith": lambda field, text: Compare(field, "like", f"{text}%"),
    "endswith": lambda field, text: Compare(field, "like", f"%{text}"),
    "glob": lambda field, text: Compare(field, "glob", text),
    "date": lambda field, text: Compare(field, "prefix", text),
    "arraycontains": has_element,
    "isnull": lambda field, _: Compare(field, "isnull"),
    "isblank": lambda field, _: Not(is_filled(field)),
}
_NEGATIONS = {
    **{f"not{operator}": operator for operator in ("in", "like")},
    **{f"not{value}": f"is{value}" for value in ("null", "blank")},
    **{"not": "exact", "arraynotcontains": "arraycontains"},
}
