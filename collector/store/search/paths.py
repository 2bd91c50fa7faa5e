"""A first test of a path in SQL, which is several times as fast as Python's on the usual payload.

SQLite does not step through arrays or strings as a query does, so it often has no verdict.
"""

import json
from collections.abc import Callable

from collector.query.payloads import NUMBER, shortest
from collector.query.tree import SIGNS, AtPath, Value
from collector.store.write.more_words import PLAIN_KEY

_ROUNDING = 1e-9  # Numbers that are closer than this share are left to Python's decimals.


def verdict(term: AtPath, document: str, bind: Callable[[Value], str]) -> str | None:
    """SQL that is true or false where it is certain, and else null."""
    if term.operator == "startswith" or not all(map(PLAIN_KEY.fullmatch, term.keys)):
        return None
    path = bind(".".join(["$", *term.keys]))
    if term.operator == "notnull":
        test = f"nullif(json_type({document}, {path}) != 'null', false)"
    elif term.operator == "exact":
        spellings = [json.dumps(term.value, ensure_ascii=False)]
        number = term.number()
        if number in ("true", "false", "null") or (
            NUMBER.fullmatch(number) and number == shortest(number)
        ):
            spellings.append(number)
        test = f"nullif({document} -> {path} in ({', '.join(map(bind, spellings))}), false)"
    else:
        value, bound = f"({document} ->> {path})", float(term.value)
        is_clear = f"abs({value} - {bind(bound)}) > {bind(abs(bound) * _ROUNDING)}"
        test = f"""iif(json_type({document}, {path}) in ('integer', 'real') and {is_clear},
          {value} {SIGNS[term.operator]} {bind(bound)}, null)"""
    return f"iif(json_valid({document}), {test}, null)"
