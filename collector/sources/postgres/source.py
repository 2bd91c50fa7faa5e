"""BullMQ on PostgreSQL, as a Source."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

from collector.core.errors import Refused
from collector.core.settings import Settings
from collector.model.depths import Depths
from collector.model.queues import MAX_QUEUES, JobKey, Queue, QueueNames
from collector.sources.postgres import check, events, jobs, listing
from collector.sources.postgres.database import Database
from collector.sources.postgres.decoded import Decoded
from collector.sources.postgres.decoding import SlotFeed
from collector.sources.postgres.depths import DepthReader
from collector.sources.postgres.polling import PollingFeed
from collector.sources.postgres.slot import read_slot
from collector.sources.source import Feed, Observer, Pause, Report, Source
from collector.tracking.assembler import Assembler
from collector.tracking.job_reader import Found, Lookup
from collector.tracking.registry import Registry
from collector.tracking.status import ReaderStatus

_REPLAY_VERSION = 4  # The bullmq package applies its migrations, up to this one, as it connects.


class PostgresSource(Database, Source):
    name = "PostgreSQL"

    def __init__(self, settings: Settings, names: QueueNames, observe: Observer) -> None:
        super().__init__(settings, names, observe)
        self._depths = DepthReader(self)
        self._decoded = Decoded(self)  # Empty, unless this source feeds from a slot.

    # Each of these functions takes the database first, and so serves as a method.
    are_abandoned = jobs.are_abandoned
    had_children = jobs.had_children
    places = listing.places
    unfinished = listing.unfinished
    count_finished = listing.count_finished
    finished = listing.finished
    locate = listing.locate
    children = listing.children
    schedulers = listing.schedulers
    last_position = events.last_position

    def check(self, report: Report) -> list[Queue]:
        report(self.name, check.check_access(self))
        report("Replication slot", check.check_slot(self))
        queues = list(self.queues(lambda _: False))
        report("Queues", check.check_queues(self, queues))
        return queues

    def queues(self, pause: Pause) -> Iterator[Queue]:
        found = map(self.queue_named, events.heads(self))
        return iter(list(filter(self.names.wants, found))[: MAX_QUEUES + 1])

    def snapshots(self, lookups: Sequence[Lookup], fields: Sequence[str]) -> Iterator[list[Found]]:
        return self._decoded.snapshots(lookups, fields)

    def peek(self, jobs: Sequence[JobKey], fields: Sequence[str]) -> list[Found]:
        return list(chain.from_iterable(self.snapshots([Lookup(*job) for job in jobs], fields)))

    def logs(self, jobs: Sequence[JobKey], most: int) -> Iterator[list[bytes]]:
        return self._decoded.logs(jobs, most)

    def retained_log(self) -> tuple[int, int] | None:
        slot = read_slot(self) if self.settings.postgres_slot else None
        return slot and (slot.retained_bytes, slot.limit_bytes)

    def bullmq_options(self, queue: Queue) -> dict[str, Any]:
        if queue.name not in events.heads(self):
            raise Refused("This PostgreSQL has no such queue. Check POSTGRES_URL and its schema.")
        if self.version < _REPLAY_VERSION:
            raise Refused("Replay would migrate BullMQ's schema. Upgrade your application's first.")
        url, schema = self.settings.postgres_url, self.settings.postgres_schema
        return {"backend": "postgres", "connection": url, "schema": schema}

    def depths(self, queues: Sequence[Queue]) -> dict[Queue, Depths]:
        return self._depths.read(queues)

    def feed(self, registry: Registry, assembler: Assembler, status: ReaderStatus) -> Feed:
        if self.settings.postgres_slot:
            feed = SlotFeed(self, registry, assembler, status)
            self._decoded = feed.decoded
            return feed
        return PollingFeed(self, registry, assembler, status)

    events = events.read_events
