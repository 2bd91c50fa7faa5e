"""Retention: deleting what is too old or over a cap, a small transaction at a time."""

import sqlite3
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Sequence
from itertools import accumulate
from math import inf
from typing import NamedTuple

from collector.core.clock import HOUR
from collector.core.settings import Settings
from collector.model.keys import LAST_MS, SEQ_BITS, first_seq
from collector.model.record import COMPLETED, ENDED_STATUSES, FAILED, OPEN_STATUSES, STATES
from collector.model.shortage import MAX_ROWS
from collector.store import indexes, lifetimes, meta, outbox, summary_retention, swept
from collector.store.bulk_sql import insert_rows, select_rows
from collector.store.caps import Caps
from collector.store.database import as_json, bytes_in_use, transaction
from collector.store.swept import ATTEMPTS
from collector.store.write import attempts, rows, unfinished
from collector.store.write.unfinished import IS_ENDED, IS_OPEN

_PAGES_PER_STEP = 500
_BYTES_PER_STEP = 16 * 2**20  # Removing a row from the index reads every word of it.
_SPARE_SHARE = 0.1  # Of the file. New rows will soon use that many free pages.
_GOAL_SHARE = 0.88  # Of the byte cap. Stopping just under it would start the next sweep at once.
_ATTEMPTS_SHARE = 0.2  # Of the byte cap, so that a retry storm does not evict all other history.
_OLDEST = "seq >= :low order by seq"


class _Table(NamedTuple):
    """How retention treats a table. All but the first three fields are SQL."""

    name: str
    kinds: Sequence[str]  # The rows of each have a lifetime.
    delete: Callable[[sqlite3.Connection, list[int]], None]
    # Each row's `seq`, `queue`, `kind` and `bytes`. The last is the most that deleting it can free,
    # since assuming less would delete more rows than a cap needs.
    rows: str
    # Each `queue` that may have rows of a `:kind`, and a time at which none has begun yet.
    # Starting there skips the older rows of queues that keep theirs for longer.
    queues: str
    # The rows from `:before` a time. Age deletes nothing that ClickHouse lacks; a cap does.
    expired: str


_JOBS = _Table(
    "jobs",
    STATES,
    rows.delete,
    rows="""select seq, queue, state as kind, 400 + 2.6 * (length(data) + length(last_error))
      + length(opts) + length(result) + length(stacktrace) + length(runs) + length(logs)
      + 2 * coalesce(length(more_words), 0) as bytes from jobs join job_contents using (seq)""",
    queues=f"""select queue, min(start) as since from totals
      where split = 'error' and span = {HOUR} and state = :kind and stored > 0
        and start > (select min(seq) >> {SEQ_BITS} from jobs) - {HOUR} group by queue""",
    expired=f"{outbox.shipped_before(':before', 'jobs', 'resolutions')} and {_OLDEST}",
)
_ATTEMPTS = _Table(
    "attempts",
    (ATTEMPTS,),
    attempts.delete,
    rows=f"""select seq, queue, '{ATTEMPTS}' as kind,
      300 + 2.6 * length(error) + length(stack) as bytes from attempts""",
    queues=f"select distinct queue, 0 as since from attempt_totals where span = {HOUR}",
    expired=f"{outbox.shipped_before(':before', 'attempts')} and {_OLDEST}",
)
_UNFINISHED = _Table(
    "unfinished",
    ENDED_STATUSES,  # Open jobs have no age limit, since their queue still holds them.
    unfinished.delete,
    rows="select *, status as kind from unfinished",
    queues="select queue, 0 as since from unfinished_totals where status = :kind",
    expired=f"status_since < :before and {outbox.IS_SHIPPED}",
)


