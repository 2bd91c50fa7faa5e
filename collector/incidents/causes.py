"""Naming each open incident's cause: "what stands out" runs when it opens, and as it goes on."""

import math
import sqlite3
import time
from contextlib import closing
from pathlib import Path

from collector.history.incidents import IncidentRow, compared, job_filters
from collector.history.suspects import Findings
from collector.incidents import incidents
from collector.incidents.limits import Limits
from collector.query.filters import parse_filters
from collector.store.database import as_json, open_for_reading

_SHARE_OF_A_CORE = 0.01
# CPU time that is saved up in quiet times, so that the first notices of an outage name its cause.
_MOST_SAVED_SECONDS = 2.0


class Causes:
    def __init__(self, path: Path, limits: Limits) -> None:
        self._path, self._limits = path, limits
        self.spent_seconds = 0.0
        self._due_at: dict[tuple[int, str], int] = {}  # By id and kind.
        self._paid_off_at = -math.inf  # When the time that the searches took has been earned.

    def find_due(self, db: sqlite3.Connection, now: int) -> None:
        """Each search waits for as long as the incident has lasted, so a long one costs little."""
        watched = {(each.id, each.kind): each for each in incidents.open_incidents(db)}
        self._due_at = {key: self._due_at.get(key, 0) for key in watched}
        # Those that have never been searched come first, and of them the largest.
        for key in sorted(watched, key=lambda key: (self._due_at[key], -watched[key].jobs)):
            if self._due_at[key] > watched[key].seen_at or self._paid_off_at > time.monotonic():
                continue
            [incident] = incidents.read(db, "id = ?", watched[key].id)
            self._due_at[key] = now + max(self._limits.step, now - incident["opened_at"])
            if not compared(incident) and incident["kind"] != "backlog":
                continue
            started = time.thread_time()
            found = self._find(incident).rows
            spent = time.thread_time() - started
            self.spent_seconds += spent
            saving_since = time.monotonic() - _MOST_SAVED_SECONDS / _SHARE_OF_A_CORE
            self._paid_off_at = max(self._paid_off_at, saving_since) + spent / _SHARE_OF_A_CORE
            # A cause stays when a later search finds none, as once the jobs have expired.
            if found:
                sql = "update incidents set cause = ? where id = ?"
                db.execute(sql, (as_json(found[0]), watched[key].id))

    def _find(self, incident: IncidentRow) -> Findings:
        # Imported here, since a collector without incidents has no need of the readers' memory.
        from collector.store.read import sqlite_history
        from collector.store.read.connection import Connection

        filters = parse_filters(job_filters(incident))
        with closing(open_for_reading(self._path)) as db:
            suspects = sqlite_history(Connection(db)).suspects
            if selection := compared(incident):
                return suspects.find(filters, selection)
            return suspects.in_backlog(filters, incident["started_at"])
