"""Getting each notice to each receiver, through outages and restarts, and without a flood.

No notice is stored. Each receiver has a record of what it has heard, and whatever the incidents say
beyond that is due. A notice is recorded once it is taken, so a crash can only repeat it.
"""

import logging
import sqlite3
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache
from typing import NamedTuple

import orjson

from collector.core.clock import DAY, MINUTE
from collector.core.settings import Settings
from collector.history.incidents import IncidentRow
from collector.incidents import incidents, notices
from collector.incidents.limits import Limits
from collector.incidents.metrics import WatchMetrics
from collector.incidents.receivers import Notice, Receiver
from collector.store import meta
from collector.store.database import as_json, open_for_writing

log = logging.getLogger(__name__)

# Beyond so many notices in the window, all that are due go out as one, once a minute.
MOST_IN_WINDOW = 10
_WINDOW = 10 * MINUTE
_RETRY_SECONDS = (5, 15, 30, 60)
_STOP_SECONDS = 0.8
HEARD_KEY = "notices:"  # With a receiver's id, the key of its record in `meta`.
_OPEN_NEW_OR_LISTED = """id in (
    select id from incidents where closed_at is null union select id from incidents where id > ?
    union select cast(value as integer) from json_each(?))"""

_StandIn = Callable[[], sqlite3.Connection | None]


class _Heard(NamedTuple):
    """What a receiver was last told of an incident. It holds no job text."""

    title: str = ""  # Empty until the first notice has been taken.
    severity: str = ""


class Outbox:
    """What one receiver has heard, and what it is still owed."""

    def __init__(
        self,
        settings: Settings,
        limits: Limits,
        receiver: Receiver,
        metrics: WatchMetrics,
        db: sqlite3.Connection,
    ) -> None:
        self._settings, self._limits, self._metrics = settings, limits, metrics
        self._receiver, self.db = receiver, db
        self._saved = meta.get(db, HEARD_KEY + receiver.id, "")
        # A new receiver hears of open incidents, and not of past ones.
        (newest,) = db.execute("select coalesce(max(id), 0) from incidents").fetchone()
        self._last_id, heard = orjson.loads(self._saved) if self._saved else (newest, {})
        self._heard = {id: _Heard(*told) for id, told in heard.items()}
        self._sent_at: deque[int] = deque(maxlen=MOST_IN_WINDOW)
        self._refusals: Counter[str] = Counter()

    def send_next(self, now: int) -> bool | None:
        """Whether the most urgent notice was taken, or None if none is due."""
        due = self._due(now)
        self._save()
        # A pager needs a request for each alert, and has its own ways to spare people.
        recent = 0 if self._receiver.is_pager else sum(now - at < _WINDOW for at in self._sent_at)
        if not due or (recent == MOST_IN_WINDOW and now - self._sent_at[-1] < MINUTE):
            return None
        if self._receiver.is_pager or len(due) <= max(1, MOST_IN_WINDOW - recent):
            told, notice = due[:1], self._notice(due[0])
        else:
            told, notice = due, notices.digest(self._settings, due)
        if reason := self._receiver.send(notice):
            log.warning("Cannot send a notice to %s. %s", self._receiver.name, reason)
            self._metrics.notice_errors += 1
            self._refusals.update(row["incident_id"] for row in told)
            self._give_up_old(due, now)
        else:
            self._sent_at.append(now)
            for row in told:
                id = row["incident_id"]
                title = self._heard[id].title or notices.title(self._settings, row)
                self._heard[id] = _Heard(title, row["severity"])
                self._refusals.pop(id, None)
                if row["closed_at"] and (told[1:] or notice.level == "success"):
                    del self._heard[id]
        self._save()
        return not reason

    def _due(self, now: int) -> list[IncidentRow]:
        """The incidents of which the receiver is owed a notice, the most urgent first."""
        listed = as_json(list(self._heard))
        rows = incidents.read(self.db, _OPEN_NEW_OR_LISTED, self._last_id, listed)
        before, self._heard = self._heard, {}
        is_pager = self._receiver.is_pager
        for row in sorted(rows, key=lambda row: int(row["incident_id"])):
            id, earlier = row["incident_id"], row["follows"] or ""
            self._last_id = max(self._last_id, int(id))
            heard = before.get(id)
            if not (heard or is_pager) and self._heard.get(earlier, _Heard()).title:
                # It was never told that this trouble had ended, so its return is no news.
                heard = self._heard.pop(earlier)
            if not heard and self._receiver.hears(row["kind"], row["severity"], row["queue"]):
                heard = _Heard()
            # A muted incident ends in silence, but for an alert that would otherwise never close.
            is_hushed = row["muted"] and row["closed_at"]
            if heard and (not is_hushed or (is_pager and heard.title)):
                self._heard[id] = heard
        due = [row for row in rows if row["incident_id"] in self._heard and self._is_due(row, now)]
        return sorted(due, key=self._urgency)

    def _is_due(self, row: IncidentRow, now: int) -> bool:
        heard = self._heard[row["incident_id"]]
        if not row["closed_at"]:
            return not row["muted"] and heard.severity not in ("critical", row["severity"])
        # Trouble that comes and goes is called over only once it has stayed away.
        may_return = row["follows"] and now - row["closed_at"] < self._limits.relapse_within
        return self._receiver.is_pager or not (heard.title and may_return)

    def _urgency(self, row: IncidentRow) -> tuple[int, ...]:
        """A notice that was refused goes last, so that it holds up no other."""
        id = row["incident_id"]
        return self._refusals[id], bool(row["closed_at"]), row["severity"] != "critical", int(id)

    def _notice(self, row: IncidentRow) -> Notice:
        title = self._heard[row["incident_id"]].title
        if title and row["closed_at"]:
            return notices.closing(self._settings, row, title)
        return notices.opening(self._settings, row, notices.usual(self.db, row), title)

    def _give_up_old(self, due: list[IncidentRow], now: int) -> None:
        for row in due:
            if row["closed_at"] and now - row["closed_at"] > DAY:
                log.warning("A notice to %s is given up.", self._receiver.name)
                self._metrics.lost_notices += 1
                del self._heard[row["incident_id"]], self._refusals[row["incident_id"]]

    def _save(self) -> None:
        record = as_json([self._last_id, {id: list(told) for id, told in self._heard.items()}])
        # Notices matter most when the file cannot be written. The next pass tries again.
        if record != self._saved:
            with suppress(sqlite3.Error):
                meta.put(self.db, HEARD_KEY + self._receiver.id, record)
                self._saved = record


