"""The migration to format 2, with one module for each group of tables.

It rewrites no payload and no index, so even a large file takes seconds.
"""

from sqlite_utils import Database

from collector.store.migrations.format_2 import errors, gaps, incidents, jobs, shipping


def migrate(db: Database) -> None:
    jobs.migrate(db)
    gaps.migrate(db)
    errors.migrate(db)
    incidents.migrate(db)
    shipping.migrate(db)
    db.executescript("pragma user_version = 2")
