"""What a rule is given, and what it gives back. A rule only reads, and never asks the clock."""

import sqlite3
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple
from urllib.parse import urlencode

from collector.core.clock import DAY
from collector.incidents.limits import Limits
from collector.model.depths import Depths

_QUOTED_CHARACTERS = 160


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
    cause: str
    kind: str
    started_at: int
    seen_at: int
    jobs: int
    reopenings: int


@dataclass(frozen=True)
class Observation:
    db: sqlite3.Connection
    now: int
    limits: Limits
    first_watched_at: int  # When a collector first looked for incidents in this file.
    present_since: int  # Since when this collector has read Redis without a break.
    queues: dict[str, QueueState]  # Only those that are polled and read up to date.
    open: dict[tuple[str, str], OpenIncident]  # By queue and cause.


class Symptom(NamedTuple):
    """Something that is wrong now. Symptoms with one queue and cause are one incident."""

    kind: str
    queue: str
    cause: str
    subject: str
    text: str  # Such as "214 jobs are retrying on connect ECONNREFUSED".
    url: str
    started_at: int
    jobs: int
    error_group: str = ""


def summary(queue: str, text: str, started_at: int, now: int) -> str:
    start = datetime.fromtimestamp(started_at // 1000, UTC)
    day = "" if started_at // DAY == now // DAY else f"{start.day} {start:%b} "
    return f"{queue}: {text}, since {day}{start:%H:%M} UTC"


def quoted(job_text: str) -> str:
    """Job text as part of a sentence: on one line, and short. A cause may stand at either end."""
    line = " ".join(job_text.split())
    half = _QUOTED_CHARACTERS // 2
    return line if len(line) <= _QUOTED_CHARACTERS else f"{line[:half]} … {line[-half:]}"


def jobs_that(count: int, singular: str, plural: str) -> str:
    return f"1 job {singular}" if count == 1 else f"{count:,} jobs {plural}"


def link(path: str, **parameters: str | int) -> str:
    return f"{path}?{urlencode(parameters)}"
