"""Repairing gaps from the jobs that the source still retains."""

import functools
import logging
import sqlite3
from contextlib import closing
from typing import NamedTuple

from collector.core.clock import SECOND
from collector.core.errors import Refused, SourceDown
from collector.core.settings import Settings
from collector.core.wording import counted
from collector.model.queues import Queue
from collector.model.record import COMPLETED, FAILED, Batch, Gap, Repair
from collector.query.filters import Filters
from collector.service.task import Task
from collector.service.writer import BUSY_SECONDS
from collector.sources.retained import RetainedJobs, RetainedPart
from collector.store import gap_account, gaps, shortage
from collector.store.checkpoints import WritingConnection
from collector.store.database import as_json, open_for_writing
from collector.store.gaps import MARGIN_MS, OpenGap
from collector.store.search import search
from collector.store.write import identity, refusals, store
from collector.tracking.recorder import MAX_CLOCK_SKEW_MS
from collector.tracking.saver import SAVED_WITHIN_MS
from collector.tracking.stream import Reading

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.5
_PAGES_PER_TURN = 40  # Then the next gap has its turn.
_NEIGHBOURS = 50


class _Skew(NamedTuple):
    """How far the workers' clocks, which time the retained jobs, are from the source's."""

    slow_ms: int
    fast_ms: int


def open_beside_writer(settings: Settings) -> WritingConnection:
    db = open_for_writing(settings.store_db_path, BUSY_SECONDS)
    db.execute("pragma cache_size = -2000")  # Memory is better spent on the writer.
    return db


