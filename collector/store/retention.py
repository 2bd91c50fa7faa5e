"""Retention: deleting what is too old or over a cap, a small transaction at a time."""

import sqlite3
from bisect import bisect_left
from collections.abc import Generator, Iterator
from itertools import accumulate
from math import inf
from typing import Any

from collector.core.clock import HOUR
from collector.core.settings import Settings
from collector.model.keys import LAST_MS, SEQ_BITS, first_seq
from collector.model.record import COMPLETED, ENDED_STATUSES, FAILED, STATES
from collector.store import indexes, meta, outbox
from collector.store.bulk_sql import select_rows
from collector.store.database import bytes_in_use, transaction
from collector.store.summary_retention import SummaryRetention
from collector.store.write import attempts, rows, unfinished
from collector.store.write.unfinished import IS_ENDED, IS_OPEN

_PAGES_PER_STEP = 500
_BYTES_PER_STEP = 16 * 2**20  # Removing a row from the index reads every word of it.
_SPARE_SHARE = 0.1  # Of the file. New rows will soon use that many free pages.
_GOAL_SHARE = 0.88  # Of the byte cap. Stopping just under it would start the next sweep at once.
_ATTEMPTS_SHARE = 0.2  # Of the byte cap, so that a retry storm does not evict all other history.
# The most that deleting a row can free. Assuming less would delete more rows than the cap needs.
_FINISH_BYTES = """
  400 + 2.6 * (length(data) + length(last_error))
  + length(opts) + length(result) + length(stacktrace) + length(runs) + length(logs)
  + 2 * coalesce(length(more_words), 0)
"""
_ATTEMPT_BYTES = "300 + 2.6 * length(error) + length(stack)"


def expiry_times(settings: Settings, now: int) -> dict[str, int]:
    """For each state, the finish time before which rows expire."""
    hours = {COMPLETED: settings.store_completed_ttl_hours, FAILED: settings.store_failed_ttl_hours}
    return {state: now - int(ttl * HOUR) if ttl else 0 for state, ttl in hours.items()}


