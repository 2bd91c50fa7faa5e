"""A replication connection: transactions come in as `pgoutput` sends them, and receipts go out."""

import select
import struct
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple

import psycopg

from collector.core.clock import now_ms
from collector.core.errors import SourceDown
from collector.sources.postgres.database import Database, down

TABLES = ("event", "job", "job_log")
INSERT, UPDATE, DELETE = b"IUD"
_BEGIN, _COMMIT, _RELATION, _KEEPALIVE, _NEW, _TEXT, _NULL = b"BCRkNtn"
_EPOCH_MS = 946_684_800_000  # PostgreSQL counts from the year 2000.
_HEADER_BYTES = 25
# The server says little while it passes over a large transaction on other tables.
_SILENCE_SECONDS = 120
_PART_CHANGES = 5000  # A drain may delete a million jobs at once, so that is passed on in parts.
_REMEDY = (
    "POSTGRES_SLOT needs a direct connection, with no pooler, a user with REPLICATION, and a slot "
    "that no other collector reads."
)
_length = struct.Struct("!I").unpack_from

Row = dict[str, bytes | None]  # A large value that an update has not changed is left out.


class Change(NamedTuple):
    table: str
    action: int
    row: Row  # Only the key, of a deleted row.


class Transaction(NamedTuple):
    lsn: int  # Of its commit.
    end_lsn: int  # 0 if another part follows.
    time_ms: int
    changes: list[Change]
    earlier: int = 0  # The changes in its earlier parts.


class Replication:
    def __init__(self, db: Database, start_lsn: int) -> None:
        self._schema = db.settings.postgres_schema
        self._tables: dict[bytes, tuple[str, list[str]]] = {}
        self._arriving: Transaction | None = None
        self._heard_at = time.monotonic()
        slot, start = db.settings.postgres_slot, f"{start_lsn >> 32:X}/{start_lsn % 2**32:X}"
        with _failing():
            self._connection = db.open(replication="database")
            self._wire = wire = self._connection.pgconn
            wire.send_query(
                f'START_REPLICATION SLOT "{slot}" LOGICAL {start} '
                f"""(proto_version '1', publication_names '"{slot}"')""".encode()
            )
            wire.flush()
            while wire.is_busy():
                self._wait(1)
            if (result := wire.get_result()) and result.status != psycopg.pq.ExecStatus.COPY_BOTH:
                with closing(self):
                    raise psycopg.OperationalError(result.get_error_message())

    def close(self) -> None:
        self._connection.close()

    def acknowledge(self, lsn: int) -> None:
        """PostgreSQL may forget all before this. It is asked to answer, as a sign of life."""
        with _failing():
            now_us = (now_ms() - _EPOCH_MS) * 1000
            self._wire.put_copy_data(struct.pack("!cQQQq?", b"r", lsn, lsn, lsn, now_us, True))
            self._wire.flush()

    def transactions(self, seconds: float) -> Iterator[Transaction]:
        """Those that have arrived, after waiting this long for any. Some only tell the LSN."""
        with _failing():
            self._wait(seconds)
            while True:
                size, view = self._wire.get_copy_data(1)
                if size < 0:
                    result = self._wire.get_result()
                    reason = result and result.error_message and result.get_error_message()
                    raise psycopg.OperationalError(reason or "the server ended the replication")
                if not size and not self._wait(0):
                    return
                if size and (transaction := self._parse(bytes(view))):
                    yield transaction

    def _wait(self, seconds: float) -> bool:
        poll = select.poll()
        poll.register(self._wire.socket, select.POLLIN)
        if has_data := bool(poll.poll(seconds * 1000)):
            self._wire.consume_input()
            self._heard_at = time.monotonic()
        elif time.monotonic() > self._heard_at + _SILENCE_SECONDS:
            raise SourceDown("PostgreSQL has stopped answering on the replication connection.")
        return has_data

    def _parse(self, message: bytes) -> Transaction | None:
        if message[0] == _KEEPALIVE:
            (lsn,) = struct.unpack_from("!Q", message, 1)
            return Transaction(lsn, lsn, 0, []) if self._arriving is None else None
        kind, at = message[_HEADER_BYTES], _HEADER_BYTES + 1
        if kind in (INSERT, UPDATE, DELETE):
            table, columns = self._tables[message[at : at + 4]]
            # Trimming deletes as many events as there are, and says nothing new.
            if table and (kind == INSERT or table == "job") and (part := self._arriving):
                row, end = _row(message, at + 5, columns)
                if kind == UPDATE and message[at + 4] != _NEW:  # That was the row before.
                    row |= _row(message, end + 1, columns)[0]
                part.changes.append(Change(table, kind, row))
                if kind == DELETE and len(part.changes) >= _PART_CHANGES:
                    earlier = part.earlier + len(part.changes)
                    self._arriving = part._replace(changes=[], earlier=earlier)
                    return part
        elif kind == _BEGIN:
            lsn, time_us = struct.unpack_from("!Qq", message, at)
            self._arriving = Transaction(lsn, 0, _EPOCH_MS + (time_us + 500) // 1000, [])
        elif kind == _COMMIT and (part := self._arriving):
            self._arriving = None
            return part._replace(end_lsn=struct.unpack_from("!QQ", message, at + 1)[1])
        elif kind == _RELATION:
            self._tables[message[at : at + 4]] = self._relation(message[at + 4 :])
        return None

    def _relation(self, body: bytes) -> tuple[str, list[str]]:
        schema, table, rest = body.split(b"\0", 2)
        rest, columns = rest[3:], []
        while rest:  # A byte of flags, the name, and eight bytes for the type.
            name, _, rest = rest[1:].partition(b"\0")
            columns.append(name.decode())
            rest = rest[8:]
        is_ours = schema.decode() == self._schema and table.decode() in TABLES
        return table.decode() if is_ours else "", columns


def try_to_connect(db: Database) -> None:
    with _failing(), db.open(replication="database", prepare_threshold=None) as connection:
        connection.execute("IDENTIFY_SYSTEM")


def _row(message: bytes, at: int, columns: list[str]) -> tuple[Row, int]:
    row: Row = {}
    at += 2
    for column in columns:
        kind = message[at]
        at += 1
        if kind == _TEXT:
            start = at + 4
            at = start + _length(message, at)[0]
            row[column] = message[start:at]
        elif kind == _NULL:
            row[column] = None
    return row, at


@contextmanager
def _failing() -> Iterator[None]:
    try:
        yield
    except psycopg.Error as error:
        raise down(error, _REMEDY) from error
