"""The SQL functions for queries that people write or edit. docs/sql.md lists the public ones."""

from functools import partial
from typing import Any

import orjson

from collector.history import History
from collector.history.flows import MAX_TRACE_FINISHES as MAX_KEYS
from collector.model.keys import first_seq
from collector.model.record import storable
from collector.query.filters import PARAMETERS, FilterError, Filters
from collector.query.search import from_filters
from collector.store.database import as_json
from collector.store.read.connection import Connection
from collector.store.search import search
from collector.store.search.compiler import match_expression
from collector.store.search.searched_tables import ATTEMPTS, JOBS, UNFINISHED
from datasette_plugins.history.endpoints import ENDPOINTS, Arguments

_TABLES = {"jobs": JOBS, "unfinished_jobs": UNFINISHED, "failed_attempts": ATTEMPTS}


def register(connection: Connection, history: History) -> None:
    for parses in (newest_matches, query_matches, parameter):
        connection.add_function(parses.__name__, partial(parses, connection))
    for computes in (search_words, seq_at):
        connection.add_function(computes.__name__, computes)
    for answers in (route_rows, route_keys, route_statuses):
        connection.add_function(answers.__name__, partial(answers, history))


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


def route_rows(history: History, query: str, given: str) -> str:
    """The rows of a canned query's route, for a JSON object of its parameters."""
    return as_json(ENDPOINTS[query].read(history, _arguments(query, given)).rows)


def route_keys(history: History, query: str, given: str) -> str:
    rows = orjson.loads(route_rows(history, query, given))
    return as_json([int(row[ENDPOINTS[query].key]) for row in rows])


def route_statuses(history: History, query: str, given: str) -> str:
    return as_json(history.actions.error_statuses(_arguments(query, given).filters))


def _arguments(query: str, given: str) -> Arguments:
    return ENDPOINTS[query].parse({name: _text(text) for name, text in orjson.loads(given).items()})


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


def parameter(connection: Connection, query: str, name: str, text: object) -> Any:
    """A URL's parameter as a canned query's route would bind it."""
    value = _parse(connection, name, text, query)
    return as_json(value) if isinstance(value, tuple) else value


def _parse(connection: Connection, name: str, text: object, query: str = "search") -> Any:
    """Once per query, so that "the last hour" starts at the same instant wherever it is used."""
    key = (name, _text(text))
    if key not in connection.memo:
        connection.memo[key] = ENDPOINTS[query].value(*key)
    return connection.memo[key]


def _text(value: object) -> str:
    return "" if value is None else str(value)
