"""What must hold for the reply parser on any input. The tests and the fuzzer share it."""

import io

from collector.model.snapshot import Oversize
from collector.sources.redis.io.replies import ProtocolError, ReplyError, ReplyReader


def encode(reply):
    if isinstance(reply, list):
        return b"*%d\r\n" % len(reply) + b"".join(map(encode, reply))
    if isinstance(reply, bytes):
        return b"$%d\r\n%b\r\n" % (len(reply), reply)
    return b"$-1\r\n" if reply is None else b":%d\r\n" % reply


def read(stream, count, chunk_bytes, budget):
    source = io.BytesIO(stream)
    return ReplyReader(lambda: source.read(chunk_bytes), budget).read(count)


def read_or_refuse(stream, count, chunk_bytes, budget):
    """The replies, or None after one of the two errors that a connection turns into RedisDown."""
    try:
        return read(stream, count, chunk_bytes, budget)
    except (ProtocolError, ConnectionResetError):
        return None


def assert_parsers_agree(stream, count, chunk_bytes, budget):
    whole = read(stream, count, len(stream), len(stream))
    _assert_same(whole, read(stream, count, chunk_bytes, budget))


def _assert_same(whole, bounded):
    if isinstance(whole, list):
        for pair in zip(whole, bounded, strict=True):
            _assert_same(*pair)
    elif isinstance(bounded, Oversize):
        assert bounded.size == len(whole) > len(bounded) and whole.startswith(bounded)
    elif isinstance(whole, ReplyError):
        assert (type(bounded), str(bounded)) == (ReplyError, str(whole))
    else:
        assert (type(bounded), bounded) == (type(whole), whole)
