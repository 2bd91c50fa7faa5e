"""Finding the finishes that the file refuses, so that one does not cost its batch."""

import logging
import sqlite3

from collector.model.record import Batch, Record
from collector.store.database import is_damage
from collector.store.write import rows

log = logging.getLogger(__name__)

# Trouble with the file, which may pass. Any other error but damage is blamed on a record.
_FILE_FAULTS = (
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_LOCKED,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_READONLY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_PROTOCOL,
    sqlite3.SQLITE_NOMEM,
)


def is_about_the_file(error: Exception) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in _FILE_FAULTS or is_damage(error)


def take_out(db: sqlite3.Connection, batch: Batch, error: Exception) -> list[Record]:
    """Remove and return the records that made a commit fail. If none did, raise its error again."""
    if is_about_the_file(error) or not (refused := _refused(db, batch.records)):
        raise error
    queues = sorted({record.queue for record in refused})
    log.warning("%d finishes of %s cannot be stored: %r", len(refused), queues, error)
    left_out = set(map(id, refused))
    batch.records = [record for record in batch.records if id(record) not in left_out]
    batch.changes = [change for change in batch.changes if id(change) not in left_out]
    return refused


def _refused(db: sqlite3.Connection, records: list[Record]) -> list[Record]:
    """Found by halving."""
    db.execute("begin immediate")
    try:
        rows.add(db, records)
        return []
    except Exception as error:
        if is_about_the_file(error):
            raise
    finally:
        db.rollback()
    half = len(records) // 2
    return _refused(db, records[:half]) + _refused(db, records[half:]) if half else records
