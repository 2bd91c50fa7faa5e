"""The commands that Hoofprint sends, from which the least ACL and `hoofprint check` derive."""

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
)
FOR_CLUSTER = ("cluster|slots", "asking")


def grants(commands: tuple[str, ...]) -> str:
    """Commands as ACL SETUSER takes them."""
    return " ".join(f"+{command}" for command in commands)
