"""Repairing gaps from the jobs that Redis still retains."""

import functools
import logging
import sqlite3
import threading

from collector.bullmq.keys import Queue, QueueNames
from collector.bullmq.retained import RetainedJobs, Unreadable
from collector.clock import now_ms
from collector.history import gaps, identity, rows, search
from collector.history.buffer import Buffer
from collector.history.database import as_json, transaction
from collector.history.filters import Filters
from collector.history.gaps import MARGIN_MS, OpenGap
from collector.history.privacy import Privacy
from collector.history.schema import COMPLETED, FAILED, STATES
from collector.metrics.collector import Metrics
from collector.redis_io.client import Redis
from collector.redis_io.wire import RedisDown
from collector.settings import Settings

log = logging.getLogger(__name__)

_POLL_SECONDS = 1
_PAGES_PER_TURN = 40  # Then the next gap has its turn.
_NEIGHBOURS = 50


class Repairer:
    """Runs in its own thread with its own connections, and stands back while live rows wait."""

    def __init__(
        self,
        settings: Settings,
        db: sqlite3.Connection,
        names: QueueNames,
        buffer: Buffer,
        metrics: Metrics,
        stop: threading.Event,
    ) -> None:
        self._db = db
        self._names = names
        self._buffer = buffer
        self._crowded = max(1, settings.store_write_buffer // 2)
        self._metrics = metrics
        self._stop = stop
        redis = Redis(settings, metrics.observe_redis)
        self._retained = RetainedJobs(redis, names, Privacy(settings), "repair", self._pause)

    def run(self) -> None:
        more = False
        while not self._stop.wait(0 if more else _POLL_SECONDS):
            more = False
            try:
                still_open = gaps.still_open(self._db)
                self._metrics.gaps_open.set(len(still_open))
                for gap in still_open:
                    more |= self._take_turn(gap)
            except sqlite3.OperationalError as error:
                log.warning("Gap repair waits for the history file: %s", error)

    def _pause(self, seconds: float) -> bool:
        while not self._stop.wait(seconds) and len(self._buffer) >= self._crowded:
            seconds = 0.1
        return self._stop.is_set()

    def _take_turn(self, gap: OpenGap) -> bool:
        """Work on one gap for a while. True if there is more to read right away."""
        queue = self._names.from_label(gap.queue)
        try:
            return not self._stop.is_set() and self._repair(gap, queue)
        except RedisDown as error:
            log.warning("Gap repair waits for Redis. %s", error)
        except Unreadable as error:
            log.warning("%s", error)
            if "WRONGTYPE" in str(error):
                gaps.close(self._db, gap, gaps.PARTIAL)
        return False

    def _repair(self, gap: OpenGap, queue: Queue) -> bool:
        # What is still on its way from the stream makes a richer row than a copy would.
        streamed_to = now_ms() + self._metrics.queues.clock_offset_ms - 2 * _POLL_SECONDS * 1000
        end = min(gap.to_ms + MARGIN_MS, max(gap.to_ms, streamed_to))
        needed = functools.partial(identity.worth_reading, self._db)
        turn = 0
        for state, start in ((FAILED, gap.failed_to), (COMPLETED, gap.completed_to)):
            for page in self._retained.pages(queue, state, start, end, needed):
                with transaction(self._db):
                    added = len(rows.add(self._db, page.records).new)
                    gaps.advance(self._db, gap, state, page.read_to, added)
                self._metrics.note_recovered(gap.queue, added)
                turn += bool(page.listed and page.read_to > start)
                if turn >= _PAGES_PER_TURN:
                    return True
        if end == gap.to_ms + MARGIN_MS and not self._stop.is_set():
            status = gaps.PARTIAL if self._may_lack_jobs(gap, queue) else gaps.REPAIRED
            if gaps.close(self._db, gap, status):
                log.info("The gap in %r is read from Redis; it is now %s.", gap.queue, status)
        return False

    def _may_lack_jobs(self, gap: OpenGap, queue: Queue) -> bool:
        """Whether there is a sign that Redis had already deleted jobs that finished in the gap."""
        lost, recovered = self._db.execute(
            "select events_lost, jobs_recovered from gaps where id = ?", (gap.id,)
        ).fetchone() or (None, 0)
        if gap.reason in ("dropped", "write_failed") and lost is not None:
            return bool(recovered < lost)
        return gap.reason == "reset" or any(self._shows_removal(gap, queue, s) for s in STATES)

    def _shows_removal(self, gap: OpenGap, queue: Queue, state: str) -> bool:
        def neighbours(until_ms: int | None) -> list[int]:
            wanted = Filters(queue=(gap.queue,), state=state, until_ms=until_ms)
            return search.newest(self._db, wanted, _NEIGHBOURS)

        before = neighbours(gap.from_ms + 1)
        (removed_at_once,) = self._db.execute(
            "select count(*) from jobs where seq in (select value from json_each(?))"
            " and finished_on is null and source = 'stream'",
            (as_json(before + neighbours(gap.to_ms + MARGIN_MS) + neighbours(None)),),
        ).fetchone()
        # BullMQ removes the oldest first, so one job from before the gap vouches for the rest.
        oldest = self._retained.oldest_ms(queue, state)
        return bool(removed_at_once or (before and (oldest is None or oldest > gap.from_ms)))
