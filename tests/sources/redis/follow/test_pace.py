"""Which streams get the short pause, and what their lane asks of Redis."""

import math
from contextlib import closing
from selectors import DefaultSelector

import pytest

from collector.core.settings import load
from collector.model.events import Event
from collector.model.queues import Queue
from collector.model.record import Cursor
from collector.sources.redis.follow.lane import Lane
from collector.sources.redis.follow.stream import RedisStream
from collector.sources.redis.io.client import Redis
from collector.sources.redis.streams import parse_event
from collector.tracking.job import Job
from collector.tracking.pace import FIRST_EVENTS, SHORT_PAUSE_EVENTS, Pace
from collector.tracking.series import QueueMetrics
from collector.tracking.tracker import Finish
from tests.support.acl import least_privilege
from tests.support.checks import calls, gaps, wait_until_read


@pytest.mark.parametrize(
    ("added_ms", "removes_at_once"), [(961, True), (960, False), (None, False)]
)
def test_only_a_job_that_is_known_to_be_quick_shortens_the_pause(added_ms, removes_at_once):
    pace, job = Pace(), Job(b"1", 0, added_ms=added_ms)
    pace.note_removed(Finish(job, "Completed", Event("completed", b"1", 1000), 0))
    pace.note_events(SHORT_PAUSE_EVENTS - 1)
    assert (pace.removes_at_once, pace.pause_seconds) == (
        removes_at_once,
        0.003 if removes_at_once else 0.02,
    )
    pace.note_events(1)
    assert not pace.removes_at_once


def test_only_the_first_events_of_any_stream_get_the_short_pause():
    pace = Pace()
    pace.note_events(FIRST_EVENTS - 1)
    assert (pace.removes_at_once, pace.pause_seconds) == (False, 0.003)
    pace.note_events(1)
    assert pace.pause_seconds == 0.02


@pytest.mark.parametrize("binary", ["redis-6.2", "redis-8"])
def test_a_lane_with_the_short_pause_blocks_and_learns_of_its_anchor_in_the_same_round_trip(
    start_redis, cleanup, binary
):
    server = start_redis(binary=binary)
    settings = load({"REDIS_URL": server.url, "WORKLOAD_METRICS_BLOCK_SECONDS": "30"})
    redis = cleanup.enter_context(closing(Redis(settings)))
    lane = Lane(redis, cleanup.enter_context(DefaultSelector()), 0, removes_at_once=True)
    cleanup.callback(lane.hang_up)
    queue = Queue("bull", "q", "q")
    cursor = Cursor("bull:q:events", "bull", "q", "q", 0, "0-0")
    series = QueueMetrics(settings).series("q")
    lane.streams.append(stream := RedisStream(queue, series, cursor, redis=redis, floor_ms=0))

    def read(id, **trimming):
        stream.active_at = math.inf  # However slowly this test runs, entries are flowing.
        lane.ask(1)
        server.wait_until(lambda: server.client.info("clients")["blocked_clients"])
        server.client.xadd(stream.key, {"event": "drained"}, id, approximate=False, **trimming)
        [(_, entries, has_anchor)] = lane.receive()
        assert [entry_id.decode() for entry_id, _ in entries] == [id]
        stream.advance(list(map(parse_event, entries)))
        return has_anchor

    assert [read("1-0"), read("2-0"), read("3-0", maxlen=1), read("4-0")] == [
        *(False, True, False, True)
    ]
    assert not calls(server)["xrange"]


def test_only_a_queue_that_removes_quick_jobs_gets_it_and_only_while_it_does(
    redis_server, bullmq, start_hoofprint
):
    client, queues = redis_server.client, ("quick", "slow", "retained")
    settings = {"QUEUE_INCLUDE": ",".join(queues), "WORKLOAD_METRICS_BLOCK_SECONDS": 0.1}
    hoofprint = start_hoofprint("collect", **least_privilege(redis_server), **settings)

    def lanes():
        """The queues that one XREAD names, from now until every queue has been named."""
        found = set()
        with client.monitor() as monitor:
            while len(set().union(*found)) < len(queues):
                words = monitor.next_command()["command"].split()
                if words[0] == "XREAD" and "BLOCK" in words:
                    found.add(frozenset(w.split(":")[1] for w in words if w.endswith(":events")))
        return found

    def run_jobs():
        bullmq.run("retained")
        bullmq.run("slow", data={"sleep_ms": 50}, removeOnComplete=True)
        bullmq.run("quick", removeOnComplete=True)
        for queue in queues:
            wait_until_read(hoofprint, client, queue)
        return lanes()

    apart = {frozenset({"quick"}), frozenset({"slow", "retained"})}
    hoofprint.wait_until(lambda: run_jobs() == apart)
    assert run_jobs() == apart

    with client.pipeline(transaction=False) as pipeline:
        for _ in range(SHORT_PAUSE_EVENTS):
            pipeline.xadd("bull:quick:events", {"event": "drained"})
        pipeline.execute()
    hoofprint.wait_until(lambda: lanes() == {frozenset(queues)})
    bullmq.run("quick")
    wait_until_read(hoofprint, client, "quick")
    assert hoofprint.count() == len(bullmq.finishes())
    assert gaps(hoofprint) == []
