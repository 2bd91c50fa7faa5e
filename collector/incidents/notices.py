"""Telling NOTIFY_URLS of incidents that open and close: once each, and at a limited rate."""

import logging
import queue
import sqlite3
import threading
from collections import deque
from collections.abc import Callable
from urllib.parse import urlsplit

from collector.core.clock import MINUTE
from collector.core.logs import printable
from collector.core.settings import Settings
from collector.core.wording import counted, show_duration
from collector.history.incidents import IncidentRow
from collector.incidents import incidents
from collector.incidents.receivers import Notice, Receiver
from collector.store.database import transaction

log = logging.getLogger(__name__)

# Beyond so many notices in the window, all that are due go out as one, once a minute.
MOST_IN_WINDOW = 10
_WINDOW = 10 * MINUTE
_MOST_LINES = 20
_MOST_WAITING = 100
_RETRY_SECONDS = (5, 30, 120, 600)


def _sentence(incident: IncidentRow) -> str:
    if incident["ended_at"] is None:
        return printable(incident["summary"])
    lasted = show_duration(incident["ended_at"] - incident["started_at"])
    return f"Closed after {lasted}: {printable(incident['summary'])}"


class Notices:
    """Decides what to send. Sending is left to the `outboxes`, which return at once."""

    def __init__(self, settings: Settings, outboxes: list[Callable[[Notice], None]]) -> None:
        self._settings = settings
        self._outboxes = outboxes
        self._sent_at: deque[int] = deque(maxlen=MOST_IN_WINDOW)

    def send_due(self, db: sqlite3.Connection, now: int) -> None:
        due = "iif(closed_at is null, notified != 'opened', notified = 'opened')"
        if not (changes := incidents.read(db, due) if self._outboxes else []):
            return
        room = MOST_IN_WINDOW - sum(now - sent_at < _WINDOW for sent_at in self._sent_at)
        if len(changes) <= room:
            notices = [self._single(change) for change in changes]
        elif room or now - self._sent_at[-1] >= MINUTE:
            notices = [self._single(changes[0]) if len(changes) == 1 else self._digest(changes)]
        else:
            return
        # Marked before it is sent, so that no restart can send it again.
        with transaction(db):
            db.executemany(
                "update incidents set notified = ? where id = ?",
                [("closed" if c["closed_at"] else "opened", c["incident_id"]) for c in changes],
            )
        for notice in notices:
            self._sent_at.append(now)
            for outbox in self._outboxes:
                outbox(notice)

    def _single(self, change: IncidentRow) -> Notice:
        # Both notices of an incident have one title, by which a pager or a mail thread pairs them.
        named = f"incident {change['incident_id']} in {printable(change['queue'])}"
        title = _title(self._settings, named)
        body = f"{_sentence(change)}\n{console_link(self._settings, change['url'])}".rstrip()
        return Notice(title, body, "success" if change["closed_at"] else "failure")

    def _digest(self, changes: list[IncidentRow]) -> Notice:
        changes = sorted(changes, key=lambda change: change["closed_at"] is not None)
        opened = sum(change["closed_at"] is None for change in changes)
        lines = [_sentence(change) for change in changes[:_MOST_LINES]]
        if rest := changes[_MOST_LINES:]:
            lines.append(f"And {len(rest):,} more.")
        title = f"{counted(opened, 'incident')} opened and {len(changes) - opened:,} closed"
        body = "\n".join([*lines, console_link(self._settings, "/")]).rstrip()
        return Notice(_title(self._settings, title), body, "failure" if opened else "success")


def trial(settings: Settings) -> Notice:
    body = f"`hoofprint check` sent this. Nothing is wrong.\n{console_link(settings, '/')}"
    return Notice(_title(settings, "a trial notice"), body.rstrip(), "info")


def _title(settings: Settings, text: str) -> str:
    return f"{' '.join(filter(None, ['Hoofprint', settings.instance_name]))}: {text}"


def console_link(settings: Settings, url: str) -> str:
    """An incident's address for a browser, or nothing if the console's is not known."""
    if not (address := settings.console_public_url):
        return ""
    return address + ("" if urlsplit(address).path else settings.base_url.rstrip("/")) + url


class Outbox:
    """One receiver's own thread, so that a receiver that hangs holds up only its own notices."""

    def __init__(
        self, receiver: Receiver, on_lost: Callable[[], None], stop: threading.Event
    ) -> None:
        self._receiver, self._on_lost, self._stop = receiver, on_lost, stop
        self._waiting: queue.Queue[Notice] = queue.Queue(_MOST_WAITING)
        threading.Thread(target=self._run, name="notices", daemon=True).start()

    def put(self, notice: Notice) -> None:
        try:
            self._waiting.put_nowait(notice)
        except queue.Full:
            self._give_up()

    def _run(self) -> None:
        while not self._stop.is_set():
            notice = self._waiting.get()
            for pause in (*_RETRY_SECONDS, None):
                if not (reason := self._receiver.send(notice)):
                    break
                log.warning("Cannot send a notice to %s. %s", self._receiver.name, reason)
                if pause is None or self._stop.wait(pause):
                    self._give_up()
                    break

    def _give_up(self) -> None:
        log.warning("A notice to %s is given up.", self._receiver.name)
        self._on_lost()
