"""The reply parser on well-formed and malformed input, including what the fuzzer found."""

import itertools

import pytest

from collector.model.snapshot import Oversize
from collector.sources.redis.io.replies import ProtocolError, ReplyReader
from tests.sources.redis.io.client import failure
from tests.sources.redis.io.replies import assert_parsers_agree, encode, read
from tests.support.proxy import Proxy

ENTRY = [b"1-0", [b"event", b"completed", b"returnvalue", b"\r\n" * 3000]]


@pytest.mark.parametrize("chunk_bytes", [1, 7, 4096])
@pytest.mark.parametrize("budget", [0, 100, 7000])
def test_both_parsers_agree_wherever_the_budget_and_the_chunks_end(chunk_bytes, budget):
    stream = encode([ENTRY, ENTRY, [], None, -1, b""]) + b"+OK\r\n-ERR caf\xe9\r\n*-1\r\n"
    assert_parsers_agree(stream, 4, chunk_bytes, budget)


def test_strings_after_the_budget_are_cut_and_short_ones_kept():
    [[first, second, short]] = read(encode([b"a" * 5000, b"b" * 5000, b"c"]), 1, 100, budget=4000)
    assert (type(first), first, short) == (bytes, b"a" * 5000, b"c")
    assert (type(second), second.size, second) == (Oversize, 5000, b"b" * 2048)


@pytest.mark.parametrize("budget", [0, 2**20], ids=["truncating", "hiredis"])
@pytest.mark.parametrize(
    "stream",
    [
        b"*2*1\r\n",
        b"$$-1\r\n",
        b":\r\n",
        b"\r\n",
        b"x3\r\nabc\r\n",
        b"%1\r\n*0\r\n:1\r\n",
        pytest.param(b"*1\r\n" * 5000, id="deeply nested"),
    ],
)
def test_a_malformed_reply_is_a_protocol_error(stream, budget):
    with pytest.raises(ProtocolError):
        read(stream, 1, 4096, budget)


def test_a_line_without_an_end_is_not_kept_for_ever():
    chunks = itertools.chain([b"+"], itertools.repeat(b"x" * 4096, 1000), [b""])
    with pytest.raises(ProtocolError):
        ReplyReader(lambda: next(chunks), budget=10_000).read(1)


def test_a_server_that_is_not_redis_is_named(redis_server):
    with Proxy(redis_server, rewrite=(b"+PONG", b"HTTP/1.1 400 Bad Request")) as proxy:
        assert "does not speak as Redis does" in failure(REDIS_ADDR=proxy.address)