class Retention:
    def __init__(self, db: sqlite3.Connection, settings: Settings) -> None:
        self._db = db
        self._settings = settings
        self._batch = settings.store_sweep_batch
        self._summaries = SummaryRetention(db, settings)

    def sweep(self, now: int) -> Iterator[int]:
        """One pass. Each step yields the rows it deleted, and leaves no transaction open."""
        expiry = expiry_times(self._settings, now)
        for state in STATES:
            yield from self._evict((state,), expiry=expiry[state])
        if cap := self._settings.store_max_rows:
            yield from self._evict(STATES, most_rows=self._count("jobs") - cap)
        yield from self._sweep_attempts(expiry[FAILED])
        yield from self._sweep_unfinished(expiry, now)
        yield from self._summaries.fold()
        yield from self._summaries.expire(now)
        yield from self._merge([index for index in indexes.ALL if index.is_stale(self._db)])
        yield from self._enforce_byte_cap()
        yield from shrink_file(self._db, _SPARE_SHARE)

    def is_over_a_cap(self) -> bool:
        """Whether a cap is exceeded that protects the disk, and so cannot wait for a sweep."""
        ended = unfinished.usage(self._db, IS_ENDED)
        is_flooded = ended.share_of(unfinished.limit(self._settings, IS_ENDED)) > 1.1
        return is_flooded or self.is_over_byte_cap()

    def is_over_byte_cap(self) -> bool:
        cap = self._settings.store_max_bytes
        return bool(cap) and bytes_in_use(self._db) > cap

    def _count(self, table: str) -> int:
        return int(self._db.execute(f"select count(*) from {table}").fetchone()[0])

    def _end(self, expiry: int | None, *sources: str) -> int:
        """The key at which a step stops. Age deletes nothing that ClickHouse lacks; a cap does.

        Each step asks anew, since repair and import add old rows between steps.
        """
        if expiry is None:
            return first_seq(LAST_MS)
        return first_seq(min(expiry, outbox.unshipped_from(self._db, *sources)))

    def _evict(
        self,
        states: tuple[str, ...],
        *,
        expiry: int | None = None,
        most_rows: float = inf,
        most_bytes: float = inf,
    ) -> Generator[int, None, float]:
        """Delete the oldest finishes of these states. Returns what is left of `most_bytes`."""
        db = self._db
        oldest = f"""
        select seq, {_FINISH_BYTES} as bytes, state from jobs join job_contents using (seq)
        where seq >= ? and seq < ? and state in (?, ?) order by seq limit ?
        """
        while most_rows > 0 and most_bytes > 0:
            # Starting where the last step ended skips older rows of the state that is kept longer.
            start = min(meta.get(db, meta.swept_to(state)) for state in states)
            end = self._end(expiry, "jobs", "resolutions")
            bounds = (first_seq(start), end, states[0], states[-1])
            if not db.execute(oldest, (*bounds, 1)).fetchall():
                break
            with transaction(db):
                doomed = self._step("seq, bytes, state", oldest, bounds, most_rows, most_bytes)
                outbox.give_up(db, "jobs", (seq for seq, *_ in doomed))
                rows.delete(db, [seq for seq, *_ in doomed])
                for state, seq in {state: seq for seq, _, state in doomed}.items():
                    meta.raise_to(db, meta.swept_to(state), seq >> SEQ_BITS)
            most_rows -= len(doomed)
            most_bytes -= sum(size for _, size, _ in doomed)
            yield len(doomed)
        return most_bytes

    def _sweep_attempts(self, expiry: int) -> Iterator[int]:
        """Attempts are kept as long as failures are, and each cap holds for them apart."""
        db, settings = self._db, self._settings
        yield from self._evict_attempts(expiry)
        stored = self._count("attempts")
        most = settings.store_max_rows or stored
        if settings.store_max_bytes and stored:
            newest = f"select {_ATTEMPT_BYTES} as bytes from attempts order by seq desc limit 200"
            (average,) = db.execute(f"select avg(bytes) from ({newest})").fetchone()
            most = min(most, int(settings.store_max_bytes * _ATTEMPTS_SHARE / average))
        yield from self._evict_attempts(most_rows=stored - most)

    def _evict_attempts(self, expiry: int | None = None, most_rows: float = inf) -> Iterator[int]:
        db = self._db
        oldest = "select seq from attempts where seq < ? order by seq limit ?"
        while most_rows > 0 and (
            found := db.execute(
                oldest, (self._end(expiry, "attempts"), min(most_rows, self._batch))
            ).fetchall()
        ):
            with transaction(db):
                outbox.give_up(db, "attempts", (seq for (seq,) in found))
                attempts.delete(db, [seq for (seq,) in found])
                meta.raise_to(db, meta.ATTEMPTS_SWEPT_TO, found[-1][0] >> SEQ_BITS)
            most_rows -= len(found)
            yield 0

    def _sweep_unfinished(self, expiry: dict[str, int], now: int) -> Iterator[int]:
        """Open jobs have no age limit, since Redis still holds them."""
        db, settings = self._db, self._settings
        if not settings.store_unfinished:
            yield from self._evict_unfinished(IS_OPEN, now)
        for status in ENDED_STATUSES:
            # Deduplication is routine, like a completion. The others may need explaining.
            before = expiry[COMPLETED if status == "deduplicated" else FAILED]
            queues = "queue in (select queue from unfinished_totals)"  # Lets the index be used.
            is_old = f"{queues} and status = '{status}' and status_since < {before}"
            yield from self._evict_unfinished(f"{is_old} and {outbox.IS_SHIPPED}", now)
        for statuses, order in ((IS_ENDED, "seq"), (IS_OPEN, "seq desc")):
            used, limit = unfinished.usage(db, statuses), unfinished.limit(settings, statuses)
            # The writer stops admitting open jobs at the limit, so they pass it only by a little.
            if (share := used.share_of(limit)) > (1.05 if statuses == IS_OPEN else 1):
                excess = int(used.jobs * (1 - 1 / share)) + 1
                yield from self._evict_unfinished(statuses, now, f"order by {order}", excess)

    def _evict_unfinished(
        self, condition: str, now: int, order: str = "", most_rows: float = inf
    ) -> Iterator[int]:
        db = self._db
        chosen = f"select seq, bytes, queue, {IS_OPEN} as is_open from unfinished"
        chosen += f" where {condition} {order} limit ?"
        while most_rows > 0 and db.execute(chosen, (1,)).fetchall():
            with transaction(db):
                doomed = self._step("seq, bytes, queue, is_open", chosen, (), most_rows)
                outbox.give_up(db, "unfinished", (seq for seq, *_ in doomed))
                unfinished.delete(db, [seq for seq, *_ in doomed])
                unfinished.note_left_out(
                    db, {(queue, now) for *_, queue, is_open in doomed if is_open}
                )
            most_rows -= len(doomed)
            yield 0

    def _enforce_byte_cap(self) -> Iterator[int]:
        """Evict down to the cap, in rounds.

        Deleting from an index first makes it larger, so the file's size says little until the
        index is merged. Each round therefore deletes by estimated size, merges and measures again.
        """
        while self.is_over_byte_cap():
            yield from self._merge(
                [index for index in indexes.ALL[1:] if index.is_stale(self._db, 0)]
            )
            if not self.is_over_byte_cap():
                return
            had_finishes = bool(self._db.execute("select 1 from jobs").fetchone())
            excess = bytes_in_use(self._db) - _GOAL_SHARE * self._settings.store_max_bytes
            for state in STATES:
                excess = yield from self._evict((state,), most_bytes=excess)
            yield from self._summaries.fold()
            yield from self._merge([indexes.JOBS])
            if not had_finishes and not self._summaries.drop_oldest(LAST_MS):
                return

    def _step(
        self, columns: str, query: str, values: tuple[Any, ...], rows: float, size: float = inf
    ) -> list[Any]:
        """The first rows, as many as one transaction should take. The second column is a size."""
        found = select_rows(self._db, columns, f"({query})", *values, min(rows, self._batch))
        sizes = list(accumulate(row[1] for row in found))
        return found[: bisect_left(sizes, min(size, _BYTES_PER_STEP)) + 1]

    def _merge(self, stale: list[indexes.Index]) -> Iterator[int]:
        for index in stale:
            yield from index.merge(self._db, bytes_in_use(self._db))


def shrink_file(db: sqlite3.Connection, spare_share: float) -> Iterator[int]:
    """Give free pages back, except this share of the file."""
    excess = "select freelist_count - page_count * ? from pragma_freelist_count, pragma_page_count"
    can_shrink = db.execute("pragma auto_vacuum").fetchone()[0]  # A user may have turned it off.
    while can_shrink and db.execute(excess, (spare_share,)).fetchone()[0] > 0:
        db.executescript(f"pragma incremental_vacuum({_PAGES_PER_STEP})")
        yield 0
