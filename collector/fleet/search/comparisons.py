"""Comparing a field with values that were typed, by SQLite's rules for text and numbers."""

from collector.fleet.search import patterns
from collector.fleet.search.bound import Bound
from collector.query.payloads import NUMBER
from collector.query.tree import SIGNS, Compare, OneOf, Value

_LARGEST = 2**63 - 1


def condition(bind: Bound, column: str, is_number: bool, term: OneOf | Compare) -> str:
    """It is null where the column is null, unless it asks about that."""
    if isinstance(term, OneOf):
        return _among(bind, column, is_number, term.values)
    text = f"toString({column})" if is_number else column
    match term.operator:
        case "isnull":
            return f"{column} is null"
        case "prefix":
            return f"startsWith({text}, {bind(_text(term.value))})"
        case "glob":
            return f"match({text}, {bind(patterns.glob(_text(term.value)))})"
        case "like":
            # SQLite's `like` has no escape character, and ignores the case of ASCII letters only.
            pattern = _text(term.value).replace("\\", "\\\\")
            return f"lower({text}) like lower({bind(pattern)})"
    if not is_number:
        return f"{column} {SIGNS[term.operator]} {bind(_text(term.value))}"
    number = _number(term.value)
    type = "Int64" if isinstance(number, int) else "Float64"
    return f"{column} {SIGNS[term.operator]} {bind(number, type)}"


def _among(bind: Bound, column: str, is_number: bool, given: tuple[Value, ...]) -> str:
    known = [value for value in given if value is not None]
    if not is_number:
        return f"({column} in {bind(list(map(_text, known)), 'Array(String)')})"
    whole = [number for number in map(_number, known) if isinstance(number, int)]
    return f"({column} in {bind(whole, 'Array(Int64)')})"


def _text(value: Value) -> str:
    return str(int(value) if isinstance(value, bool) else value)


def _number(value: Value) -> int | float:
    """Text that is no number sorts after every number."""
    text = _text(value).strip()
    if not NUMBER.fullmatch(text):
        return float("inf")
    if abs(number := float(text)) >= _LARGEST or not number.is_integer():
        return number
    return int(text) if text.lstrip("-").isdigit() else int(number)