class Repairer(Task):
    subject = "Gap repair"

    _may_begin = False

    def run(self) -> None:
        self._counters: dict[tuple[int, int], Reading] = {}
        self._read_to_end: dict[int, int] = {}
        self._lost_files: list[Gap] | None = None
        self._retained = RetainedJobs(self.source, self.settings, "repair", self._give_way)
        with closing(open_beside_writer(self.settings)) as self._db:
            super().run()

    def turn(self) -> None:
        self.pause_seconds = _POLL_SECONDS
        still_open = gaps.still_open(self._db)
        self.metrics.gaps_open.set(len(still_open))
        self._count_lost_files(still_open)
        if not still_open:
            self._counters, self._read_to_end = {}, {}
        if not self._may_begin:  # A queue seems gone until a moment after the reader has started.
            self._may_begin = bool(self.reader.started_at)
            return
        for gap in still_open:
            self.rest(0)
            try:
                self._repair(gap, self.source.names.from_label(gap.queue))
            except SourceDown as error:  # Other gaps may be on other servers.
                log.warning("Gap repair waits for %s. %s", self.source.name, error)
            except Refused as error:
                log.warning("%s", error)
                if error.is_malformed:
                    gaps.close(self._db, gap, None)

    def _count_lost_files(self, still_open: list[OpenGap]) -> None:
        """These gaps come from before this process, so nothing else counts them for the alert."""
        if self._lost_files is None:
            lost = (gap for gap in still_open if gap.reason == "file_lost")
            self._lost_files = [Gap(g.queue, g.from_ms, g.to_ms, "file_lost", None) for g in lost]
        # A queue has no series until it is found.
        found = [gap for gap in self._lost_files if self.metrics.queues.get(gap.queue)]
        self.metrics.note_gaps(found)
        self._lost_files = [gap for gap in self._lost_files if gap not in found]

    def _give_way(self, seconds: float) -> None:
        """Live jobs come first, and repair must not take the space that the writer leaves free."""
        self.rest(seconds)
        while self.buffer.is_crowded or _is_failing(self._db):
            self.rest(0.1)

    def _repair(self, gap: OpenGap, queue: Queue) -> None:
        now = self.reader.now()
        # Leave to the reader what it has yet to store, since its rows hold more than copies do.
        end = min(gap.to_ms + MARGIN_MS, self._streamed_to(queue, now))
        needed = functools.partial(identity.worth_reading, self._db)
        is_last = end == gap.to_ms + MARGIN_MS
        is_ready = self._is_ready_to_count(gap, queue)
        # While a gap waits to be counted, its sets are not read over and over.
        if self._read_to_end.get(gap.id) == gap.to_ms and not is_ready:
            return
        skew = self._skew(gap)
        turn = 0
        for state in (FAILED, COMPLETED):
            start = gap.read_to(state)
            early = skew.slow_ms if start <= gap.from_ms - MARGIN_MS else 0
            late = skew.fast_ms if is_last else 0
            for page in self._retained.pages(queue, state, start - early, end + late, needed):
                # A worker whose clock is slow may yet add to the last few seconds.
                self._store(gap, state, page._replace(read_to=min(page.read_to, now - MARGIN_MS)))
                turn += bool(page.listed and page.read_to > start)
                if turn >= _PAGES_PER_TURN:
                    self.pause_seconds = 0
                    return
        if is_last:
            self._read_to_end[gap.id] = gap.to_ms
        if is_last and is_ready:
            self._close(gap, skew)

    def _is_ready_to_count(self, gap: OpenGap, queue: Queue) -> bool:
        """Whether the file now has all that the stream and a scan can add to a trimmed gap."""
        stream = self.reader.streams.get(queue)
        if gap.reason != "trimmed" or not stream:
            return True
        if not stream.is_checked or stream.is_behind or self._coverage(gap) == "reading":
            return False
        reading = self._counters.get((gap.id, gap.to_ms)) or stream.offers
        if not reading:
            return True
        self._counters[(gap.id, gap.to_ms)] = reading
        return (
            self.reader.now() > reading.time_ms + SAVED_WITHIN_MS + self.settings.store_flush_millis
        )

    def _coverage(self, gap: OpenGap) -> str | None:
        sql = "select problem from unfinished_coverage where queue = ?"
        problem: str | None = (self._db.execute(sql, (gap.queue,)).fetchone() or ("gone",))[0]
        return problem

    def _close(self, gap: OpenGap, skew: _Skew) -> None:
        missing = None
        if gap.reason in ("dropped", "write_failed"):
            sql = "select max(0, jobs_lost - jobs_recovered) from gaps where id = ?"
            (missing,) = self._db.execute(sql, (gap.id,)).fetchone() or (None,)
        elif (reading := self._counters.pop((gap.id, gap.to_ms), None)) and not self._coverage(gap):
            slack = skew.slow_ms + MARGIN_MS
            missing = gap_account.jobs_missing(self._db, gap, reading.value, reading.time_ms, slack)
        if not gaps.close(self._db, gap, missing):
            return
        if missing == 0:
            log.info("The gap in %r is repaired: every job is accounted for.", gap.queue)
        else:
            lack = f"about {counted(missing, 'job')}" if missing else "an unknown number of jobs"
            log.info("The gap in %r stays partial: the history lacks %s.", gap.queue, lack)

    def _streamed_to(self, queue: Queue, now: int) -> int:
        """The time up to which the stream's own finishes are in the file."""
        stream = self.reader.streams.get(queue)
        sql = "select last_id from streams where prefix = ? and name = ?"
        saved = self._db.execute(sql, (queue.prefix, queue.name)).fetchone()
        if stream and saved and (stream.is_behind or saved[0].encode() != stream.last_id):
            return min(self.source.time_of(saved[0].encode()), now)
        return now - SECOND

    def _store(self, gap: OpenGap, state: str, page: RetainedPart) -> None:
        batch = Batch(page.records, repair=Repair(gap.id, state, gap.read_to(state), page.read_to))
        try:
            added = store.commit(self._db, batch).new
        except Exception as error:
            refusals.take_out(self._db, batch, error)
            self._store(gap, state, page._replace(records=batch.records))
        else:
            self.metrics.note_recovered(gap.queue, added)

    def _skew(self, gap: OpenGap) -> _Skew:
        """As the finishes around the gap show it, up to the most that repair allows for."""
        ends = (gap.from_ms + 1, gap.to_ms + MARGIN_MS, None)
        wanted = (Filters(queue=(gap.queue,), until_ms=until_ms) for until_ms in ends)
        nearby = [seq for each in wanted for seq in search.newest(self._db, each, _NEIGHBOURS)]
        sql = (
            "select finished_on, stream_id from jobs where seq in (select value from json_each(?))"
        )
        leads = [
            finished_on - self.source.time_of(position.encode())
            for finished_on, position in self._db.execute(sql, (as_json(nearby),))
            if finished_on and position
        ]
        extremes = (-min([0, *leads]), max([0, *leads]))
        return _Skew(*(min(ms, MAX_CLOCK_SKEW_MS) for ms in extremes))


def _is_failing(db: sqlite3.Connection) -> bool:
    short = shortage.current(db)
    return bool(short and short.is_failure)
