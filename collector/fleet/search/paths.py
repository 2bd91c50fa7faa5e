"""The values at a path of a payload or a result, in SQL. query/payloads.py has the meaning.

A value is its JSON text here, in which ClickHouse writes a number in its shortest form.
"""

from collections.abc import Sequence

from collector.fleet.search.bound import Bound
from collector.query.payloads import NUMBER
from collector.query.tree import SIGNS, AtPath

_MOST_NESTED_ARRAYS = 64
# ClickHouse refuses a whole document for half a surrogate pair, which a cut string may end in, or
# for a NaN, and before 26.9 for an integer beyond 64 bits. It also respells exponents. A document
# that may have any of these is rewritten first.
_SURROGATE = r"\\u[dD][89a-fA-F][0-9a-fA-F]{2}"
_LONG_INTEGER = "(?:-9[0-9]{18}|[0-9]{20,})"
_IS_UNUSUAL = rf"{_SURROGATE}|(?:[0-9][eE][-+]?[0-9]+|{_LONG_INTEGER})\s*[,\]}}]|NaN|Infinity"
_UNUSUAL_NUMBER = rf"^-?(?:[0-9.]+[eE]|{_LONG_INTEGER}$|NaN|Infinity)"
_JSON_TOKEN = r'(?s)"(?:[^"\\]|\\.)*"|[-+.\w]+|.'
_TEXT = """if(startsWith(v, '"'), JSONExtractString(v), v)"""
_IS_SCALAR = "left(v, 1) not in ('', '[', '{')"


def scalars(bind: Bound, document: str, keys: Sequence[str]) -> str:
    """An array with the text of each different value that is no object or array."""
    values = _elements(_found(bind, document, keys))
    return f"arrayDistinct(arrayMap(v -> {_TEXT}, arrayFilter(v -> {_IS_SCALAR}, {values})))"


def condition(bind: Bound, document: str, terms: Sequence[AtPath]) -> str:
    """One of these terms holds. They share a path, which is long to write and so is walked once."""
    found = _found(bind, document, terms[0].keys)
    if terms[0].operator == "notnull":
        return f"arrayExists(v -> v not in ('', 'null'), {found})"
    tests = " or ".join(_test(bind, term) for term in terms)
    return f"arrayExists(v -> {_IS_SCALAR} and ({tests}), {_elements(found)})"


def _test(bind: Bound, term: AtPath) -> str:
    wanted = bind(term.value)
    if term.operator == "exact":
        number = bind(term.number())
        test = f"""if(startsWith(v, '"'), JSONExtractString(v) = {wanted}, v = {number})"""
    elif term.operator == "startswith":
        test = f"v not in ('true', 'false', 'null') and startsWith({_TEXT}, {wanted})"
    else:
        is_number = f"match({_TEXT}, {bind(f'^{NUMBER.pattern}$')})"
        test = f"{is_number} and {_amount(_TEXT)} {SIGNS[term.operator]} {_amount(wanted)}"
    return test


def _amount(text: str) -> str:
    """The decimal decides between long numbers that are the same float."""
    return f"(toFloat64OrZero({text}), toDecimal256OrZero({text}, 30))"


def _found(bind: Bound, document: str, keys: Sequence[str]) -> str:
    """An array of the values at the path, in which '' stands for a missing one."""
    is_index = f"match(step, {bind('^[0-9]{1,9}$')})"
    inner = """if(startsWith(v, '['),
      JSONExtractRaw(v, toInt64OrZero(step) + 1), JSONExtractRaw(v, step))"""
    holders = f"if({is_index}, outer, {_elements(_opened(bind, 'outer'))})"
    return f"""arrayFold(
      (outer, step) -> arrayMap(v -> {inner}, {_opened(bind, holders)}),
      {bind(list(keys), "Array(String)")}, [{_readable(bind, document)}])"""


def _opened(bind: Bound, values: str) -> str:
    """The values, with each string that holds JSON replaced by that JSON."""
    text = _readable(bind, "JSONExtractString(v)")
    opened = f"arrayMap(text -> if(isValidJSON(text), text, v), [{text}])[1]"
    return f"""arrayMap(v -> if(left(v, 2) in ('"{{', '"['), {opened}, v), {values})"""


def _elements(values: str) -> str:
    """The values, with each array replaced by its elements until there is none."""
    depth = "arrayMax(v -> startsWith(v, '[') * countSubstrings(v, '['), given)"
    opened = "arrayMap(v -> if(startsWith(v, '['), JSONExtractArrayRaw(v), [v]), open)"
    return f"""arrayMap(given -> arrayFold((open, _) -> arrayFlatten({opened}),
      range(least({depth}, {_MOST_NESTED_ARRAYS})), given), [{values}])[1]"""


def _readable(bind: Bound, document: str) -> str:
    replacement = bind("\ufffd")
    token = f"""multiIf(match(t, {bind(_UNUSUAL_NUMBER)}), concat('"', t, '"'),
      isValidJSON(t), t, replaceRegexpAll(t, {bind(_SURROGATE)}, {replacement}))"""
    tokens = f"extractAll({document}, {bind(_JSON_TOKEN)})"
    rewritten = f"arrayStringConcat(arrayMap(t -> {token}, {tokens}))"
    return f"if(match({document}, {bind(_IS_UNUSUAL)}), {rewritten}, {document})"
