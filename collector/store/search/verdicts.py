"""A first test of a payload in SQL, which is several times as fast as Python's.

Each is true or false where it is certain, and else null. SQLite does not fold text, and does not
step through arrays or strings as a query does.
"""

import json
from collections.abc import Callable

from collector.query.omissions import LONG_STRING
from collector.query.payloads import NUMBER, shortest
from collector.query.tree import AtPath, Value, Words
from collector.store.write.more_words import PLAIN_KEY

_ROUNDING = 1e-9  # Numbers that are closer than this share are left to Python's decimals.


def of_words(term: Words, payload: str, bind: Callable[[Value], str]) -> str:
    """A word that most jobs have, and that a query therefore negates, mostly starts a string."""
    word, *more = term.phrase.tokens
    if more or term.field != "any" or not (term.phrase.is_prefix and word.isascii()):
        return "null"
    starts_string = bind(f'%"{word}%')
    return f"nullif({payload} like {starts_string} and length({payload}) < {LONG_STRING}, false)"


def of_path(term: AtPath, document: str, bind: Callable[[Value], str]) -> str:
    if term.operator == "startswith" or not all(map(PLAIN_KEY.fullmatch, term.keys)):
        return "null"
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
        test = _comparison(term, document, path, bind)
    return f"iif(json_valid({document}), {test}, null)"


def _comparison(term: AtPath, document: str, path: str, bind: Callable[[Value], str]) -> str:
    bound = float(term.value)
    margin = abs(bound) * _ROUNDING + 1e-300
    below = f"between -9e999 and {bind(bound - margin)}"
    above = f"between {bind(bound + margin)} and 9e999"
    passes, fails = (above, below) if term.operator in ("gt", "gte") else (below, above)
    value = f"{document} ->> {path}"
    number = f"case when {value} {fails} then false when {value} {passes} then true end"
    # Without a backslash no string holds a key, so the tree has all that the path could lead to.
    in_tree = f"""select 1 from json_tree({document})
    where key = {bind(term.keys[-1])} and (value {fails}) is not true"""
    return f"""case json_type({document}, {path})
      when 'integer' then {number} when 'real' then {number}
      when 'text' then nullif({value} glob '[-0-9]*', true)
      else nullif({document} like '%\\%' or exists({in_tree}), true)
    end"""
