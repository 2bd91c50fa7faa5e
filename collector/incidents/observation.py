"""What a rule is given, and what it gives back. A rule only reads, and never asks the clock."""

import sqlite3
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from collector.history.mutes import MuteRow
from collector.incidents.limits import Limits
from collector.model.depths import Depths


class QueueState(NamedTuple):
    depths: Depths
    # Whether a worker holds the lock of its oldest active job. A killed worker's job stays active.
    is_worked: bool = False
    # Since when every poll has shown jobs ready, none being worked, and no pause or rate limit.
    idle_since: int | None = None
    held_at: int = 0  # When it was last seen paused or rate-limited.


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
    muted: bool = False


@dataclass(frozen=True)
class Observation:
    db: sqlite3.Connection
    now: int
    limits: Limits
    first_watched_at: int  # When a collector first looked for incidents in this file.
    present_since: int  # Since when this collector has read its source without a break.
    queues: dict[str, QueueState]  # Only those that are polled and read up to date.
    open: dict[tuple[str, str], OpenIncident]  # By queue and topic.
    mutes: Sequence[MuteRow] = ()


class Symptom(NamedTuple):
    """Something that is wrong now. Symptoms with one queue and topic are one incident."""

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
    severity: str = ""  # Only where it differs from that of its kind.
    last_at: int | None = None  # When the trouble last showed, if that was before now.
