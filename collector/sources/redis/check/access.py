"""Whether Redis answers, is new enough, and allows the commands that Hoofprint sends."""

import re
from collections.abc import Iterator

from collector.core.settings import Settings, tls_warning, uses_tls
from collector.core.values import Endpoint
from collector.core.wording import some_of
from collector.model.queues import Queue, QueueNames
from collector.sources.findings import FAIL, OK, WARN, Finding
from collector.sources.redis import keys
from collector.sources.redis.check.sentinels import check_sentinels
from collector.sources.redis.io import acl
from collector.sources.redis.io.client import Redis, is_denied
from collector.sources.redis.io.wire import Command, RedisDown, ReplyError

_DEPTHS = "queue depths and the live pages are incomplete"
# What it costs to lack a command that recording can do without.
_DISPENSABLE = {
    "ping": "a dead connection is noticed later",
    "time": "this machine's clock stands in for Redis's",
    "info": "the server's version is unknown",
    "llen": _DEPTHS,
    "lrange": _DEPTHS,
    "zcard": _DEPTHS,
    "zscore": _DEPTHS,
    "zcount": "`hoofprint backfill` cannot run",
    **dict.fromkeys(acl.FOR_LIMITS, "a queue's live page cannot tell how its rate limit stands"),
    **dict.fromkeys(acl.FOR_CHILDREN, "a parent's live page cannot list the children it waits for"),
}


def _probes(key: bytes) -> dict[str, Command]:
    """A harmless use of each command. SELECT has none, since connecting already sends it."""
    return {
        "ping": ("PING",),
        "time": ("TIME",),
        "info": ("INFO", "cluster"),
        "scan": ("SCAN", 0, "COUNT", 1),
        "type": ("TYPE", key),
        "xread": ("XREAD", "COUNT", 1, "STREAMS", key, "$"),
        "xrange": ("XRANGE", key, "0-1", "0-1"),
        "xinfo|stream": ("XINFO", "STREAM", key),
        "hmget": ("HMGET", key, "field"),
        "hstrlen": ("HSTRLEN", key, "field"),
        "llen": ("LLEN", key),
        "lrange": ("LRANGE", key, 0, 0),
        "zcard": ("ZCARD", key),
        "zcount": ("ZCOUNT", key, 0, 0),
        "zrange": ("ZRANGE", key, 0, 0),
        "zscore": ("ZSCORE", key, "member"),
        "get": ("GET", key),
        "pttl": ("PTTL", key),
        "scard": ("SCARD", key),
        "sscan": ("SSCAN", key, 0),
        "cluster|slots": ("CLUSTER", "SLOTS"),
        "asking": ("ASKING",),
    }


def info(redis: Redis, address: Endpoint, section: str) -> dict[str, str]:
    """A section of INFO, or nothing if that is refused."""
    reply = redis.call_on(address, "info", "INFO", section)
    text = reply.decode(errors="replace") if isinstance(reply, bytes) else ""
    return dict(re.findall(r"^(\w+):(.*?)\r?$", text, re.MULTILINE))


class Access:
    def __init__(self, redis: Redis, names: QueueNames, settings: Settings) -> None:
        self._redis = redis
        self._names = names
        self._settings = settings
        self.lacking: list[str] = []

    def check(self) -> Iterator[Finding]:
        yield from self._check_server()
        if warning := tls_warning(self._settings):
            yield Finding(WARN, warning)
        yield from check_sentinels(self._settings)
        yield from self._check_commands()

    def _check_server(self) -> Iterator[Finding]:
        primaries = self._redis.primaries()
        server = info(self._redis, primaries[0], "server")
        version = server.get("redis_version", "")
        product = f"Redis {version}".strip()
        for name in ("Valkey", "Dragonfly"):
            if own_version := server.get(f"{name.lower()}_version"):
                product = f"{name} {own_version}"
        shape = ", a cluster with primaries" if self._redis.is_cluster else ""
        place = some_of(map(str, primaries)) + " over TLS" * uses_tls(self._settings)
        yield Finding(OK, f"Connected to {product}{shape} at {place}.")
        release = tuple(map(int, re.findall("[0-9]+", version)[:2]))
        if "sentinel" in (server.get("redis_mode"), server.get("server_mode")):
            remedy = "Name it in REDIS_SENTINEL_ADDRS, and its master in REDIS_SENTINEL_MASTER."
            raise RedisDown(f"That is a Sentinel, which holds no queues. {remedy}")
        if release and release < (6, 2):
            yield Finding(FAIL, "Hoofprint needs Redis 6.2 or later. Upgrade Redis.")
        elif release and release < (7, 0):
            yield Finding(OK, "Before Redis 7, a gap is found but its lost events are not counted.")
        for address in primaries:
            if str(self._redis.call_on(address, "check", "PING")).startswith("MISCONF"):
                yield Finding(
                    WARN,
                    f"Redis at {address} cannot save to its disk and refuses writes (MISCONF), so "
                    "no job can be added or finish there. Reading works. Look at its log.",
                )

    def _check_commands(self) -> Iterator[Finding]:
        redis = self._redis
        needed = acl.ALWAYS + (acl.FOR_CLUSTER if redis.is_cluster else ())
        uses = _probes(keys.events(Queue(self._names.prefixes[0], "hoofprint-check", "")))
        # Each node has an ACL of its own, and applies it before it redirects.
        replies = {
            name: [redis.call_on(at, "check", *uses[name]) for at in redis.primaries()]
            for name in needed
        }
        denied = [name for name in needed if any(map(_is_command_denied, replies[name]))]
        absent = [name for name in needed if any(map(_is_unknown, replies[name]))]
        if "asking" in absent:
            absent.remove("asking")
            yield Finding(OK, "The server has no ASKING, which is needed only while a slot moves.")
        self.lacking = denied + absent
        costs = _DISPENSABLE | (
            {"type": "queues cannot be listed by name in QUEUE_INCLUDE"}
            if self._names.listed() is None
            else {"scan": "QUEUE_INCLUDE must go on naming every queue"}
        )
        if vital := tuple(name for name in denied if name not in costs):
            yield Finding(
                FAIL,
                f"Redis refuses commands that recording needs: {', '.join(vital)}. "
                f"Allow them with: ACL SETUSER <user> {acl.grants(vital)}",
            )
        for cost in dict.fromkeys(costs[name] for name in denied if name in costs):
            missing = tuple(name for name in denied if costs.get(name) == cost)
            yield Finding(WARN, f"The ACL lacks {acl.grants(missing)}, so {cost}.")
        for name in absent:
            lack = f"The server does not offer {name.upper().replace('|', ' ')}"
            if name in costs:
                yield Finding(WARN, f"{lack}, so {costs[name]}.")
            else:
                yield Finding(FAIL, f"{lack}, which recording needs. Ask its host to enable it.")
        if not self.lacking:
            yield Finding(OK, "Every command that Hoofprint sends is allowed.")


def _is_command_denied(reply: object) -> bool:
    """Whether the ACL denies the command itself, as opposed to its key."""
    return is_denied(reply) and " to run " in str(reply)


def _is_unknown(reply: object) -> bool:
    """Whether the command is renamed, or the host has removed it. No ACL can bring it back."""
    wording = "ERR (unknown (sub)?command|unsupported command|command .*not (allowed|available))"
    return isinstance(reply, ReplyError) and bool(re.match(wording, str(reply), re.IGNORECASE))


def is_key_denied(reply: object) -> bool:
    return is_denied(reply) and not _is_command_denied(reply)
