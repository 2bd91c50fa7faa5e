"""Which streams can share an XREAD on a server that does not call itself a cluster.

It may still be a proxy in front of several shards, which refuses a command whose keys are in
different hash slots. Nothing but that refusal gives it away, so the first streams are tried in
pairs. They are the real ones, because an ACL may deny any key that we made up.
"""

import re
from collections.abc import Callable
from typing import Any

from redis.crc import key_slot

from collector.sources.redis.io.replies import ReplyError

# Some proxies refuse only keys on different shards. With two shards, this many pairs all pass by
# chance once in 65,536 times.
_MAX_PROBES = 16


def is_cross_slot(reply: Any) -> bool:
    return isinstance(reply, ReplyError) and bool(re.search("CROSSSLOT|same slot", str(reply)))


class SlotGroups:
    def __init__(self, run: Callable[[tuple[Any, ...]], Any]) -> None:
        self.is_sharded = False
        self._run = run
        self._first_key: bytes | None = None
        self._probed: dict[int, int] = {}  # The group of each slot that was tried.

    def group(self, key: bytes) -> int:
        """The slot of the first stream if this one can be read with it, and else its own slot."""
        self._first_key = self._first_key or key
        slot, first_slot = key_slot(key), key_slot(self._first_key)
        if slot == first_slot or slot in self._probed:
            return self._probed.get(slot, slot)
        if self.is_sharded:
            return slot
        if len(self._probed) >= _MAX_PROBES:
            return first_slot
        reply = self._run(("XREAD", "COUNT", 1, "STREAMS", self._first_key, key, "$", "$"))
        self.is_sharded = is_cross_slot(reply)
        self._probed[slot] = slot if isinstance(reply, ReplyError) else first_slot
        return self._probed[slot]
