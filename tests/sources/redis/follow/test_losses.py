"""Loss detection, on streams of a real Redis that are trimmed, deleted and replaced."""

from contextlib import ExitStack, closing
from itertools import count

import pytest

from collector.core.settings import load
from collector.model.depths import Depths, Extent
from collector.model.queues import Queue
from collector.model.record import Cursor
from collector.sources.redis import keys
from collector.sources.redis.follow import losses
from collector.sources.redis.follow.stream import RedisStream
from collector.sources.redis.io.client import Redis
from collector.sources.redis.streams import parse_event
from collector.tracking.assembler import Assembler
from collector.tracking.messages import DepthsPolled, JobsListed, Listed
from collector.tracking.series import QueueMetrics
from collector.tracking.stream import ALWAYS, Poll
from tests.support import RedisServer

_names = count()


class Followed:
    """A stream whose entry n has the id n-0, of which the first ten have been read."""

    def __init__(self, server, redis):
        self.client, self.redis = server.client, redis
        self.can_count = not server.client.info()["redis_version"].startswith("6")
        name = f"q{next(_names)}"
        queue = Queue("bull", name, name)
        self.key = keys.events(queue)
        cursor = Cursor(self.key.decode(), "bull", name, name, 0, "0-0", position=0)
        series = QueueMetrics(load({})).series(name)
        self.stream = RedisStream(queue, series, cursor, redis=redis, floor_ms=0)
        self.assembler = Assembler(redis.settings, None, [], None)
        self.add(1, 10)
        assert self.read() == []

    def add(self, first, last):
        for n in range(first, last + 1):
            self.client.xadd(self.key, {"event": "drained"}, id=f"{n}-0")

    def tell(self, *steps):
        """Each step is an event with its job, which is read at once, or a scan or a poll."""
        stream = self.stream
        for step in steps:
            kind, _, id = step.partition(" ")
            now = stream.read_to_ms + 5000
            if kind == "scan":
                JobsListed(stream.queue, now, [Listed(id.encode(), "waiting", None)]).apply(stream)
            elif kind.endswith("poll"):  # An early one began before the last event.
                depths = Depths({"paused": 1}, True, 10_000, Extent(1, 1, stream.last_id))
                poll = Poll(depths, stream.read_to_ms if kind != "poll" else now)
                DepthsPolled(stream.queue, poll).apply(stream)
            else:
                fields = {"event": kind} | ({"jobId": id} if id else {})
                self.client.xadd(self.key, fields, id=f"{now}-0")
                assert self.read() == []

    def keep(self, length):
        self.client.xtrim(self.key, length, approximate=False)

    def read(self, meanwhile=lambda: None):
        """Read on, as the follower does, and return the gaps that this finds."""
        reply = self.redis.call("xread", "XREAD", "STREAMS", self.key, self.stream.last_id)
        entries = reply[0][1] if reply else []
        meanwhile()
        self.missing = losses.check(self.redis, {self.stream: entries})
        if entries:
            self.assembler.take(self.stream, list(map(parse_event, entries)))
        gaps, self.stream.gaps = self.stream.gaps, []
        return [(gap.reason, gap.from_ms, gap.to_ms, gap.events_lost) for gap in gaps]


@pytest.fixture(scope="module", params=["redis-6.2", "redis-7"])
def connection(request, tmp_path_factory):
    with ExitStack() as stack:
        server = RedisServer(tmp_path_factory.mktemp("losses"), binary=request.param)
        stack.enter_context(server)
        yield server, stack.enter_context(closing(Redis(load({"REDIS_URL": server.url}))))


@pytest.fixture
def followed(connection):
    return Followed(*connection)


def test_nothing_is_lost_while_the_last_entry_read_exists(followed):
    followed.add(11, 20)
    followed.keep(11)
    assert followed.read() == []


def test_trimming_up_to_the_cursor_is_a_loss_only_where_redis_cannot_count(followed):
    followed.add(11, 20)
    followed.keep(10)
    assert len(followed.read()) == (0 if followed.can_count else 1)


def test_entries_trimmed_before_they_were_read_are_counted_once(followed):
    followed.client.hset(keys.of(followed.stream.queue, "meta"), "opts.maxLenEvents", 3)
    followed.add(11, 20)
    followed.keep(3)
    assert followed.read() == [("trimmed", 10, 18, 7 if followed.can_count else None)]
    followed.add(21, 22)
    assert followed.read() == []


def test_entries_trimmed_after_they_were_read_are_not_lost(followed):
    followed.add(11, 20)
    gaps = followed.read(meanwhile=lambda: followed.keep(5))
    assert len(gaps) == (0 if followed.can_count else 1)


def test_entries_that_came_and_went_unread_are_a_loss(followed):
    followed.add(11, 14)
    followed.keep(0)
    assert followed.read() == [("trimmed", 10, 14, 4 if followed.can_count else None)]
    assert followed.read() == []


def test_a_deleted_stream_is_a_reset(followed):
    followed.stream.unwatched_ms = ALWAYS
    followed.client.delete(followed.key)
    ((reason, from_ms, _, lost),) = followed.read()
    assert (reason, from_ms, lost, followed.missing) == ("reset", 10, None, [followed.stream])
    assert followed.read() == []


def test_an_older_copy_is_a_reset_from_where_it_ends(followed):
    followed.client.delete(followed.key)
    followed.add(1, 6)
    assert [gap[:2] for gap in followed.read()] == [("reset", 6)]
    assert followed.stream.last_id == b"6-0"


def test_another_stream_under_the_key_is_a_reset(followed):
    followed.stream.unwatched_ms = ALWAYS
    followed.client.delete(followed.key)
    followed.add(30, 31)
    assert followed.read() == [("reset", 10, 30, None)]


@pytest.mark.parametrize(
    ("steps", "is_a_gap"),
    [
        ("added 1, paused", False),
        ("added 1, paused, scan 1", False),
        ("paused, added 1", False),
        ("added 1, added 2, active 1, paused, completed 1", False),
        ("scan 1, poll", False),  # It was paused before the collector started.
        ("added 1", True),
        ("scan 1", True),
        ("added 1, active 1, paused", True),
        ("added 1, paused, resumed", True),
        ("added 1, paused, resumed, early-poll", True),
    ],
)
def test_a_deleted_stream_is_a_gap_only_if_a_job_could_run(followed, steps, is_a_gap):
    followed.tell(*steps.split(", "))
    followed.client.delete(followed.key)
    assert [reason for reason, *_ in followed.read()] == ["reset"] * is_a_gap
