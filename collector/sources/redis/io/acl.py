"""The commands that Hoofprint sends, from which the least ACL and `hoofprint check` derive."""

from collections.abc import Sequence

from collector.sources.redis.io.client import is_denied

# Recording goes on without these. What needs one says so where it is refused.
FOR_LIMITS = ("get", "pttl")
FOR_CHILDREN = ("scard", "sscan")
ALWAYS = (
    "ping",
    "time",
    "info",
    "scan",
    "type",
    "xread",
    "xrange",
    "xinfo|stream",
    "hmget",
    "hstrlen",
    "llen",
    "lrange",
    "zcard",
    "zcount",
    "zrange",
    "zscore",
    *FOR_LIMITS,
    *FOR_CHILDREN,
)
FOR_CLUSTER = ("cluster|slots", "asking")


def grants(commands: tuple[str, ...]) -> str:
    """Commands as ACL SETUSER takes them."""
    return " ".join(f"+{command}" for command in commands)


def lacking(commands: tuple[str, ...], replies: Sequence[object]) -> str:
    """The grants for those of the commands that were denied."""
    return grants(tuple(c for c, reply in zip(commands, replies, strict=True) if is_denied(reply)))
