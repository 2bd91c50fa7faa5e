"""The migration to format 3, with one module for each group of tables."""

from sqlite_utils import Database

from collector.store.migrations.format_3 import (
    actions,
    bookmarks,
    errors,
    incidents,
    privacy,
    queue_series,
    retention,
    search_text,
    unknown_runs,
)


def migrate(db: Database) -> None:
    errors.migrate(db)
    unknown_runs.migrate(db)
    search_text.migrate(db)
    actions.migrate(db)
    incidents.migrate(db)
    queue_series.migrate(db)
    retention.migrate(db)
    bookmarks.migrate(db)
    privacy.migrate(db)
    db.executescript("pragma user_version = 3")