class Delivery:
    """A thread for each receiver, so that one that hangs holds up only its own notices."""

    def __init__(
        self,
        settings: Settings,
        limits: Limits,
        receivers: list[Receiver],
        metrics: WatchMetrics,
        now: Callable[[], int],
        stop: threading.Event,
    ) -> None:
        self._settings, self._limits, self._metrics = settings, limits, metrics
        self._now, self._stop = now, stop
        self._wakes = {receiver: threading.Event() for receiver in receivers}

    @contextmanager
    def running(self, db: sqlite3.Connection, stand_in: _StandIn) -> Iterator[None]:
        """`stand_in` gives the history that replaces the file while that takes no writes."""
        # A receiver that is removed and later comes back is not told of all that it missed.
        kept = as_json([HEARD_KEY + receiver.id for receiver in self._wakes])
        sql = "delete from meta where key glob ? and key not in (select value from json_each(?))"
        with suppress(sqlite3.Error):
            db.execute(sql, (f"{HEARD_KEY}*", kept))
        threads = [
            threading.Thread(target=self._run, args=(each, stand_in), name="notices", daemon=True)
            for each in self._wakes
        ]
        for thread in threads:
            thread.start()
        yield
        # A notice that is on its way gets a moment to be recorded, so that it is not repeated.
        self.wake()
        deadline = time.monotonic() + _STOP_SECONDS
        for thread in threads:
            thread.join(max(0, deadline - time.monotonic()))

    def wake(self) -> None:
        for event in self._wakes.values():
            event.set()

    def _run(self, receiver: Receiver, stand_in: _StandIn) -> None:
        while not self._stop.is_set():
            try:
                with ExitStack() as stack:
                    self._keep_sending(receiver, stand_in, stack)
            except Exception:
                log.warning("Cannot send a notice to %s.", receiver.name, exc_info=True)
                self._stop.wait(_RETRY_SECONDS[-1])

    def _keep_sending(self, receiver: Receiver, stand_in: _StandIn, stack: ExitStack) -> None:
        @cache
        def file() -> sqlite3.Connection:
            return stack.enter_context(closing(open_for_writing(self._settings.store_db_path, 1)))

        outbox = Outbox(self._settings, self._limits, receiver, self._metrics, stand_in() or file())
        woken, pauses = self._wakes[receiver], iter(_RETRY_SECONDS)
        while woken.wait() and not self._stop.is_set():
            woken.clear()
            outbox.db = stand_in() or file()
            while (was_taken := outbox.send_next(self._now())) and not self._stop.is_set():
                pauses = iter(_RETRY_SECONDS)
            if was_taken is False:
                self._stop.wait(next(pauses, _RETRY_SECONDS[-1]))
