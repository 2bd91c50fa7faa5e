"""Pipelines sent to the right server: a lone Redis, Sentinel's master or a cluster's primaries.

redis-py's own clients are not used. Its cluster and Sentinel clients send commands that the least
ACL lacks, and all of them reconnect without telling the caller.
"""

import bisect
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from redis.crc import key_slot

from collector.core import clock
from collector.core.errors import Refused
from collector.core.settings import Settings
from collector.core.values import Endpoint
from collector.model.queues import Queue
from collector.sources.redis.io.dialer import Dialer
from collector.sources.redis.io.login import Login, target
from collector.sources.redis.io.sentinel import find_master
from collector.sources.redis.io.sharding import SlotGroups
from collector.sources.redis.io.wire import Command, RedisDown, ReplyError, Wire
from collector.sources.source import Observer

_KEY_AT = {"XINFO": 2, "XREAD": -2}
_NOT_READY = ("LOADING", "BUSY", "CLUSTERDOWN", "MASTERDOWN", "TRYAGAIN", "NOAUTH")
_MAX_REDIRECTS = 5
_RELOCATE_SECONDS = 1


class Redis:
    """For one thread. Raises RedisDown; an error in a single reply comes back as a ReplyError."""

    def __init__(self, settings: Settings, observe: Observer = lambda *_: None) -> None:
        self.settings = settings
        self._seed, self.login = target(settings)
        self.observe = observe
        self._wires: dict[Endpoint, Wire] = {}
        self._dialer = Dialer()
        self._stale = True
        self._located_at = 0.0
        self._primary = self._seed
        self._slot_ends: list[int] = []
        self._slot_owners: list[Endpoint] = []
        self._members: list[Endpoint] = []
        self._groups = SlotGroups(lambda command: self._exchange(self._primary, [command])[0])

    def call(self, operation: str, *command: Any) -> Any:
        return self.pipeline(operation, [command])[0]

    def pipeline(self, operation: str, commands: Sequence[Command]) -> list[Any]:
        """Run commands, each on one key, and return their replies in order."""
        return self._timed(operation, lambda: self._route(commands)) if commands else []

    def ask(self, operation: str, queue: Queue, *commands: Command) -> list[Any]:
        """A pipeline that raises Refused, and gives None where a key holds something else."""
        replies = self.pipeline(operation, commands)
        for denied in filter(is_denied, replies):
            raise refusal(queue, denied)
        return [None if type(reply) is ReplyError else reply for reply in replies]

    def call_on(self, address: Endpoint, operation: str, *command: Any) -> Any:
        """Run a command that has no key on one of the `primaries`."""
        return self._timed(operation, lambda: self._exchange(address, [command]))[0]

    def now_ms(self) -> int:
        """Redis's clock, which stream ids follow; ours if the ACL lacks TIME."""
        reply = self.call_on(min(self.primaries(), key=self._dialer.has_failed), "time", "TIME")
        if isinstance(reply, ReplyError):
            return clock.now_ms()
        return int(reply[0]) * 1000 + int(reply[1]) // 1000

    def primaries(self) -> list[Endpoint]:
        self._locate()
        return list(dict.fromkeys(self._slot_owners)) or [self._primary]

    @property
    def is_cluster(self) -> bool:
        self._locate()
        return bool(self._slot_ends)

    @property
    def is_sharding_proxy(self) -> bool:
        """Whether the streams given to `slot` so far have shown this server to be one."""
        return self._groups.is_sharded

    def slot(self, key: bytes) -> int:
        """Streams with the same number can share an XREAD. May ask Redis to find that out."""
        return key_slot(key) if self.is_cluster else self._groups.group(key)

    def owner(self, key: bytes) -> Endpoint:
        if not self.is_cluster:
            return self._primary
        index = bisect.bisect_left(self._slot_ends, key_slot(key))
        return self._slot_owners[min(index, len(self._slot_owners) - 1)]

    def certified_name(self, address: Endpoint) -> str:
        if address not in self._wires:
            self._exchange(address, [("PING",)])
        return self._wires[address].certified_name

    def connect(self, address: Endpoint, login: Login | None = None) -> Wire:
        """A new connection, which is the caller's to close."""
        in_cluster = bool(self._slot_ends)
        try:
            return self._dialer.dial(address, login or self.login, nonblocking=in_cluster)
        except RedisDown as error:  # Another server may be taking its place.
            self._stale |= time.monotonic() - self._located_at > _RELOCATE_SECONDS
            if in_cluster and address != self._seed:
                raise RedisDown(f"{error} The cluster announces that address.") from None
            raise

    def mark_down(self, address: Endpoint, error: RedisDown) -> None:
        self._dialer.note_failure(address, error)
        if wire := self._wires.pop(address, None):
            wire.close()
        self._stale = True

    def look_again(self) -> None:
        """Ask Sentinel or the cluster again, since a replaced primary may go on answering."""
        if self._slot_ends or self.settings.redis_sentinel_master:
            self._stale = True

    def close(self) -> None:
        while self._wires:
            self._wires.popitem()[1].close()

    def _timed(self, operation: str, run: Callable[[], list[Any]]) -> list[Any]:
        started = time.perf_counter()
        failed = True
        try:
            replies = run()
            failed = ReplyError in map(type, replies) and any(map(is_denied, replies))
            return replies
        finally:
            self.observe(operation, time.perf_counter() - started, failed)

    def _route(self, commands: Sequence[Command]) -> list[Any]:
        if not self.is_cluster:
            return self._exchange(self._primary, commands)
        shares: dict[Endpoint, list[int]] = {}
        for index, command in enumerate(commands):
            shares.setdefault(self.owner(_key_of(command)), []).append(index)
        replies: list[Any] = [None] * len(commands)
        for address, indexes in shares.items():
            share = self._exchange(address, [commands[index] for index in indexes])
            for index, reply in zip(indexes, share, strict=True):
                replies[index] = self._redirected(commands[index], reply, address)
        return replies

    def _redirected(self, command: Command, reply: Any, source: Endpoint) -> Any:
        for _ in range(_MAX_REDIRECTS):
            if not isinstance(reply, ReplyError) or not str(reply).startswith(("MOVED ", "ASK ")):
                return reply
            kind, _, place = str(reply).split()
            host, _, port = place.rpartition(":")
            source = Endpoint(host or source.host, int(port))
            self._stale |= kind == "MOVED"
            reply = self._exchange(source, [("ASKING",)] * (kind == "ASK") + [command])[-1]
        raise RedisDown(f"The cluster keeps redirecting: {reply}. The ACL may lack +asking.")

    def _exchange(self, address: Endpoint, commands: Sequence[Command]) -> list[Any]:
        wire = self._wires.get(address)
        if wire and wire.was_closed():  # Redis's idle timeout closed it, which is not an outage.
            wire.close()
            wire = None
        if wire is None:
            self._wires.pop(address, None)
            wire = self._wires[address] = self.connect(address)
        try:
            replies = wire.exchange(commands)
            if ReplyError in map(type, replies):
                for reply in replies:
                    if isinstance(reply, ReplyError) and str(reply).startswith(_NOT_READY):
                        raise RedisDown(f"Redis at {address} is not ready: {reply}")
        except RedisDown as error:
            self.mark_down(address, error)
            raise
        return replies

    def _locate(self) -> None:
        if not self._stale:
            return
        if self.settings.redis_sentinel_master:
            self._primary = self._ask_sentinels()
        elif self._slot_ends or self._seed_is_cluster():
            self._read_slots()
        self._stale, self._located_at = False, time.monotonic()
        for address in set(self._wires) - {self._primary, *self._members}:
            self._wires.pop(address).close()

    def _seed_is_cluster(self) -> bool:
        (info,) = self._exchange(self._seed, [("INFO", "cluster")])
        if isinstance(info, ReplyError):  # Without INFO, only a cluster has slots to list.
            (slots,) = self._exchange(self._seed, [("CLUSTER", "SLOTS")])
            return isinstance(slots, list)
        return b"cluster_enabled:1" in info

    def _read_slots(self) -> None:
        failure = None
        # Nodes that have not failed come first, so that a silent one costs no time-out.
        for address in sorted([self._seed, *self._members], key=self._dialer.has_failed):
            try:
                (slots,) = self._exchange(address, [("CLUSTER", "SLOTS")])
            except RedisDown as error:
                failure = error
                continue
            if isinstance(slots, ReplyError) or not slots:
                failure = RedisDown(
                    f"The cluster at {address} lists no slots ({slots or 'none are assigned'}). "
                    "Check its state, and that the ACL has +cluster|slots."
                )
                continue
            ranges = sorted((end, _nodes(nodes, address)) for _, end, *nodes in slots)
            if self._is_misannounced(address, slots):
                ranges = [(end, [address]) for end, _ in ranges]
            self._slot_ends = [end for end, _ in ranges]
            self._slot_owners = [nodes[0] for _, nodes in ranges]
            self._members = list(dict.fromkeys(node for _, nodes in ranges for node in nodes))
            return
        assert failure
        raise failure

    def _is_misannounced(self, asked: Endpoint, slots: list[Any]) -> bool:
        """Whether the node asked is the only primary, but announces an address that misses it.

        That happens behind a port mapping or a tunnel. An announced address that works is
        preferred, since the name that we were given may lead to a replica next time.
        """
        announced, *others = {_nodes(nodes, asked)[0] for _, _, *nodes in slots}
        in_use = announced in self._slot_owners and not self._dialer.has_failed(announced)
        if others or announced == asked or in_use:
            return False
        with suppress(RedisDown):
            (its_slots,) = self._exchange(announced, [("CLUSTER", "SLOTS")])
            if isinstance(its_slots, list) and _primary_ids(its_slots) == _primary_ids(slots):
                return False
        (replication,) = self._exchange(asked, [("INFO", "replication")])
        return isinstance(replication, ReplyError) or b"role:master" in replication

    def _ask_sentinels(self) -> Endpoint:
        settings = self.settings
        username, password = settings.redis_sentinel_username, settings.redis_sentinel_password
        ip_version, tls = self.login.ip_version, self.login.tls
        login = Login(username, password, ip_version=ip_version, tls=tls, is_for_sentinel=True)
        sentinels = sorted(settings.redis_sentinel_addrs, key=self._dialer.has_failed)
        return find_master(
            settings.redis_sentinel_master, sentinels, lambda at: self.connect(at, login)
        )


def is_denied(reply: Any) -> bool:
    return isinstance(reply, ReplyError) and str(reply).startswith("NOPERM")


def refusal(queue: Queue, reply: ReplyError) -> Refused:
    return Refused(
        f"Cannot read the queue {queue.label!r}: {reply}. "
        "`hoofprint check` shows what the ACL lacks.",
        is_malformed=str(reply).startswith("WRONGTYPE"),
    )


def _key_of(command: Command) -> bytes:
    key: bytes = command[_KEY_AT.get(command[0], 1)]
    return key


def _nodes(nodes: list[Any], asked: Endpoint) -> list[Endpoint]:
    """The addresses in a range of CLUSTER SLOTS. A node may not know its own host."""
    host_asked = "127.0.0.1" if asked.is_unix_socket else asked.host
    return [
        Endpoint(host_asked if host in (None, b"", b"?") else host.decode(), port)
        for host, port, *_ in nodes
    ]


def _primary_ids(slots: list[Any]) -> set[bytes]:
    return {node_id for _, _, primary, *_ in slots for node_id in primary[2:3]}
