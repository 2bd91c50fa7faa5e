"""The commands that Hoofprint sends, from which the least ACL and `hoofprint check` derive."""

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
