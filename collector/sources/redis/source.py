"""BullMQ on Redis, as a Source."""

from collections.abc import Iterator

from collector.core.settings import Settings
from collector.core.values import Endpoint
from collector.model.queues import JobKey, Queue, QueueNames
from collector.sources.answers import Children
from collector.sources.redis import (
    depths,
    flows,
    hashes,
    keys,
    listing,
    replay,
    schedulers,
    streams,
)
from collector.sources.redis.check.access import check_access
from collector.sources.redis.check.survey import Survey
from collector.sources.redis.discovery import find_queues
from collector.sources.redis.follow.feed import RedisFeed
from collector.sources.redis.io.client import Redis
from collector.sources.source import Feed, Observer, Pause, Report, Source
from collector.tracking.assembler import Assembler
from collector.tracking.registry import Registry
from collector.tracking.status import ReaderStatus


class RedisSource(Redis, Source):
    name = "Redis"

    def __init__(self, settings: Settings, names: QueueNames, observe: Observer) -> None:
        super().__init__(settings, observe)
        self.names = names

    # Each of these functions takes the client first, and so serves as a method.
    snapshots = hashes.read_hashes
    peek = hashes.read_fields
    logs = hashes.read_logs
    are_abandoned = hashes.are_abandoned
    events = streams.read_events
    last_position = streams.last_id
    depths = depths.read_depths
    places = listing.places
    unfinished = listing.unfinished
    count_finished = listing.count_finished
    finished = listing.finished
    locate = listing.locate
    had_children = flows.had_children
    schedulers = schedulers.read_schedulers
    bullmq_options = replay.bullmq_options

    def check(self, report: Report) -> list[Queue]:
        report("Redis", check_access(self, self.names))
        survey = Survey(self, self.names)
        report("Queues", survey.check())
        return survey.readable

    def queues(self, pause: Pause) -> Iterator[Queue]:
        return find_queues(self, self.names, pause)

    def by_server(self, queues: list[Queue]) -> list[list[Queue]]:
        shares: dict[Endpoint, list[Queue]] = {}
        for queue in queues:
            shares.setdefault(self.owner(keys.events(queue)), []).append(queue)
        return list(shares.values())

    def feed(self, registry: Registry, assembler: Assembler, status: ReaderStatus) -> Feed:
        return RedisFeed(self, registry, assembler, status)

    def children(self, parent: JobKey, most: int) -> Children:
        return flows.read_children(self, self.names, parent, most)