class Retention:
    def __init__(self, db: sqlite3.Connection, settings: Settings) -> None:
        self._db = db
        self._settings = settings
        self._now = 0
        self.caps = Caps(db, settings)

    def sweep(self, now: int) -> Iterator[int]:
        """One pass. Each step yields the finishes it deleted, and leaves no transaction open."""
        db, settings, self._now = self._db, self._settings, now
        rules = as_json(settings.store_retention or ())
        if meta.get(db, meta.RETENTION_RULES, "[]") != rules:
            meta.put(db, meta.RETENTION_RULES, rules)
        for table in (_JOBS, _ATTEMPTS, _UNFINISHED):
            yield from self._expire(table)
        if not settings.store_unfinished:
            yield from self._evict(_UNFINISHED, IS_OPEN)
        for table in (_JOBS, _ATTEMPTS) if settings.store_max_rows else ():
            excess = self._count(table) - settings.store_max_rows
            yield from self._evict(table, _OLDEST, cap=MAX_ROWS, most_rows=excess)
        yield from self._enforce_shares(settings)
        yield from summary_retention.fold(db, settings.store_sweep_batch)
        yield from summary_retention.expire(db, settings, now)
        yield from self._merge([index for index in indexes.ALL if index.is_stale(db)])
        yield from self._enforce_byte_cap()
        if self.caps.may_shrink_file():
            yield from shrink_file(db, _SPARE_SHARE)
        self.caps.settle()

    def is_over_a_cap(self) -> bool:
        """Whether a cap is exceeded that protects the disk, and so cannot wait for a sweep."""
        ended = unfinished.usage(self._db, IS_ENDED)
        is_flooded = ended.share_of(unfinished.limit(self._settings, IS_ENDED)) > 1.1
        return is_flooded or self._is_over_byte_cap()

    def _is_over_byte_cap(self) -> bool:
        return bytes_in_use(self._db) > self.caps.bytes()

    def _count(self, table: _Table) -> int:
        return int(self._db.execute(f"select count(*) from {table.name}").fetchone()[0])

    def _starts(self, table: _Table, kind: str) -> dict[str, int]:
        return dict(select_rows(self._db, "queue, since", f"({table.queues})", kind=kind))

    def _expire(self, table: _Table) -> Iterator[int]:
        old = (
            f"kind = :kind and queue in (select value from json_each(:queues)) and {table.expired}"
        )
        for kind in table.kinds:
            starts, by_expiry = self._starts(table, kind), defaultdict(list)
            for queue in starts:
                by_expiry[lifetimes.expiry(self._settings, self._now, kind, queue)].append(queue)
            for before, queues in by_expiry.items():
                start = min(starts[queue] for queue in queues)
                yield from self._evict(
                    table, old, start=start, kind=kind, before=before, queues=as_json(queues)
                )

    def _enforce_shares(self, settings: Settings) -> Iterator[int]:
        """Attempts and unfinished jobs have caps of their own, apart from the finishes."""
        db = self._db
        if settings.store_max_bytes and (stored := self._count(_ATTEMPTS)):
            sql = f"select avg(bytes) from ({_ATTEMPTS.rows} order by seq desc limit 200)"
            (average,) = db.execute(sql).fetchone()
            excess = stored - int(settings.store_max_bytes * _ATTEMPTS_SHARE / average)
            yield from self._evict(_ATTEMPTS, _OLDEST, cap=self.caps.byte_cause(), most_rows=excess)
        for statuses, order in ((IS_ENDED, "order by seq"), (IS_OPEN, "order by seq desc")):
            used, limit = unfinished.usage(db, statuses), unfinished.limit(settings, statuses)
            # The writer stops admitting open jobs at the limit, so they pass it only by a little.
            if (share := used.share_of(limit)) > (1.05 if statuses == IS_OPEN else 1):
                excess = int(used.jobs * (1 - 1 / share)) + 1
                yield from self._evict(_UNFINISHED, f"{statuses} {order}", most_rows=excess)

    def _enforce_byte_cap(self) -> Iterator[int]:
        """Evict down to the cap, in rounds.

        Deleting from an index first makes it larger, so the file's size says little until the
        index is merged. Each round therefore deletes by estimated size, merges and measures again.
        """
        db, batch = self._db, self._settings.store_sweep_batch
        while self._is_over_byte_cap():
            yield from self._merge_side_indexes()
            if not self._is_over_byte_cap():
                return
            had_finishes = bool(db.execute("select 1 from jobs").fetchone())
            excess = bytes_in_use(db) - _GOAL_SHARE * self.caps.bytes()
            if (excess := (yield from self._evict_bytes(COMPLETED, excess))) > 0:
                # Failures go last, after whatever else takes more than its share of the cap.
                used = bytes_in_use(db)
                yield from self._enforce_shares(self.caps.as_settings())
                yield from self._merge_side_indexes()
                yield from self._evict_bytes(FAILED, excess - (used - bytes_in_use(db)))
            yield from summary_retention.fold(db, batch)
            yield from self._merge([indexes.JOBS])
            if not had_finishes and not summary_retention.drop_oldest(db, batch, LAST_MS):
                return

    def _evict_bytes(self, state: str, excess: float) -> Generator[int, None, float]:
        start = min(self._starts(_JOBS, state).values(), default=LAST_MS)
        chosen, cap = f"kind = '{state}' and {_OLDEST}", self.caps.byte_cause()
        return self._evict(_JOBS, chosen, start=start, cap=cap, most_bytes=excess)

    def _evict(
        self,
        table: _Table,
        chosen: str,
        *,
        start: int = 0,
        cap: str | None = None,
        most_rows: float = inf,
        most_bytes: float = inf,
        **values: object,
    ) -> Generator[int, None, float]:
        """Delete the chosen rows, in their order. Returns what is left of `most_bytes`.

        Each step asks anew, since repair and import add old rows between steps.
        """
        db, low = self._db, first_seq(start)
        source = f"(select * from ({table.rows}) as candidate where {chosen} limit :most)"
        while most_rows > 0 and most_bytes > 0:
            most = min(most_rows, self._settings.store_sweep_batch)
            found = select_rows(db, "kind, queue, seq, bytes", source, low=low, most=most, **values)
            if not found:
                break
            sizes = list(accumulate(size for *_, size in found))
            enough = bisect_left(sizes, min(most_bytes, _BYTES_PER_STEP, self.caps.bytes() / 25))
            doomed = [(kind, queue, seq) for kind, queue, seq, _ in found[: enough + 1]]
            seqs = [seq for *_, seq in doomed]
            with transaction(db):
                outbox.give_up(db, table.name, seqs)
                table.delete(db, seqs)
                self._note(table, doomed, cap)
            low = seqs[-1]
            most_rows -= len(seqs)
            most_bytes -= sizes[len(seqs) - 1]
            yield len(seqs) if table is _JOBS else 0
        return most_bytes

    def _note(self, table: _Table, gone: list[tuple[str, str, int]], cap: str | None) -> None:
        """Let readers and later writes know what is missing."""
        db, now = self._db, self._now
        if table is _UNFINISHED:
            unfinished.note_left_out(db, {(q, now) for kind, q, _ in gone if kind in OPEN_STATUSES})
            return
        swept.note(db, gone)
        hours = {(kind, (seq >> SEQ_BITS) // HOUR * HOUR) for kind, _, seq in gone}
        if table is _JOBS:
            insert_rows(db, "insert or ignore into swept_hours", list(hours))
        for kind, (queue, seq) in {kind: (queue, seq) for kind, queue, seq in gone}.items():
            reached = seq >> SEQ_BITS
            if cap:
                self.caps.note_early_end(cap, now, kind, queue, reached)
            else:  # One queue's short life must not coarsen every queue's trends.
                reached = min(reached, lifetimes.expiry(self._settings, now, kind))
            meta.raise_to(db, meta.swept_to(kind), reached)

    def _merge_side_indexes(self) -> Iterator[int]:
        return self._merge([index for index in indexes.ALL[1:] if index.is_stale(self._db, 0)])

    def _merge(self, stale: list[indexes.Index]) -> Iterator[int]:
        for index in stale:
            yield from index.merge(self._db, bytes_in_use(self._db))


def shrink_file(db: sqlite3.Connection, spare_share: float) -> Iterator[int]:
    """Give free pages back, except this share of the file."""
    excess = "select freelist_count - page_count * ? from pragma_freelist_count, pragma_page_count"
    can_shrink = db.execute("pragma auto_vacuum").fetchone()[0]  # A user may have turned it off.
    while can_shrink and db.execute(excess, (spare_share,)).fetchone()[0] > 0:
        db.executescript(f"begin immediate; pragma incremental_vacuum({_PAGES_PER_STEP})")
        db.commit()
        yield 0
