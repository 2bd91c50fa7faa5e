"""What a source needs, besides a position, to go on reading where it left off."""

from sqlite_utils import Database


def migrate(db: Database) -> None:
    db.executescript("alter table streams add column bookmark text")
