"""Sparing the engine the statements that it has answered already."""

from contextlib import contextmanager
from unittest import mock


@contextmanager
def at_rest(fleet):
    """For a fleet that nothing writes to. Its pages ask mostly the same, so each is run once."""
    run, replies = fleet.engine.run, {}

    def run_once(user, fields, statement):
        if fields.get("database") != fleet.database:
            return run(user, fields, statement)
        assert user == "reader"
        key = statement, frozenset(item for item in fields.items() if item[0] != "query_id")
        if key not in replies:
            replies[key] = run(user, fields, statement)
        return replies[key]

    with mock.patch.object(fleet.engine, "run", run_once):
        yield
