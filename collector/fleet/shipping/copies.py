"""Finding the rows of the file that ClickHouse has already, under whichever key.

The file itself may have sent them, or a collector that follows the same queue of the same Redis.
"""

import logging
import sqlite3
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

from collector.core.clock import DAY
from collector.fleet.connection import ClickHouse, in_parameters
from collector.fleet.read.keys import AMONG_KEYS, MAX_KEYS
from collector.fleet.shipping.claim import State
from collector.model.keys import first_seq
from collector.store.database import as_json
from collector.store.indexes import GIVEN
from collector.store.write.identity import NEAR_MS
from collector.store.write.unfinished import IS_ENDED

log = logging.getLogger(__name__)

# What tells a row from all others: its id and two more fields that must be equal, the id of its
# event, and two times of which one must be equal without an event.
_IDENTITY = {
    "jobs": "id, queue, state, stream_id, finished_at, finished_on",
    "attempts": "id, queue, attempt, event_id, ended_at, ended_at as again",
    "unfinished": f"id, queue, {IS_ENDED}, '', seq as own, seq as again",
}
_OURS = "(instance = {instance:String} or file in {former:Array(UInt32)})"
# A scheduler gives its runs the same ids in every Redis, and two may end in the same millisecond.
# Two runs of one id that were added at different times show that the queues are not the same.
_SCHEDULED = "repeat:"
_HAS_OTHER_RUNS = f"""
select id from jobs
where seq >= {{low:Int64}} and queue = {{queue:String}} and instance in {{pair:Array(String)}}
  and startsWith(id, '{_SCHEDULED}') and created_at != 0
group by id having uniqExact(instance) = 2 and uniqExact(created_at) > 1 limit 1
"""
_RAREST_SCHEDULE = 35 * DAY


class Copy(NamedTuple):
    instance: str
    seq: int
    file: int
    queue: str
    id: str
    created_at: int


class Copies:
    """Those of one table, for one batch."""

    def __init__(self, store: ClickHouse, db: sqlite3.Connection, state: State, table: str) -> None:
        self._store = store
        self._db = db
        self._table = table
        self._instance = state.instance
        self._names = {"instance": state.instance, "former": state.former_files}
        self.shared: set[tuple[str, str]] = set()  # Queues, each with an instance that has twins.
        self._is_other_redis = cache(self._has_other_runs)

    def of_this_file(self, seqs: list[int]) -> set[int]:
        return {ours.seq for ours, _ in self._pairs(seqs, _OURS)}

    def ended_under_a_former_name(self, seqs: list[int]) -> set[int]:
        """Like finishes, these stay where they are. Only open jobs move to the new name."""
        whose = f"file in {{former:Array(UInt32)}} and {IS_ENDED}"
        return {ours.seq for ours, _ in self._pairs(seqs, whose)}

    def of_other_collectors(self, seqs: list[int]) -> set[int]:
        return set(self._twins(seqs))

    def keep_one(self, seqs: list[int]) -> None:
        """Two shippers may have sent a row at once. Both then choose the same copy to keep."""
        twins = self._twins(seqs)
        for ours, sent in self._pairs(sorted(twins), _OURS):
            twins[ours.seq].append(sent)
        keys = [
            (copy.seq, copy.file)
            for copies in twins.values()
            for copy in copies
            if copy.instance != min(copies).instance
        ]
        for start in range(0, len(keys), MAX_KEYS):
            sql = f"alter table {self._store.stored(self._table)} delete where {AMONG_KEYS}"
            self._store.execute(sql, keys=keys[start : start + MAX_KEYS])

    def _twins(self, seqs: list[int]) -> dict[int, list[Copy]]:
        """The other collectors' copies of each row that has any."""
        twins = defaultdict(list)
        for ours, theirs in self._pairs(self._in_shared_queues(seqs), f"not {_OURS}"):
            if len({ours.created_at, theirs.created_at} - {0}) > 1:
                continue
            since = ours.seq - first_seq(_RAREST_SCHEDULE)
            if not ours.id.startswith(_SCHEDULED) or not self._is_other_redis(
                ours.queue, theirs.instance, since - since % first_seq(DAY)
            ):
                twins[ours.seq].append(theirs)
                self.shared.add((ours.queue, theirs.instance))
                _warn_once(theirs.instance, ours.queue)
        return twins

    def _in_shared_queues(self, seqs: list[int]) -> list[int]:
        """The rows of the queues whose name another instance has too."""
        sql = f"select distinct queue from queues where not {_OURS}"
        if not seqs or not (shared := self._store.tuples(sql, **self._names)):
            return []
        names = {queue for (queue,) in shared}
        sql = f"select seq, queue from {self._table} where {GIVEN} order by seq"
        return [seq for seq, queue in self._db.execute(sql, (as_json(seqs),)) if queue in names]

    def _has_other_runs(self, queue: str, instance: str, low: int) -> bool:
        pair = [self._instance, instance]
        return bool(self._store.tuples(_HAS_OTHER_RUNS, queue=queue, pair=pair, low=low))

    def _pairs(self, seqs: list[int], whose: str) -> Iterator[tuple[Copy, Copy]]:
        """Each row with each of its copies among those that the condition selects."""
        columns = f"seq, created_at, {_IDENTITY[self._table]}"
        for part in in_parameters(seqs):
            sql = f"select {columns} from {self._table} where {GIVEN}"
            ours = defaultdict(list)
            for row in self._db.execute(sql, (as_json(part),)):
                ours[row[2:5]].append(row)
            for instance, file, seq, created_at, *identity in self._store.tuples(
                f"select instance, file, {columns} from {self._table} where {whose}"
                " and seq between {low:Int64} and {high:Int64}"
                " and CRC32(id) in {ids:Array(UInt32)}",
                low=part[0] - first_seq(NEAR_MS),
                high=part[-1] + first_seq(NEAR_MS),
                ids=[zlib.crc32(id.encode()) for id, *_ in ours],
                **self._names,
            ):
                id, queue = identity[:2]
                theirs = Copy(instance, seq, file, queue, id, created_at)
                for row in ours.get(tuple(identity[:3]), ()):
                    if _is_same(row[5:], identity[3:]):
                        yield theirs._replace(seq=row[0], created_at=row[1]), theirs


def _is_same(one: Sequence[Any], other: Sequence[Any]) -> bool:
    if one[0] and other[0]:
        return bool(one[0] == other[0])
    return any(a is not None and a == b for a, b in zip(one[1:], other[1:], strict=True))


@cache
def _warn_once(instance: str, queue: str) -> None:
    log.warning(
        "The instance %r follows the same queue %r. Each finish counts once, under whichever "
        "shipped it first. Unless you are moving the queue, set QUEUE_EXCLUDE for one of the two.",
        instance,
        queue,
    )
