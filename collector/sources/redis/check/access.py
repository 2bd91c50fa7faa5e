"""Whether Redis answers, is new enough, and allows the commands that Hoofprint sends."""

import re
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

from collector.core.settings import Settings, tls_warning, uses_tls
from collector.core.values import Endpoint
from collector.core.wording import some_of
from collector.model.queues import Queue, QueueNames
from collector.sources.findings import Finding, fail, ok, warn
from collector.sources.redis import keys
from collector.sources.redis.io import acl
from collector.sources.redis.io.client import Redis, is_denied
from collector.sources.redis.io.wire import RedisDown, ReplyError


def info(redis: Redis, address: Endpoint, section: str) -> dict[str, str]:
    """A section of INFO, or nothing if that is refused."""
    reply = redis.call_on(address, "info", "INFO", section)
    text = reply.decode(errors="replace") if isinstance(reply, bytes) else ""
    return dict(re.findall(r"^(\w+):(.*?)\r?$", text, re.MULTILINE))


def check_access(redis: Redis, names: QueueNames) -> Iterator[Finding]:
    yield from _check_server(redis)
    if warning := tls_warning(redis.settings):
        yield warn(warning)
    yield from _check_sentinels(redis.settings)
    yield from _check_commands(redis, names)


def can_scan(redis: Redis) -> bool:
    return not any(_is_command_denied(r) or _is_unknown(r) for r in _probe(redis, "scan", b""))


def _check_sentinels(settings: Settings) -> Iterator[Finding]:
    """One is enough to connect, so the others can fail unseen."""
    for sentinel in settings.redis_sentinel_addrs:
        with closing(Redis(replace(settings, redis_sentinel_addrs=(sentinel,)))) as redis:
            try:
                (master,) = redis.primaries()
            except RedisDown as error:
                yield warn(f"The Sentinel at {sentinel} would not do alone: {error}")
            else:
                yield ok(f"The Sentinel at {sentinel} names {master} as the master.")


def _check_server(redis: Redis) -> Iterator[Finding]:
    primaries = redis.primaries()
    server = info(redis, primaries[0], "server")
    version = server.get("redis_version", "")
    product = f"Redis {version}".strip()
    for name in ("Valkey", "Dragonfly"):
        if own_version := server.get(f"{name.lower()}_version"):
            product = f"{name} {own_version}"
    shape = ", a cluster with primaries" if redis.is_cluster else ""
    place = some_of(map(str, primaries)) + " over TLS" * uses_tls(redis.settings)
    yield ok(f"Connected to {product}{shape} at {place}.")
    release = tuple(map(int, re.findall("[0-9]+", version)[:2]))
    if "sentinel" in (server.get("redis_mode"), server.get("server_mode")):
        remedy = "Name it in REDIS_SENTINEL_ADDRS, and its master in REDIS_SENTINEL_MASTER."
        raise RedisDown(f"That is a Sentinel, which holds no queues. {remedy}")
    if release and release < (6, 2):
        yield fail("Hoofprint needs Redis 6.2 or later. Upgrade Redis.")
    elif release and release < (7, 0):
        yield ok("Before Redis 7, a gap is found but its lost events are not counted.")
    for address in primaries:
        if str(redis.call_on(address, "check", "PING")).startswith("MISCONF"):
            yield warn(
                f"Redis at {address} cannot save to its disk and refuses writes (MISCONF), so "
                "no job can be added or finish there. Reading works. Look at its log."
            )


def _check_commands(redis: Redis, names: QueueNames) -> Iterator[Finding]:
    needed = acl.ALWAYS + (acl.FOR_CLUSTER if redis.is_cluster else ())
    key = keys.events(Queue(names.prefixes[0], "hoofprint-check", ""))
    replies = {name: _probe(redis, name, key) for name in needed}
    denied = [name for name in needed if any(map(_is_command_denied, replies[name]))]
    absent = [name for name in needed if any(map(_is_unknown, replies[name]))]
    if "asking" in absent:
        absent.remove("asking")
        yield ok("The server has no ASKING, which is needed only while a slot moves.")
    costs = {name: use.cost for name, use in acl.USES.items() if use.cost} | (
        {"type": "queues cannot be listed by name in QUEUE_INCLUDE"}
        if names.listed() is None
        else {"scan": "QUEUE_INCLUDE must go on naming every queue"}
    )
    if vital := tuple(name for name in denied if name not in costs):
        yield fail(
            f"Redis refuses commands that recording needs: {', '.join(vital)}. "
            f"Allow them with: ACL SETUSER <user> {acl.grants(vital)}"
        )
    for cost in dict.fromkeys(costs[name] for name in denied if name in costs):
        missing = tuple(name for name in denied if costs.get(name) == cost)
        yield warn(f"The ACL lacks {acl.grants(missing)}, so {cost}.")
    for name in absent:
        lack = f"The server does not offer {name.upper().replace('|', ' ')}"
        if name in costs:
            yield warn(f"{lack}, so {costs[name]}.")
        else:
            yield fail(f"{lack}, which recording needs. Ask its host to enable it.")
    if not denied + absent:
        yield ok("Every command that Hoofprint sends is allowed.")


def _probe(redis: Redis, name: str, key: bytes) -> list[object]:
    """Each node has an ACL of its own, and applies it before it redirects."""
    command = [key if word == "KEY" else word for word in acl.USES[name].probe.split()]
    return [redis.call_on(address, "check", *command) for address in redis.primaries()]


def _is_command_denied(reply: object) -> bool:
    """Whether the ACL denies the command itself, as opposed to its key."""
    return is_denied(reply) and " to run " in str(reply)


def _is_unknown(reply: object) -> bool:
    """Whether the command is renamed, or the host has removed it. No ACL can bring it back."""
    wording = "ERR (unknown (sub)?command|unsupported command|command .*not (allowed|available))"
    return isinstance(reply, ReplyError) and bool(re.match(wording, str(reply), re.IGNORECASE))


def is_key_denied(reply: object) -> bool:
    return is_denied(reply) and not _is_command_denied(reply)
