"""One connection to Redis: redis-py's, with bounded replies and no reconnecting of its own.

Loss detection must hear of every reconnect, since the server that answers may hold other data.
So a Wire that has failed stays failed, and its owner opens a new one.
"""

import logging
import select
import socket
import time
from collections.abc import Sequence
from typing import Any

import hiredis
from redis import RedisError

from collector.core.errors import SourceDown
from collector.core.values import Endpoint
from collector.sources.redis.io.connection import TIMEOUT_SECONDS, open_connection
from collector.sources.redis.io.login import BadPasswordFile, Login
from collector.sources.redis.io.remedies import explain
from collector.sources.redis.io.replies import REPLY_BUDGET, ProtocolError, ReplyError, ReplyReader
from collector.sources.redis.io.sharding import is_cross_slot

__all__ = [
    "REPLY_BUDGET",
    "TIMEOUT_SECONDS",
    "Command",
    "RedisDown",
    "ReplyError",
    "Wire",
]

log = logging.getLogger(__name__)

Command = tuple[Any, ...]

_CHUNK_BYTES = 2**18
_FAILURES = (OSError, RedisError, ProtocolError)
# Reads still work when PING is refused like this. MISCONF follows a snapshot that failed.
_HARMLESS_TO_PING = ("NOPERM", "MISCONF", "ERR unknown command")


class RedisDown(SourceDown):
    pass


class _Parser:
    """What redis-py asks of a `parser_class`. This is how it hands over the socket."""

    socket: socket.socket
    replies: ReplyReader

    def on_connect(self, connection: Any) -> None:
        self.socket = opened = connection._sock
        self.replies = ReplyReader(lambda: opened.recv(_CHUNK_BYTES))

    def on_disconnect(self) -> None:
        """The closed socket is kept, so that a late read fails as any other does."""

    def read_response(self, **_: Any) -> Any:
        """redis-py reads only the replies to AUTH and SELECT."""
        (reply,) = self.replies.read(1)
        if isinstance(reply, ReplyError):
            raise reply
        return reply


class Wire:
    def __init__(self, address: Endpoint, login: Login) -> None:
        self.address = address
        self._login = login
        self._sent_at = 0.0
        self._parser = _Parser()
        try:
            self._connection = open_connection(address, login, self._parser)
        except (*_FAILURES, ReplyError, BadPasswordFile, ValueError) as error:
            raise self._explain(error) from None
        # PING also reads TLS session tickets, which would look like a reply to a selector.
        (pong,) = self.exchange([("PING",)])
        if isinstance(pong, ReplyError) and not str(pong).startswith(_HARMLESS_TO_PING):
            raise self._failure(pong)

    @property
    def last_reply_bytes(self) -> int:
        return self._parser.replies.last_reply_bytes

    @property
    def certified_name(self) -> str:
        """Over TLS, the name for which the server's certificate was accepted."""
        return str(getattr(self._parser.socket, "server_hostname", ""))

    def fileno(self) -> int:
        return self._parser.socket.fileno()

    def close(self) -> None:
        self._connection.disconnect()  # type: ignore[no-untyped-call]

    def was_closed(self) -> bool:
        """Whether the server has hung up on a connection that was idle for a while."""
        if time.monotonic() - self._sent_at < 1:
            return False
        poll = select.poll()
        poll.register(self, select.POLLIN)
        return bool(poll.poll(0))

    def exchange(self, commands: Sequence[Command]) -> list[Any]:
        """Send commands and return their replies. An error comes back as a ReplyError."""
        self.send(commands)
        return self._read(len(commands))

    def send(self, commands: Sequence[Command]) -> None:
        # Straight to the socket, since redis-py's `send_command` reopens a closed connection.
        self._sent_at = time.monotonic()
        try:
            self._parser.socket.sendall(b"".join(map(hiredis.pack_command, commands)))
        except OSError as error:
            raise self._failure(error) from None

    def receive(self, count: int) -> list[Any]:
        """The replies to an earlier `send`, for a caller that waits on many connections."""
        replies = self._read(count)
        if any(map(is_cross_slot, replies)):
            log.warning(
                "Redis at %s has begun to refuse reads across hash slots. Queues are polled one "
                "by one, which can miss payloads. Restart the collector to group them by slot.",
                self.address,
            )
        return replies

    def _read(self, count: int) -> list[Any]:
        try:
            replies = self._parser.replies.read(count)
        except _FAILURES as error:
            raise self._failure(error) from None
        last = replies[-1] if replies else None
        if isinstance(last, ReplyError) and str(last).startswith("NOAUTH"):
            raise self._failure(last)  # A token has expired, and only a new login helps.
        return replies

    def _failure(self, error: Exception) -> RedisDown:
        self.close()
        return self._explain(error)

    def _explain(self, error: Exception) -> RedisDown:
        return RedisDown(f"Cannot use Redis at {self.address}: {explain(error, self._login)}")
