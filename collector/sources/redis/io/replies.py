"""Parsing replies in bounded memory, which redis-py's own parsers cannot do.

hiredis parses a reply that stays within the budget. One that does not is parsed again from its
start by a slower parser, which keeps only the first bytes of the strings that do not fit.
"""

from collections.abc import Callable, Iterator
from typing import Any

import hiredis

from collector.core.limits import MAX_READ_BYTES
from collector.model.snapshot import Oversize

ReplyError = hiredis.ReplyError
ProtocolError = hiredis.ProtocolError

REPLY_BUDGET = 16 * 2**20
_HEAD_BYTES = 2048
_MAX_LINE_BYTES = 2**16
# What the parsers raise on a bad number, a list as a map's key, an absurd length or deep nesting.
_MALFORMED = (ValueError, TypeError, MemoryError, RecursionError)


class ReplyReader:
    """Reads replies from a source of bytes, which gives nothing once it is closed."""

    def __init__(self, receive: Callable[[], bytes], budget: int = REPLY_BUDGET) -> None:
        self.last_reply_bytes = 0
        self._receive = receive
        self._budget = budget
        self._reader = hiredis.Reader()

    def read(self, count: int) -> list[Any]:
        """The next replies. One that is an error is returned as a ReplyError, not raised."""
        try:
            return self._parse(count)
        except _MALFORMED as error:
            # Without the error's text, which may quote a payload.
            raise ProtocolError(f"malformed reply ({type(error).__name__})") from None

    def _parse(self, count: int) -> list[Any]:
        replies: list[Any] = []
        chunks: list[bytes] = []
        self.last_reply_bytes = 0
        while len(replies) < count:
            if (reply := self._reader.gets()) is not False:
                replies.append(reply)
            elif self.last_reply_bytes < self._budget:
                chunks.append(self._next_chunk())
                self._reader.feed(chunks[-1])
            else:
                self._reader = hiredis.Reader()
                replies.clear()
                parser = _TruncatingParser(self._from_the_start(chunks), self._budget)
                return [parser.reply() for _ in range(count)]
        return replies

    def _next_chunk(self) -> bytes:
        if not (chunk := self._receive()):
            raise ConnectionResetError("the server closed the connection")
        self.last_reply_bytes += len(chunk)
        return chunk

    def _from_the_start(self, received: list[bytes]) -> Iterator[bytes]:
        while True:
            yield received.pop(0) if received else self._next_chunk()


class _TruncatingParser:
    """Parses a reply that is over budget, keeping only the heads of the strings that do not fit."""

    def __init__(self, chunks: Iterator[bytes], budget: int) -> None:
        self._chunks = chunks
        self._buffer = bytearray()
        self._bytes_left = budget

    def reply(self) -> Any:
        while (end := self._buffer.find(b"\r\n")) < 0:
            if len(self._buffer) > _MAX_LINE_BYTES:
                raise ValueError("a line without an end")
            self._buffer += next(self._chunks)
        line = self._take(end, skip=2)
        kind, rest = line[:1], line[1:]
        if kind not in (b"+", b"-", b":", b"$", b"*"):
            raise ValueError("not a type of RESP2")
        if kind in b"+-":
            return rest if kind == b"+" else ReplyError(rest.decode(errors="replace"))
        number = int(rest)
        if kind == b":":
            return number
        if number < 0:
            return None
        return [self.reply() for _ in range(number)] if kind == b"*" else self._string(number)

    def _string(self, size: int) -> bytes:
        if size <= _HEAD_BYTES or (size <= MAX_READ_BYTES and self._bytes_left > 0):
            self._bytes_left -= size
            return self._take(size, skip=2)
        head = Oversize(self._take(_HEAD_BYTES, skip=size - _HEAD_BYTES + 2))
        head.size = size
        return head

    def _take(self, size: int, skip: int) -> bytes:
        """Return the next `size` bytes, and discard the `skip` bytes that follow them."""
        while len(self._buffer) < size:
            self._buffer += next(self._chunks)
        taken = bytes(self._buffer[:size])
        skip += size
        while len(self._buffer) < skip:
            skip -= len(self._buffer)
            self._buffer = bytearray(next(self._chunks))
        del self._buffer[:skip]
        return taken
