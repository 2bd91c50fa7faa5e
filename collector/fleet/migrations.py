"""Bring the tables of any earlier format to the definitions in schema.py, with their rows.

A new table, column, index, projection or view needs only its definition, and so does a change to a
view or to a column's alias. Whatever is no longer defined has to be named in `REMOVED`, so that
nothing which an operator added is dropped. A changed index or projection gets a new name.

Every statement may be repeated, and the format is written last. So a shipper may be killed at any
point, and several may migrate at once.
"""

from collections.abc import Iterator

from collector.fleet import regrouping, schema
from collector.fleet.connection import ClickHouse
from collector.fleet.schema import FORMAT, TABLES, Table
from collector.fleet.search.searched_tables import folded
from collector.store.migrations.format_3.incidents import reworded

# What a release had and today's tables have not: "index …", "projection …" or "column …".
REMOVED = {
    "jobs": ["column released_group", "index by_word", "projection hours"],
    "attempts": ["column released_group", "index by_word"],
    "unfinished": ["column released_group", "index by_word"],
}
RENAMED = {"incidents": ["summary to wording", "url to selection"]}
# Rows from a file of format 1 have no `more_words`, and their trace only in the options.
_TRACE = "substring(JSONExtractString(JSONExtractString(opts, 'tm'), 'traceparent'), 4, 32)"
# As in the file's migration, a guess of which of their runs threw becomes `unknown`.
_SETBACK = """'"(?:retried|delayed)"'"""
_IS_GUESS = f"""(match(runs, '"retried"') and match(runs, '"delayed"')
or attempts between 2 and countMatches(runs, {_SETBACK}))"""
_ADD_WORDS = f"""update otel_trace_id = {_TRACE},
runs = if({_IS_GUESS}, replaceRegexpAll(runs, {_SETBACK}, '"unknown"'), runs),
unknown_runs = if({_IS_GUESS}, countMatches(runs, {_SETBACK}), 0),
more_words = {folded("result")} || ' ' || lower({_TRACE}) where more_words is null"""


def migrate(store: ClickHouse) -> None:
    schema.check_server(store)
    store.create_database()
    if schema.stored_format(store) < FORMAT:
        for statement in statements(store, _existing_tables(store)):
            store.execute(statement)
        if days := schema.ttl_days(store):  # For the tables that are new.
            for statement in schema.ttl_statements(store, days):
                store.execute(statement)
        _reword_incidents(store)
        regrouping.migrate(store)
        schema.put(store, "format", FORMAT, version=FORMAT)


def statements(store: ClickHouse, existing: list[str]) -> Iterator[str]:
    for name in existing:
        yield from _alterations(store, name, TABLES[name])
    yield from schema.statements(store)
    # Last, since a table cannot drop anything while it is being rebuilt.
    if "jobs" in existing:
        yield f"alter table {store.stored('jobs')} {_ADD_WORDS} {_IN_THE_BACKGROUND}"
    for name in existing:
        parts = TABLES[name].parts()
        builds = [f"materialize {kind} {part}" for kind, part, _ in parts if kind != "column"]
        if builds:
            # Nobody waits for it: until it is done, ClickHouse reads the old rows themselves.
            yield f"alter table {store.stored(name)} {', '.join(builds)} {_IN_THE_BACKGROUND}"


_IN_THE_BACKGROUND = "settings mutations_sync = 0, alter_sync = 0"


def _reword_incidents(store: ClickHouse) -> None:
    """A row of format 1 has no severity."""
    if rows := store.rows("select * from incidents final where severity = ''"):
        store.add("incidents", [r | reworded(r) | {"version": r["version"] + 1} for r in rows])
        store.execute(f"optimize table {store.stored('incidents')} final")


def _existing_tables(store: ClickHouse) -> list[str]:
    names = {name for (name,) in store.tuples("show tables")}
    return [name for name in TABLES if name in names]


def _alterations(store: ClickHouse, name: str, table: Table) -> Iterator[str]:
    """Columns change between the indexes and projections that go and those that come."""
    drops: list[str] = []
    columns: list[str] = []
    additions: list[str] = []
    places: dict[str, str] = {}
    for kind, part, definition in table.parts():
        addition = f"add {kind} if not exists {part} {definition} {places.get(kind, 'first')}"
        places[kind] = f"after {part}"
        (columns if kind == "column" else additions).append(addition)
        if " alias " in definition:
            columns.append(f"modify column {part} {definition}")
    for removed in REMOVED.get(name, ()):
        kind, part = removed.split()
        (columns if kind == "column" else drops).append(f"drop {kind} if exists {part}")
    settings = [f"modify setting {', '.join(schema.DURABLE)}"]
    renames = [f"rename column if exists {names}" for names in RENAMED.get(name, ())]
    for commands in filter(None, (renames, drops, columns, additions, settings)):
        yield f"alter table {store.stored(name)} {', '.join(commands)}"
    if store.cluster:
        for commands in filter(None, (renames, columns)):
            yield f"alter table {name} {store.on_cluster} {', '.join(commands)}"
