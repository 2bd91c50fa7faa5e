"""The migration to format 3, with one module for each group of tables."""

from sqlite_utils import Database


def migrate(db: Database) -> None:
    db.executescript("pragma user_version = 3")
