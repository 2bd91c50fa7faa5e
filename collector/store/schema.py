"""The format of the history file. docs/sql.md says which parts are public."""

from sqlite_utils import Migrations

from collector.store.migrations import format_1, format_2, format_3

APPLICATION_ID = 0x484F4F46  # "HOOF"
FORMAT = 3

# A row of search results, in the API and on the command line: each field, and its SQL on `jobs`.
SEARCH_ROW = {
    name: "cast(seq as text)" if name == "record" else name
    for name in (
        *("id", "name", "state", "attempts", "execution_depth", "trace_id", "created_at"),
        *("finished_at", "last_error", "queue", "record", "duration_ms", "wait_ms", "payload"),
        "unknown_runs",
    )
}
SEARCH_COLUMNS = ", ".join(
    name if sql == name else f"{sql} as {name}" for name, sql in SEARCH_ROW.items()
)

migrations = Migrations("hoofprint")
migrations(name="format_1")(format_1.migrate)
migrations(name="format_2")(format_2.migrate)
migrations(name="format_3")(format_3.migrate)
