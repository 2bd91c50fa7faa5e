"""One connection to Redis, whose replies are bounded in memory.

Not redis-py's, which can neither wait on many connections in one thread, nor refuse part of a
reply that is too large, nor share a TLS context: a cluster would pay a megabyte per hash tag.
"""

import functools
import select
import socket
import ssl
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import hiredis

from collector.errors import HoofprintError
from collector.history.privacy import MAX_READ_BYTES
from collector.values import Endpoint

Command = tuple[Any, ...]
ReplyError = hiredis.ReplyError

TIMEOUT_SECONDS = 5
REPLY_BUDGET = 16 * 2**20
_HEAD_BYTES = 2048


class RedisDown(HoofprintError):
    """Redis cannot be used for now. The message never holds a password."""


class Oversize(bytes):
    """The head of a string that was too large to keep, or came after the reply's budget."""

    size: int


class TlsFiles(NamedTuple):
    authority: Path | None
    cert: Path | None
    key: Path | None


@dataclass(frozen=True)
class Login:
    username: str = ""
    password: str = field(default="", repr=False)
    db: int = 0
    tls: TlsFiles | None = None


class Wire:
    def __init__(self, address: Endpoint, login: Login) -> None:
        self.address = address
        self.last_reply_bytes = 0
        self._login = login
        self._sent_at = 0.0
        self._reader = hiredis.Reader()
        try:
            self._socket = _open(address, login.tls)
        except (OSError, ValueError) as error:
            raise self._explain(error) from None
        greeting: list[Command] = []
        if login.username or login.password:
            greeting.append(("AUTH", *filter(None, [login.username]), login.password))
        if login.db:
            greeting.append(("SELECT", login.db))
        # PING also reads TLS session tickets, which would look like a reply to a selector.
        *replies, pong = self.exchange([*greeting, ("PING",)])
        for reply in replies if str(pong).startswith("NOPERM") else [*replies, pong]:
            if isinstance(reply, ReplyError):
                raise self._failure(reply)

    def fileno(self) -> int:
        return self._socket.fileno()

    def close(self) -> None:
        self._socket.close()

    def was_closed(self) -> bool:
        """Whether the server has hung up on a connection that was idle for a while."""
        if time.monotonic() - self._sent_at < 1:
            return False
        poll = select.poll()
        poll.register(self._socket, select.POLLIN)
        return bool(poll.poll(0))

    def exchange(self, commands: Sequence[Command]) -> list[Any]:
        self.send(commands)
        return self.receive(len(commands))

    def send(self, commands: Sequence[Command]) -> None:
        self._sent_at = time.monotonic()
        try:
            self._socket.sendall(b"".join(map(hiredis.pack_command, commands)))
        except OSError as error:
            raise self._failure(error) from None

    def receive(self, count: int) -> list[Any]:
        """The next replies. One that is an error is returned as a ReplyError, not raised."""
        replies: list[Any] = []
        chunks: list[bytes] = []
        self.last_reply_bytes = 0
        try:
            while len(replies) < count:
                if (reply := self._reader.gets()) is not False:
                    replies.append(reply)
                elif self.last_reply_bytes < REPLY_BUDGET:
                    chunks.append(self._next_chunk())
                    self._reader.feed(chunks[-1])
                else:
                    self._reader = hiredis.Reader()
                    replies.clear()
                    parser = _SparingParser(self._chunks_again(chunks))
                    return [parser.reply() for _ in range(count)]
        except (OSError, hiredis.ProtocolError) as error:
            raise self._failure(error) from None
        return replies

    def _next_chunk(self) -> bytes:
        if not (chunk := self._socket.recv(2**18)):
            raise ConnectionResetError("the server closed the connection")
        self.last_reply_bytes += len(chunk)
        return chunk

    def _chunks_again(self, chunks: list[bytes]) -> Iterator[bytes]:
        while True:
            yield chunks.pop(0) if chunks else self._next_chunk()

    def _failure(self, error: Exception) -> RedisDown:
        self.close()
        return self._explain(error)

    def _explain(self, error: Exception) -> RedisDown:
        cause = str(error).rstrip(". ") or type(error).__name__
        # A server that does not know AUTH quotes its arguments, the password among them.
        cause = cause.partition(", with args")[0]
        remedy = _remedy(error, cause, self._login)
        return RedisDown(f"Cannot use Redis at {self.address}: {cause}. {remedy}")


def _open(address: Endpoint, tls: TlsFiles | None) -> socket.socket:
    context = tls and _tls_context(tls, tuple(path.stat().st_mtime for path in tls if path))
    connection = socket.create_connection(address, TIMEOUT_SECONDS)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    return context.wrap_socket(connection, server_hostname=address.host) if context else connection


@functools.lru_cache(maxsize=1)
def _tls_context(files: TlsFiles, _changed_at: tuple[float, ...]) -> ssl.SSLContext:
    """Made anew when a file changes, since certificates are renewed in place."""
    context = ssl.create_default_context()
    if files.authority:
        context.load_verify_locations(files.authority)
    if files.cert:
        context.load_cert_chain(files.cert, files.key, password="")  # Never prompt for one.
    return context


def _remedy(error: Exception, cause: str, login: Login) -> str:
    if "AUTH" in cause or "WRONGPASS" in cause:
        return "Check the user name and password."
    if isinstance(error, ssl.SSLError):
        return "Check REDIS_TLS and the REDIS_TLS_*_FILE settings."
    if "select" in cause.lower() or "DB index" in cause:
        return "Check the database number, and that the ACL has +select."
    if login.tls is not None:  # A server that wants a client certificate may just hang up.
        return "Check the address, that Redis runs, and the REDIS_TLS_*_FILE settings."
    return "Check the address, that Redis runs, and whether it needs TLS."


class _SparingParser:
    """Parses a reply that is over budget, keeping only the heads of the strings that do not fit."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._buffer = bytearray()
        self._kept = 0

    def reply(self) -> Any:
        while (end := self._buffer.find(b"\r\n")) < 0:
            self._buffer += next(self._chunks)
        line = self._take(end, skip=2)
        kind, rest = line[:1], line[1:]
        if kind in b"+-":
            return rest if kind == b"+" else ReplyError(rest.decode(errors="replace"))
        number = int(rest)
        if kind == b":":
            return number
        if number < 0:
            return None
        return [self.reply() for _ in range(number)] if kind == b"*" else self._string(number)

    def _string(self, size: int) -> bytes:
        if size <= _HEAD_BYTES or (size <= MAX_READ_BYTES and self._kept < REPLY_BUDGET):
            self._kept += size
            return self._take(size, skip=2)
        head = Oversize(self._take(_HEAD_BYTES, skip=size - _HEAD_BYTES + 2))
        head.size = size
        return head

    def _take(self, size: int, skip: int) -> bytes:
        while len(self._buffer) < size:
            self._buffer += next(self._chunks)
        taken = bytes(self._buffer[:size])
        skip += size
        while len(self._buffer) < skip:
            skip -= len(self._buffer)
            self._buffer = bytearray(next(self._chunks))
        del self._buffer[:skip]
        return taken
