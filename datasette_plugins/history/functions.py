"""The SQL functions for queries that people write or edit. docs/sql.md lists the public ones."""

from functools import partial
from typing import Any

import orjson

from collector.history.facets import DEFAULT_FIELD, MAX_VALUES
from collector.history.suspects import Selection
from collector.model.keys import first_seq
from collector.model.record import storable
from collector.query.filters import PARAMETERS, FilterError, Filters
from collector.query.tree import from_filters
from collector.store.database import as_json
from collector.store.read.connection import Connection
from collector.store.read.facets import SqliteFacets
from collector.store.read.functions import MAX_KEYS
from collector.store.read.suspects import SqliteSuspects
from collector.store.search import search
from collector.store.search.compiler import match_expression
from collector.store.search.searched_tables import ATTEMPTS, JOBS, UNFINISHED
from datasette_plugins.history import parameters

_TABLES = {"jobs": JOBS, "unfinished_jobs": UNFINISHED, "failed_attempts": ATTEMPTS}


def register(connection: Connection) -> None:
    for parses in (newest_matches, query_matches, facet_rows, suspect_rows, parameter, page_size):
        connection.add_function(parses.__name__, partial(parses, connection))
    for computes in (search_words, seq_at):
        connection.add_function(computes.__name__, computes)


def newest_matches(
    connection: Connection, given: str, limit: int, before: int | None = None
) -> str:
    """The keys of the newest rows that match a JSON object of search parameters."""
    filters = _filters(connection, given)
    if not 0 < limit <= MAX_KEYS:
        raise FilterError(f"newest_matches takes a limit from 1 to {MAX_KEYS}.")
    return as_json(search.newest(connection.db, filters, limit, before))


def query_matches(connection: Connection, query: object, limit: int, table: str = "jobs") -> str:
    """The keys of a table's newest rows that match a query."""
    if table not in _TABLES:
        raise FilterError(f"query_matches searches {', '.join(_TABLES)}, not {table!r}.")
    if not 0 < limit <= MAX_KEYS:
        raise FilterError(f"query_matches takes a limit from 1 to {MAX_KEYS}.")
    tree = from_filters(Filters(query=_parse(connection, "query", query)))
    return as_json(list(search.matches(connection.db, _TABLES[table], tree, limit)))


def facet_rows(
    connection: Connection, given: str, field: str | None, limit: int, offset: int | None
) -> str:
    field, filters = field or DEFAULT_FIELD, _filters(connection, given)
    facets = SqliteFacets(connection).count(filters, [field], min(limit, MAX_VALUES), offset or 0)
    return as_json(facets[field].rows)


def suspect_rows(connection: Connection, given: str, selection: Selection | None) -> str:
    filters = _filters(connection, given)
    return as_json(SqliteSuspects(connection).find(filters, selection or "failed").rows)


def _filters(connection: Connection, given: str) -> Filters:
    parsed = {}
    for name, text in orjson.loads(given).items():
        if name not in PARAMETERS:
            raise FilterError(f"newest_matches takes {', '.join(PARAMETERS)}, not {name!r}.")
        parsed[name] = _parse(connection, name, as_json(text) if isinstance(text, list) else text)
    return Filters(**parsed)


def search_words(text: object) -> str:
    return match_expression(storable(_text(text)))


def seq_at(time_ms: float) -> int:
    return first_seq(int(time_ms))


def parameter(connection: Connection, name: str, text: object) -> Any:
    """A URL's parameter as the history reader would bind it."""
    value = _parse(connection, name, text)
    return as_json(value) if isinstance(value, tuple) else value


def page_size(connection: Connection, text: object, default: int, maximum: int) -> int:
    return parameters.page_size(_parse(connection, "limit", text), default, maximum)


def _parse(connection: Connection, name: str, text: object) -> Any:
    """Once per query, so that "the last hour" starts at the same instant wherever it is used."""
    key = (name, _text(text))
    if key not in connection.memo:
        connection.memo[key] = parameters.parse(name, dict([key]))
    return connection.memo[key]


def _text(value: object) -> str:
    return "" if value is None else str(value)
