"""Asking Sentinels where the master is."""

from collections.abc import Callable, Iterable
from contextlib import closing
from typing import Any

from collector.core.values import Endpoint
from collector.sources.redis.io.wire import RedisDown, Wire


def find_master(
    name: str, sentinels: Iterable[Endpoint], connect: Callable[[Endpoint], Wire]
) -> Endpoint:
    """The first master that a Sentinel names and sees as up, or else the first that is named.

    A Sentinel that is cut off from the others goes on naming the old master after a failover.
    redis-py's client is not used, because it sends SENTINEL MASTERS, which the least ACL lacks.
    """
    questions = [("SENTINEL", "get-master-addr-by-name", name), ("SENTINEL", "master", name)]
    doubtful, refusals, failures = [], [], []
    for sentinel in sentinels:
        try:
            with closing(connect(sentinel)) as wire:
                address, state = wire.exchange(questions)
        except RedisDown as error:
            failures.append(str(error))
            continue
        if not isinstance(address, list):
            refusals.append(_refusal(sentinel, address))
            continue
        master = Endpoint(address[0].decode(), int(address[1]))
        if not _is_down(state):
            return master
        doubtful.append(master)
    if doubtful:
        return doubtful[0]
    raise RedisDown(f"No Sentinel names the master {name!r}. {' '.join(refusals or failures)}")


def _is_down(state: Any) -> bool:
    return isinstance(state, list) and b"s_down" in state[state.index(b"flags") + 1]


def _refusal(sentinel: Endpoint, reply: Any) -> str:
    if reply is None:
        return f"{sentinel} answers: no such master. Check REDIS_SENTINEL_MASTER."
    if "unknown command" in str(reply):
        return f"{sentinel} is no Sentinel. Check REDIS_SENTINEL_ADDRS."
    return f"{sentinel} answers: {reply}. Check REDIS_SENTINEL_USERNAME and its ACL."
