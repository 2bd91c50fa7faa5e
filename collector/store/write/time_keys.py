"""Keys for the tables that are ordered by time: a millisecond shifted left, plus a counter."""

import sqlite3

from collector.model.keys import SEQ_BITS
from collector.store.bulk_sql import select_rows
from collector.store.database import as_json


def allocate(db: sqlite3.Connection, table: str, times: list[int]) -> list[int]:
    """Free keys for ascending times. One that finds its millisecond full takes the next."""
    last_in = _last_keys(db, table, set(times))
    seqs = []
    for time_ms in times:
        while (seq := last_in.get(time_ms, (time_ms << SEQ_BITS) - 1) + 1) >> SEQ_BITS != time_ms:
            time_ms += 1
            if time_ms not in last_in:
                last_in |= _last_keys(db, table, {time_ms})
        last_in[time_ms] = seq
        seqs.append(seq)
    return seqs


def _last_keys(db: sqlite3.Connection, table: str, times: set[int]) -> dict[int, int]:
    (newest,) = db.execute(f"select coalesce(max(seq), 0) >> {SEQ_BITS} from {table}").fetchone()
    last = f"select max(seq) from {table} where seq >= value << ?1 and seq < (value + 1) << ?1"
    taken = as_json([time_ms for time_ms in times if time_ms <= newest])
    rows = select_rows(db, f"value, ({last})", "json_each(?2)", SEQ_BITS, taken)
    return {time_ms: seq for time_ms, seq in rows if seq is not None}
