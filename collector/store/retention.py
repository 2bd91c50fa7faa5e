"""Retention: deleting what is too old or over a cap, a small transaction at a time."""

import sqlite3
from bisect import bisect_left
from collections.abc import Generator, Iterator, Sequence
from itertools import accumulate
from math import inf
from typing import Any

from collector.core.clock import HOUR
from collector.core.settings import Settings
from collector.model.keys import LAST_MS, SEQ_BITS, first_seq
from collector.model.record import COMPLETED, ENDED_STATUSES, FAILED, STATES
from collector.model.shortage import MAX_ROWS
from collector.store import indexes, lifetimes, meta, outbox, swept
from collector.store.bulk_sql import insert_rows, select_rows
from collector.store.caps import Caps
from collector.store.database import as_json, bytes_in_use, transaction
from collector.store.summary_retention import SummaryRetention
from collector.store.swept import ATTEMPTS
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
_OF_QUEUES = "(?3 is null or queue in (select value from json_each(?3)))"


class Retention:
    def __init__(self, db: sqlite3.Connection, settings: Settings) -> None:
        self._db = db
        self._settings = settings
        self._batch = settings.store_sweep_batch
        self._now = 0
        self.caps = Caps(db, settings)
        self._summaries = SummaryRetention(db, settings)

    def sweep(self, now: int) -> Iterator[int]:
        """One pass. Each step yields the rows it deleted, and leaves no transaction open."""
        self._now = now
        rules = as_json(self._settings.store_retention or ())
        if meta.get(self._db, meta.RETENTION_RULES, "[]") != rules:
            meta.put(self._db, meta.RETENTION_RULES, rules)
        yield from self._expire_finishes()
        if cap := self._settings.store_max_rows:
            yield from self._evict(STATES, cap=MAX_ROWS, most_rows=self._count("jobs") - cap)
        yield from self._expire_attempts()
        yield from self._cap_attempts(self._settings)
        yield from self._expire_unfinished(now)
        yield from self._cap_unfinished(self._settings)
        yield from self._summaries.fold()
        yield from self._summaries.expire(now)
        yield from self._merge([index for index in indexes.ALL if index.is_stale(self._db)])
        yield from self._enforce_byte_cap()
        if self.caps.may_shrink_file():
            yield from shrink_file(self._db, _SPARE_SHARE)
        self.caps.settle()

    def is_over_a_cap(self) -> bool:
        """Whether a cap is exceeded that protects the disk, and so cannot wait for a sweep."""
        ended = unfinished.usage(self._db, IS_ENDED)
        is_flooded = ended.share_of(unfinished.limit(self._settings, IS_ENDED)) > 1.1
        return is_flooded or self.is_over_byte_cap()

    def is_over_byte_cap(self) -> bool:
        return bytes_in_use(self._db) > self.caps.bytes()

    def _count(self, table: str) -> int:
        return int(self._db.execute(f"select count(*) from {table}").fetchone()[0])

    def _end(self, expiry: int | None, *sources: str) -> int:
        """The key at which a step stops. Age deletes nothing that ClickHouse lacks; a cap does.

        Each step asks anew, since repair and import add old rows between steps.
        """
        if expiry is None:
            return first_seq(LAST_MS)
        return first_seq(min(expiry, outbox.unshipped_from(self._db, *sources)))

    def _queues(self, source: str, value: str | int) -> list[str]:
        found = select_rows(self._db, "queue", f"(select distinct queue from {source})", value)
        return [queue for (queue,) in found]

    def _oldest_hours(self, state: str) -> dict[str, int]:
        """Where each queue's rows begin. Starting there skips older rows that are kept longer."""
        source = f"""(
          select queue, min(start) as hour from totals
          where split = 'error' and span = {HOUR} and state = ? and stored > 0
            and start > (select min(seq) >> {SEQ_BITS} from jobs) - {HOUR}
          group by queue
        )"""
        return dict(select_rows(self._db, "queue, hour", source, state))

    def _expire_finishes(self) -> Iterator[int]:
        for state in STATES:
            hours = self._oldest_hours(state)
            for end, queues in lifetimes.by_expiry(self._settings, self._now, state, hours).items():
                start = min(hours[queue] for queue in queues)
                yield from self._evict((state,), start=start, expiry=end, queues=queues)

    def _evict(
        self,
        states: tuple[str, ...],
        *,
        start: int = 0,
        expiry: int | None = None,
        queues: list[str] | None = None,
        cap: str | None = None,
        most_rows: float = inf,
        most_bytes: float = inf,
    ) -> Generator[int, None, float]:
        """Delete the oldest finishes of these states. Returns what is left of `most_bytes`."""
        db, low = self._db, first_seq(start)
        oldest = f"""
        select seq, {_FINISH_BYTES} as bytes, state, queue from jobs join job_contents using (seq)
        where seq >= ?1 and seq < ?2 and {_OF_QUEUES} and state in (?4, ?5) order by seq limit ?6
        """
        while most_rows > 0 and most_bytes > 0:
            end = self._end(expiry, "jobs", "resolutions")
            bounds = (end, queues and as_json(queues), states[0], states[-1])
            if not (first := db.execute(oldest, (low, *bounds, 1)).fetchall()):
                break
            low = first[0][0]
            with transaction(db):
                columns = "seq, bytes, state, queue"
                doomed = self._step(columns, oldest, (low, *bounds), most_rows, most_bytes)
                outbox.give_up(db, "jobs", (seq for seq, *_ in doomed))
                rows.delete(db, [seq for seq, *_ in doomed])
                self._note_swept([(state, queue, seq) for seq, _, state, queue in doomed], cap)
                hours = {(state, (seq >> SEQ_BITS) // HOUR * HOUR) for seq, _, state, _ in doomed}
                insert_rows(db, "insert or ignore into swept_hours", list(hours))
            most_rows -= len(doomed)
            most_bytes -= sum(size for _, size, *_ in doomed)
            yield len(doomed)
        return most_bytes

    def _note_swept(self, gone: Sequence[tuple[str, str, int]], cap: str | None) -> None:
        swept.note(self._db, gone)
        for kind, (queue, seq) in {kind: (queue, seq) for kind, queue, seq in gone}.items():
            reached = seq >> SEQ_BITS
            if cap:
                self.caps.note_early_end(cap, self._now, kind, queue, reached)
            else:  # One queue's short life must not coarsen every queue's trends.
                reached = min(reached, lifetimes.expiry(self._settings, self._now, kind))
            meta.raise_to(self._db, meta.swept_to(kind), reached)

    def _expire_attempts(self) -> Iterator[int]:
        queues = self._queues("attempt_totals where span = ?", HOUR)
        for end, group in lifetimes.by_expiry(self._settings, self._now, ATTEMPTS, queues).items():
            yield from self._evict_attempts(expiry=end, queues=group)

    def _cap_attempts(self, settings: Settings) -> Iterator[int]:
        """Each cap holds for the attempts apart from the finishes."""
        if most := settings.store_max_rows:
            yield from self._evict_attempts(cap=MAX_ROWS, most_rows=self._count("attempts") - most)
        if settings.store_max_bytes and (stored := self._count("attempts")):
            newest = f"select {_ATTEMPT_BYTES} as bytes from attempts order by seq desc limit 200"
            (average,) = self._db.execute(f"select avg(bytes) from ({newest})").fetchone()
            excess = stored - int(settings.store_max_bytes * _ATTEMPTS_SHARE / average)
            yield from self._evict_attempts(cap=self.caps.byte_cause(), most_rows=excess)

    def _evict_attempts(
        self,
        *,
        expiry: int | None = None,
        queues: list[str] | None = None,
        cap: str | None = None,
        most_rows: float = inf,
    ) -> Iterator[int]:
        db, low = self._db, 0
        oldest = f"""
        select seq, queue from attempts
        where seq >= ?1 and seq < ?2 and {_OF_QUEUES} order by seq limit ?4
        """
        while most_rows > 0:
            bounds = (low, self._end(expiry, "attempts"), queues and as_json(queues))
            if not (found := db.execute(oldest, (*bounds, min(most_rows, self._batch))).fetchall()):
                break
            with transaction(db):
                outbox.give_up(db, "attempts", (seq for seq, _ in found))
                attempts.delete(db, [seq for seq, _ in found])
                self._note_swept([(ATTEMPTS, queue, seq) for seq, queue in found], cap)
            low = found[-1][0]
            most_rows -= len(found)
            yield 0

    def _expire_unfinished(self, now: int) -> Iterator[int]:
        """Open jobs have no age limit, since their queue still holds them."""
        settings = self._settings
        if not settings.store_unfinished:
            yield from self._evict_unfinished(IS_OPEN, now)
        for status in ENDED_STATUSES:
            # Deduplication is routine, like a completion. The others may need explaining.
            state = COMPLETED if status == "deduplicated" else FAILED
            queues = self._queues("unfinished_totals where status = ?", status)
            for before, group in lifetimes.by_expiry(settings, now, state, queues).items():
                is_old = f"""queue in (select value from json_each(?)) and status = '{status}'
                  and status_since < {before} and {outbox.IS_SHIPPED}"""
                yield from self._evict_unfinished(is_old, now, values=(as_json(group),))

    def _cap_unfinished(self, settings: Settings) -> Iterator[int]:
        db, now = self._db, self._now
        for statuses, order in ((IS_ENDED, "seq"), (IS_OPEN, "seq desc")):
            used, limit = unfinished.usage(db, statuses), unfinished.limit(settings, statuses)
            # The writer stops admitting open jobs at the limit, so they pass it only by a little.
            if (share := used.share_of(limit)) > (1.05 if statuses == IS_OPEN else 1):
                excess = int(used.jobs * (1 - 1 / share)) + 1
                yield from self._evict_unfinished(statuses, now, f"order by {order}", excess)

    def _evict_unfinished(
        self,
        condition: str,
        now: int,
        order: str = "",
        most_rows: float = inf,
        values: tuple[str, ...] = (),
    ) -> Iterator[int]:
        db = self._db
        chosen = f"select seq, bytes, queue, {IS_OPEN} as is_open from unfinished"
        chosen += f" where {condition} {order} limit ?"
        while most_rows > 0 and db.execute(chosen, (*values, 1)).fetchall():
            with transaction(db):
                doomed = self._step("seq, bytes, queue, is_open", chosen, values, most_rows)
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
            yield from self._merge_side_indexes()
            if not self.is_over_byte_cap():
                return
            had_finishes = bool(self._db.execute("select 1 from jobs").fetchone())
            excess = bytes_in_use(self._db) - _GOAL_SHARE * self.caps.bytes()
            if (excess := (yield from self._evict_bytes(COMPLETED, excess))) > 0:
                # Failures go last, after whatever else takes more than its share of the cap.
                used, capped = bytes_in_use(self._db), self.caps.as_settings()
                yield from self._cap_attempts(capped)
                yield from self._cap_unfinished(capped)
                yield from self._merge_side_indexes()
                yield from self._evict_bytes(FAILED, excess - (used - bytes_in_use(self._db)))
            yield from self._summaries.fold()
            yield from self._merge([indexes.JOBS])
            if not had_finishes and not self._summaries.drop_oldest(LAST_MS):
                return

    def _evict_bytes(self, state: str, excess: float) -> Generator[int, None, float]:
        start = min(self._oldest_hours(state).values(), default=LAST_MS)
        return self._evict((state,), start=start, cap=self.caps.byte_cause(), most_bytes=excess)

    def _merge_side_indexes(self) -> Iterator[int]:
        return self._merge([index for index in indexes.ALL[1:] if index.is_stale(self._db, 0)])

    def _step(
        self, columns: str, query: str, values: tuple[Any, ...], rows: float, size: float = inf
    ) -> list[Any]:
        """The first rows, as many as one transaction should take. The second column is a size."""
        found = select_rows(self._db, columns, f"({query})", *values, min(rows, self._batch))
        sizes = list(accumulate(row[1] for row in found))
        return found[: bisect_left(sizes, min(size, _BYTES_PER_STEP, self.caps.bytes() / 25)) + 1]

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
