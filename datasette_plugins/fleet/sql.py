"""Running a person's SQL on ClickHouse, so that it can only read the history, and only so much.

ClickHouse's `readonly` stops writes, but not every function that reads a file or calls a server.
So ClickHouse first parses the text and writes it out again, without comments or escapes in names,
and that form is checked and run.
"""

import json
import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

from collector.fleet.connection import ClickHouse, ClickHouseError
from collector.history.page import MAX_PAGE_BYTES
from datasette_plugins.refusal import Refusal

MAX_ROWS = 1000
_MAX_COLUMNS = 200
_MAX_ERROR_LENGTH = 600  # A syntax error lists every word that could have followed.
_TOKEN = re.compile(r"""'(?:[^'\\]|\\.)*'|`(?:[^`\\]|\\.)*`|\w+|\S""", re.DOTALL)
_SELECT = re.compile(r"[(\s]*(SELECT|WITH)\b")
# The table functions that only make rows up. `format` is also an ordinary function.
_HARMLESS = {"numbers", "zeros", "values", "generate_series", "generateseries", "format"}
# Ordinary functions that reach files, servers or other databases. A function can be passed by its
# name alone, so these count without brackets too.
_REACHES_OUT = re.compile(
    r"file|catboostEvaluate|hasColumnInTable|(dict|join|ai)[A-Z]\w*|get(Server|ClientHTTP)\w*"
)
# ClickHouse lists its own databases only to some users, but lets all read parts of them.
_NAMES = """
    select 'function', lower(name) from system.table_functions
    union all select 'database', name from system.databases where name != currentDatabase()
    union all select 'database', arrayJoin(['system', 'information_schema', 'INFORMATION_SCHEMA'])
"""
# The user may not be allowed to set limits, so the statement itself bounds what comes back.
_BOUNDED = f"""
    select if(sum(length(_line)) over (rows unbounded preceding) <= {MAX_PAGE_BYTES}, _line, '')
    from (
      select toValidUTF8(formatRow('JSONCompactEachRow', *)) as _line
      from (%s) limit {MAX_ROWS + 1}
    )
"""


class Result(NamedTuple):
    columns: list[str]
    rows: list[list[Any]]
    truncated: bool


def run(store: ClickHouse, sql: str) -> Result:
    """Raises a Refusal for a query that is wrong or not allowed."""
    try:
        [(select,)] = store.tuples("select formatQuerySingleLine({sql:String})", sql=sql)
        for problem in _problems(store, select):
            raise Refusal(400, problem)
        columns = [name for name, *_ in store.tuples(f"describe ({select})")]
        if len(columns) > _MAX_COLUMNS:
            raise Refusal(400, f"The result has over {_MAX_COLUMNS} columns. Select fewer.")
        lines = store.tuples(_BOUNDED % select)
    except ClickHouseError as error:
        if not error.name:  # It is away.
            raise
        cause = error.cause.partition(": In scope SELECT formatQuerySingleLine(")[0]
        raise Refusal(400, cause[:_MAX_ERROR_LENGTH]) from error
    rows = [json.loads(line) for (line,) in lines[:MAX_ROWS] if line]
    return Result(columns, rows, truncated=len(rows) < len(lines))


def _problems(store: ClickHouse, select: str) -> Iterator[str]:
    if not _SELECT.match(select):
        yield "Only one SELECT can be run here."
    foreign = set(map(tuple, store.tuples(_NAMES)))
    for token, following in pairwise([*_TOKEN.findall(select), ""]):
        name = token.strip("`")
        is_table_function = following == "(" and ("function", name.lower()) in foreign
        if token in ("SETTINGS", "FORMAT", "OUTFILE") and following != "(":
            yield f"A query cannot have a clause with {token} here. Leave it out."
        elif _REACHES_OUT.fullmatch(name) or (is_table_function and name.lower() not in _HARMLESS):
            yield f"A query cannot use {name} here, since that can read outside the history."
        elif following == "." and ("database", name) in foreign:
            yield f"A query cannot read the database {name} here, only the history's."
