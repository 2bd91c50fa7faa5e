"""One look at all queues, and the symptoms that it finds."""

import sqlite3
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from collector.history.mutes import MuteRow
from collector.incidents.limits import Limits
from collector.store.bulk_sql import select_rows


class OpenIncident(NamedTuple):
    id: int
    queue: str
    topic: str
    kind: str
    started_at: int
    seen_at: int
    jobs: int
    severity: str
    follows: int | None
    muted: bool


@dataclass
class Observation:
    db: sqlite3.Connection
    now: int
    limits: Limits
    first_watched_at: int  # When a collector first looked for incidents in this file.
    present_since: int  # Since when this collector has read its source without a break.
    open: Sequence[OpenIncident]
    mutes: Sequence[MuteRow] = ()
    _read: dict[object, dict[str, list[Any]]] = field(default_factory=dict)

    @cached_property
    def open_in(self) -> dict[str, dict[str, OpenIncident]]:
        """By queue, and then by topic."""
        found: dict[str, dict[str, OpenIncident]] = {}
        for incident in self.open:
            found.setdefault(incident.queue, {})[incident.topic] = incident
        return found

    def by_queue(self, columns: str, source: str, *values: int) -> dict[str, list[Any]]:
        """Each queue's rows. However many queues ask for them, they are read once in a look."""
        if (found := self._read.get(key := (columns, source, values))) is None:
            found = self._read[key] = {}
            for queue, *row in select_rows(self.db, f"queue, {columns}", source, *values):
                found.setdefault(queue, []).append(row)
        return found


class Symptom(NamedTuple):
    """Something that is wrong now. Of those with one queue and topic, the first is the incident."""

    kind: str
    queue: str  # Empty if it concerns no one queue.
    topic: str  # It holds no job text.
    # In the present tense, with all job text `quoted`, as model/incident_wording.py describes.
    text: str
    started_at: int
    jobs: int  # Its size. The incident keeps the symptom that was largest.
    subject: str = ""  # The error's pattern, or the name of the job or scheduler.
    # The filters that find its jobs within the queue, as text, such as `name`, `id` or `status`.
    selection: Mapping[str, str] = {}
    error_group: str = ""
    is_critical: bool = False
    last_at: int | None = None  # When the trouble last showed, if that was before now.
    replaces: str = ""  # An open incident of this milder kind takes the symptom's kind.
