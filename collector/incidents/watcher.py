"""The watch thread: every few seconds it reads schedulers, applies the rules and sends notices."""

import logging
import sqlite3
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from itertools import compress
from typing import NamedTuple

from collector.core.clock import DAY, HOUR, MINUTE, SECOND, now_ms
from collector.core.errors import HoofprintError, SourceDown
from collector.core.settings import Settings
from collector.incidents import answers, incidents, judging, limits, schedulers
from collector.incidents.causes import Causes
from collector.incidents.delivery import Delivery
from collector.incidents.facts.work import QueueState, next_state
from collector.incidents.heartbeat import Heartbeat
from collector.incidents.itself import Itself
from collector.incidents.metrics import Shipping, WatchMetrics
from collector.incidents.observation import Observation
from collector.incidents.paces import Paces
from collector.incidents.receivers import Receiver
from collector.model.depths import Depths
from collector.model.queues import Queue
from collector.model.shortage import FULL, Shortage
from collector.sources.source import Source
from collector.store import disk, meta, outbox
from collector.store.database import open_for_writing
from collector.store.write import queue_series
from collector.tracking.series import QueueMetrics
from collector.tracking.status import ReaderStatus, StreamStatus

log = logging.getLogger(__name__)

FIRST_WATCHED_AT = "first_watched_at"  # A key of `meta`.
_BUSY_SECONDS = 5
_MARK_EVERY = 15 * SECOND
_LONGEST_PAUSE_SECONDS = 30
_ABSENCE = 2 * MINUTE  # So long between two looks means that the process was frozen.


class Health(NamedTuple):
    """What the other threads know of the source and of the file."""

    answers_polls: bool = True
    shortage: Shortage | None = None


