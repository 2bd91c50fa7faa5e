"""Sending the rows that one batch of the outbox names: finishes, attempts and unfinished jobs."""

import hashlib
import sqlite3
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import groupby
from typing import Any

import orjson

from collector.core.clock import DAY, now_ms
from collector.fleet.connection import ClickHouse
from collector.fleet.schema import TABLES, USUAL_ATTEMPT_WORDS, USUAL_JOB_WORDS
from collector.fleet.shipping import folding
from collector.fleet.shipping.claim import Claim, State
from collector.fleet.shipping.copies import Copies
from collector.model.keys import SEQ_BITS, first_seq
from collector.store import outbox
from collector.store.database import as_json
from collector.store.indexes import GIVEN
from collector.store.write.identity import NEAR_MS

_INSERT_BYTES = 12 * 2**20

# Where the file has the rows of each table. Its columns have the same names as in ClickHouse.
_SOURCES = {
    "jobs": "jobs join job_details using (seq)",
    "attempts": "attempts",
    "resolutions": "jobs",
    "unfinished": "unfinished join unfinished_details using (seq)",
}


class RowSender:
    def __init__(
        self, store: ClickHouse, db: sqlite3.Connection, state: State, claim: Claim
    ) -> None:
        self._store = store
        self._db = db
        self._state = state
        self._claim = claim
        folding.register(db)

    def send(self, last_id: int, *, is_repeat: bool) -> int:
        """Send a batch, of which a repeat may have arrived in part. Returns the rows sent."""
        sent = 0
        for name in _SOURCES:
            if seqs := outbox.keys(self._db, last_id, name):
                copies = Copies(self._store, self._db, self._state, name)
                if TABLES[name].is_daily:
                    sent += self._send_once(name, seqs, copies, is_repeat)
                else:
                    sent += self._send_versions(name, seqs, copies)
        return sent

    def _send_once(self, name: str, seqs: list[int], copies: Copies, is_repeat: bool) -> int:
        """ClickHouse keeps every row that it is sent, so we leave out those that it has.

        An insert that is still under way cannot be seen. Its repeat has the same bytes and so the
        same token, for which ClickHouse drops it. An insert covers one day, so it arrives whole.
        """
        overlap = first_seq(self._state.overlap_to + NEAR_MS) if self._state.overlap_to else 0
        known = copies.of_this_file([seq for seq in seqs if is_repeat or seq < overlap])
        theirs = copies.of_other_collectors([seq for seq in seqs if seq not in known])
        seqs = [seq for seq in seqs if seq not in theirs]
        source = {"instance": self._claim.instance, "file": self._claim.file}
        sent = 0
        new = (seq for seq in seqs if seq not in known)
        insert = partial(self._store.insert, name, _columns(name, source), async_insert=0)
        # The next insert is read while ClickHouse takes this one. Only one is ever under way.
        with ThreadPoolExecutor(1) as sender:
            under_way = sender.submit(lambda: None)
            for _, day in groupby(new, lambda seq: (seq >> SEQ_BITS) // DAY):
                for found, lines in self._inserts(name, list(day), source):
                    token = f"{self._claim.claim}-{hashlib.sha1(lines).hexdigest()}"
                    under_way.result()
                    under_way = sender.submit(insert, lines, insert_deduplication_token=token)
                    sent += len(found)
            under_way.result()
        copies.keep_one(seqs)
        shared = ({"queue": queue, "other": other} for queue, other in copies.shared)
        self._claim.send(self._store, "shared_queues", shared)
        return sent

    def _send_versions(self, name: str, seqs: list[int], copies: Copies) -> int:
        if name == "unfinished" and self._state.former_files:
            seqs = sorted(set(seqs) - copies.ended_under_a_former_name(seqs))
        origin, gone = self._claim.origin(), set(seqs)
        for found, lines in self._inserts(name, seqs, origin):
            self._store.insert(name, _columns(name, origin), lines)
            gone.difference_update(found)
        if name == "unfinished":
            marks = ({"seq": seq, "deleted": 1, "status_since": now_ms()} for seq in sorted(gone))
            self._claim.send(self._store, name, marks)
        return len(seqs)

    def _inserts(
        self, name: str, seqs: list[int], constants: dict[str, Any]
    ) -> Iterator[tuple[list[int], bytes]]:
        """The keys and lines of each insert. No read stays open while ClickHouse answers."""
        columns = ", ".join(_in_the_file(name, column) for column in TABLES[name].shipped())
        sql = f"select {columns} from {_SOURCES[name]} where {GIVEN} order by seq"
        start = orjson.dumps(list(constants.values()))[:-1] + b","
        while seqs:
            found, lines = [], bytearray()
            with closing(self._db.execute(sql, (as_json(seqs),))) as rows:
                for row in rows:
                    found.append(row[0])
                    lines += start
                    lines += orjson.dumps(row, option=orjson.OPT_APPEND_NEWLINE)[1:]
                    if len(lines) > _INSERT_BYTES:
                        break
            if not found:
                return
            yield found, bytes(lines)
            seqs = [seq for seq in seqs if seq > found[-1]]


def _columns(name: str, constants: dict[str, Any]) -> list[str]:
    return [*constants, *TABLES[name].shipped()]


def _in_the_file(table: str, column: str) -> str:
    """The SQL of one of ClickHouse's columns."""
    if column != "search_text":
        return folding.COLUMNS.get(column, column)
    words = f"select words from {table}_text as text where text.seq = {table}.seq"
    usual = USUAL_ATTEMPT_WORDS if table == "attempts" else USUAL_JOB_WORDS
    return f"coalesce(nullif(({words}), {usual}), '')"
