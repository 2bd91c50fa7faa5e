"""The commands that Hoofprint sends, from which the least ACL and `hoofprint check` derive."""

from collections.abc import Sequence
from typing import NamedTuple

from collector.sources.redis.io.client import is_denied


class Use(NamedTuple):
    probe: str  # A harmless use of the command, in which KEY stands for a key.
    cost: str = ""  # Of lacking it, if recording can do without.


_DEPTHS = "queue depths and the live pages are incomplete"
_LIMITS = "a queue's live page cannot tell how its rate limit stands"
_CHILDREN = "a parent's live page cannot list the children it waits for"
# SELECT is left out, since connecting already sends it.
USES = {
    "ping": Use("PING", "a dead connection is noticed later"),
    "time": Use("TIME", "this machine's clock stands in for Redis's"),
    "info": Use("INFO cluster", "the server's version is unknown"),
    "scan": Use("SCAN 0 COUNT 1"),
    "type": Use("TYPE KEY"),
    "xread": Use("XREAD COUNT 1 STREAMS KEY $"),
    "xrange": Use("XRANGE KEY 0-1 0-1"),
    "xinfo|stream": Use("XINFO STREAM KEY"),
    "hmget": Use("HMGET KEY field"),
    "hstrlen": Use("HSTRLEN KEY field"),
    "llen": Use("LLEN KEY", _DEPTHS),
    "lrange": Use("LRANGE KEY 0 0", _DEPTHS),
    "zcard": Use("ZCARD KEY", _DEPTHS),
    "zcount": Use("ZCOUNT KEY 0 0", "`hoofprint backfill` cannot run"),
    "zrange": Use("ZRANGE KEY 0 0"),
    "zscore": Use("ZSCORE KEY member", _DEPTHS),
    "get": Use("GET KEY", _LIMITS),
    "pttl": Use("PTTL KEY", _LIMITS),
    "scard": Use("SCARD KEY", _CHILDREN),
    "sscan": Use("SSCAN KEY 0", _CHILDREN),
    "cluster|slots": Use("CLUSTER SLOTS"),
    "asking": Use("ASKING"),
}
FOR_CLUSTER = ("cluster|slots", "asking")
ALWAYS = tuple(name for name in USES if name not in FOR_CLUSTER)
# Recording goes on without these. What needs one says so where it is refused.
FOR_LIMITS = ("get", "pttl")
FOR_CHILDREN = ("scard", "sscan")


def grants(commands: tuple[str, ...]) -> str:
    """Commands as ACL SETUSER takes them."""
    return " ".join(f"+{command}" for command in commands)


def lacking(commands: tuple[str, ...], replies: Sequence[object]) -> str:
    """The grants for those of the commands that were denied."""
    return grants(tuple(c for c, reply in zip(commands, replies, strict=True) if is_denied(reply)))
