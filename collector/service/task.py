"""What the threads beside the reader share: their loop, their rests and their answer to outages."""

import logging
import sqlite3
import threading
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from collector.core.errors import SourceDown
from collector.core.settings import Settings
from collector.model.queues import MAX_QUEUES
from collector.service.buffer import Buffer
from collector.service.metrics.collector import Metrics
from collector.sources.source import Source
from collector.tracking.messages import Inbox
from collector.tracking.status import ReaderStatus

log = logging.getLogger(__name__)


class Interrupted(Exception):
    """The collector stops, or the rest of this turn would be of no use."""


@dataclass
class Task(ABC):
    subject: ClassVar[str]  # For the log.

    settings: Settings
    source: Source  # Its own.
    reader: ReaderStatus
    inbox: Inbox
    buffer: Buffer
    metrics: Metrics
    stop: threading.Event
    pause_seconds: float = 0.2  # Before the next turn. A turn may change this.

    @abstractmethod
    def turn(self) -> None: ...

    def run(self) -> None:
        while not self.stop.is_set():
            try:
                self.turn()
            except Interrupted:
                pass
            except SourceDown as error:
                log.warning("%s waits for %s. %s", self.subject, self.source.name, error)
            except sqlite3.DatabaseError as error:
                log.warning("%s waits for the history file: %s", self.subject, error)
            self.stop.wait(self.pause_seconds)

    def rest(self, seconds: float) -> None:
        if self.stop.wait(seconds):
            raise Interrupted

    @property
    def is_reader_held_up(self) -> bool:
        """With a slot it waits out a stalled disk, and messages must not pile up meanwhile."""
        return self.inbox.qsize() > 3 * MAX_QUEUES