class Watcher:
    def __init__(
        self,
        settings: Settings,
        source: Source,
        reader: ReaderStatus,
        metrics: WatchMetrics,
        queues: QueueMetrics,
        receivers: list[Receiver],
        stop: threading.Event,
        health: Callable[[], Health] = Health,
    ) -> None:
        self._settings, self._source, self._reader, self._stop = settings, source, reader, stop
        self._metrics, self._health = metrics, health
        self._limits = limits.from_environment()
        self._paces = Paces(settings, queues)
        self._causes = Causes(settings.store_db_path, self._limits)
        self._itself = Itself(settings, source.name, self._limits)
        self._delivery = Delivery(settings, self._limits, receivers, metrics, reader.now, stop)
        self._heartbeat = Heartbeat(settings.notify_heartbeat_url, self._limits)
        self._states: dict[str, QueueState] = {}
        self._present_since: int | None = None
        self._looked_at = self._marked_at = self._expired_at = 0

    def run(self) -> None:
        """Look until `stop` is set."""
        db = None
        while not db and not self._stop.is_set():
            with _surviving_faults():
                db = open_for_writing(self._settings.store_db_path, _BUSY_SECONDS)
                db.execute("pragma cache_size = -2000")
            self._stop.wait(0 if db else _BUSY_SECONDS)
        if db:
            with closing(db), self._delivery.running(db, lambda: self._itself.stand_in):
                self._keep_looking(db)

    def run_without_file(self) -> None:
        """After a start on a full disk or a damaged file, tell of that until `stop` is set."""
        with self._delivery.running(self._look_at_itself(None), lambda: self._itself.stand_in):
            while not self._stop.wait(self._limits.look_every / 1000):
                with _surviving_faults():
                    self._look_at_itself(None)
                self._delivery.wake()
        path, shortage = self._settings.store_db_path, self._health().shortage
        if shortage and shortage.cause == FULL and not disk.is_full(path):
            with _surviving_faults(), closing(open_for_writing(path, _BUSY_SECONDS)) as db:
                self._itself.hand_over(db)

    def _keep_looking(self, db: sqlite3.Connection) -> None:
        table = schedulers.Schedulers(db, self._source, self._limits, self._stop.wait)
        while not self._stop.is_set():
            started = self._time_of_looks()
            self.turn(db, table)
            # However much there is to look at, looks take 4% of a core at most, and causes 1%.
            pause = min(24 * (self._time_of_looks() - started), _LONGEST_PAUSE_SECONDS)
            # While the source is not being read it checks more often, to begin as soon as it is.
            usual = self._limits.look_every / 1000
            self._stop.wait(max(pause, usual if self._present_since else usual / 10))

    def _time_of_looks(self) -> float:
        """The search for causes has a budget of its own, and must not put off the next look."""
        return time.thread_time() - self._causes.spent_seconds

    def turn(self, db: sqlite3.Connection, table: schedulers.Schedulers) -> None:
        with _surviving_faults():
            self._look_if_reading(db, table)
        with _surviving_faults():
            self._causes.find_due(db, self._reader.now())
        with _surviving_faults():
            self._look_at_itself(db)
        with _surviving_faults():
            self._report(db)
        self._delivery.wake()

    def _look_at_itself(self, db: sqlite3.Connection | None) -> sqlite3.Connection:
        answers_polls, shortage = self._health()
        is_down = not (answers_polls and self._reader.is_reading)
        history = self._itself.look(db, self._reader.now(), is_down, shortage)
        heard = incidents.open_incidents(history, "not muted")
        self._metrics.incidents = Counter((each.kind, each.queue, each.severity) for each in heard)
        return history

    def _look_if_reading(self, db: sqlite3.Connection, table: schedulers.Schedulers) -> None:
        try:
            # While nothing is recorded, the file would show every queue as standing still.
            if self._reader.is_reading and not self._itself.stand_in:
                self._look(db, table)
                self._heartbeat.note_look()
                return
        except SourceDown as error:
            log.debug("Cannot look for incidents. %s", error)
        self._present_since = None

    def _look(self, db: sqlite3.Connection, table: schedulers.Schedulers) -> None:
        now = self._reader.now()
        if self._present_since is None or abs(now - self._looked_at) > _ABSENCE:
            meta.set_once(db, FIRST_WATCHED_AT, now)
            self._present_since, self._states = now, {}
        self._looked_at = now
        streams = self._reader.streams.copy()
        table.refresh(streams, now)
        polled = self._poll_states(streams, now)
        times = now, self._limits, meta.get(db, FIRST_WATCHED_AT), self._present_since
        mutes = answers.mutes(db, self._settings.incidents_silence)
        seen = Observation(db, *times, incidents.open_incidents(db, "queue != ''"), mutes)
        found = [*self._paces.symptoms(seen, polled), *judging.symptoms(seen, polled)]
        judged = self._paces.judged(seen) & polled.keys()
        incidents.note(seen, found, {queue.label for queue in streams} - judged)
        if abs(now - self._marked_at) >= _MARK_EVERY:
            self._marked_at = now
            meta.put(db, meta.WATCHED_AT, now_ms())
        if abs(now - self._expired_at) >= HOUR:
            self._expired_at = now
            days = self._settings.store_totals_ttl_days
            before = now - int(days * DAY) if days else 0
            incidents.expire(db, before)
            schedulers.expire(db, before)
            queue_series.expire(db, before, now)

    def _poll_states(self, streams: dict[Queue, StreamStatus], now: int) -> dict[str, QueueState]:
        """The state of each queue that is polled, and whose events have all been read."""
        polled = {queue: stream.poll.depths for queue, stream in streams.items() if stream.poll}
        abandoned = self._abandoned(polled, now)
        self._states = {
            queue.label: next_state(self._states.get(queue.label), depths, queue in abandoned, now)
            for queue, depths in polled.items()
        }
        current = (q for q in polled if streams[q].is_checked and not streams[q].is_behind)
        return {queue.label: self._states[queue.label] for queue in current}

    def _abandoned(self, polled: dict[Queue, Depths], now: int) -> set[Queue]:
        """The queues whose oldest active job has run for a while, and has lost its worker."""
        jobs = [
            (queue, job)
            for queue, depths in polled.items()
            for job, since in depths.active_since.items()
            if now - since > self._limits.settle
        ]
        return {queue for queue, _ in compress(jobs, self._source.are_abandoned(jobs))}

    def _report(self, db: sqlite3.Connection) -> None:
        now = self._reader.now()
        is_present = self._present_since is not None
        self._metrics.set_schedulers(schedulers.overdue_seconds(db, now) if is_present else [])
        shipping = Shipping(outbox.lag_ms(db) / 1000, outbox.lost_rows(db))
        self._metrics.shipping = shipping if outbox.is_on(db) else None


@contextmanager
def _surviving_faults() -> Iterator[None]:
    """No fault may end this thread and with it the process, because recording matters more."""
    try:
        yield
    except (sqlite3.Error, HoofprintError) as error:
        log.warning("Cannot look for incidents: %s", error)
    except Exception:
        log.warning("Cannot look for incidents.", exc_info=True)
