"""What every Source must do, held against real BullMQ. A new source only joins DATABASES."""

import itertools
import json
import threading
from contextlib import closing, contextmanager
from dataclasses import replace
from types import SimpleNamespace

import pytest

from collector.core.clock import HOUR, MINUTE, now_ms
from collector.core.errors import SourceDown
from collector.core.settings import load
from collector.model.queues import QueueNames
from collector.model.snapshot import JobSnapshot
from collector.service.follower import Follower
from collector.sources.connect import connect
from collector.tracking.job_reader import ALL_FIELDS, Lookup
from collector.tracking.messages import QueueFound
from collector.tracking.registry import Registry
from collector.tracking.series import QueueMetrics
from datasette_plugins.live.waits import read_waits
from tests.support import BullMQ, RedisServer, free_port, wait_for
from tests.support.acl import least_privilege
from tests.support.postgres import PgBouncer, PostgresServer


@pytest.fixture(scope="module")
def redis(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("source")) as server, BullMQ(server, "6") as bullmq:
        yield SimpleNamespace(
            bullmq=bullmq,
            settings=load(least_privilege(server)),
            unreachable=load({"REDIS_URL": f"redis://127.0.0.1:{free_port()}"}),
            trim=lambda queue: bullmq.queue(queue.name, "trimEvents", 1),
        )


@pytest.fixture(scope="module")
def postgres():
    def trim(queue):
        newest = "select max(id) from bullmq.event where queue = %s"
        server.sql(
            f"delete from bullmq.event where queue = %s and id < ({newest})", *[queue.name] * 2
        )

    with PostgresServer() as server, BullMQ(server) as bullmq:
        server.add_reader()
        yield SimpleNamespace(
            server=server,
            bullmq=bullmq,
            settings=load({"POSTGRES_URL": server.url()}),
            unreachable=load({"POSTGRES_URL": f"postgres://127.0.0.1:{free_port()}"}),
            trim=trim,
        )


@pytest.fixture(scope="module")
def pgbouncer(postgres):
    with PgBouncer(postgres.server) as pooler:
        yield SimpleNamespace(**vars(postgres) | {"settings": load({"POSTGRES_URL": pooler.url()})})


DATABASES = ["redis", "postgres", "pgbouncer"]
_numbers = itertools.count()


def never_stop(seconds):
    return False


@pytest.fixture(scope="module", params=DATABASES)
def database(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def bullmq(database):
    return database.bullmq


@pytest.fixture
def source(database):
    with closing(connect(database.settings, QueueNames(database.settings))) as source:
        yield source


@pytest.fixture
def queue(source):
    return source.names.from_label(f"q{next(_numbers)}")


def ids(places):
    return [place.id.decode() for place in places]


def depths_of(source, queue):
    return source.depths([queue])[queue]


def test_a_database_that_is_away_is_down(database):
    source = connect(database.unreachable, QueueNames(database.unreachable))
    with closing(source), pytest.raises(SourceDown, match=source.name):
        source.now_ms()


def test_a_queue_is_found_and_passes_the_check_once_it_has_a_job(source, bullmq, queue):
    assert queue not in source.queues(never_stop)
    assert source.last_position(queue) is depths_of(source, queue).stream is None
    bullmq.add(queue.name)
    assert queue in source.queues(never_stop)
    findings = []
    assert queue in source.check(lambda title, found: findings.extend(found))
    assert {finding.level for finding in findings} == {"ok"}


def test_events_come_in_the_order_of_their_positions(source, bullmq, queue):
    began = source.now_ms()
    [job] = bullmq.run(queue.name, "mail", {"result": 7})
    pages = list(source.events(queue, began, 3))
    assert len(pages[0]) == 3
    events = [event for page in pages for event in page]
    own = [event for event in events if event.job_id == job["id"].encode()]
    assert [event.kind for event in own] == ["added", "waiting", "active", "completed"]
    assert (own[0].name, own[-1].outcome) == (b"mail", b"7")
    assert all(
        source.order(a.position) < source.order(b.position) for a, b in itertools.pairwise(own)
    )
    assert began <= source.time_of(own[0].position) == own[0].time_ms <= source.now_ms()
    assert source.order(source.last_position(queue)) >= source.order(own[-1].position)


def test_a_snapshot_has_the_jobs_fields_and_a_gone_job_has_none(source, bullmq, queue):
    [job] = bullmq.run(queue.name, "mail", {"fail": "no", "logs": ["a", "b", "c"]}, attempts=2)
    jobs = [(queue, job["id"].encode()), (queue, b"gone")]
    [[found, gone]] = source.snapshots([Lookup(*key) for key in jobs], ALL_FIELDS)
    assert (found.name, found.failed_reason, gone) == (b"mail", b"no", None)
    assert (found.max_attempts, found.start_count, len(json.loads(found.stacktrace))) == (2, 2, 2)
    assert b'"logs"' in found.data and int(found.finished_on) == job["finished_at"]
    assert source.peek(jobs, ("created_at",)) == [JobSnapshot(created_at=found.created_at), None]
    assert list(source.logs(jobs, 2)) == [[b"b", b"c"], []]


def test_unfinished_jobs_are_counted_listed_and_located(source, bullmq, queue):
    waiting = bullmq.add(queue.name, count=1100)
    due = now_ms() + HOUR
    later, sooner = (
        bullmq.add(queue.name, timestamp=due - HOUR, delay=d * HOUR)[0] for d in (2, 1)
    )
    low, high = (bullmq.add(queue.name, priority=priority)[0] for priority in (5, 1))
    counts = {state: count for state, count in depths_of(source, queue).counts.items() if count}
    assert counts == {"waiting": 1100, "delayed": 2, "prioritized": 2}
    assert ids(source.places(queue, "waiting", 1, 3)) == waiting[1:4]
    for state, expected in (
        ("waiting", waiting),
        ("delayed", [sooner, later]),
        ("prioritized", [high, low]),
    ):
        pages = list(source.unfinished(queue, state, 1050))
        assert [id for page in reversed(pages) for id in ids(page)] == expected[:1050]
    located = source.locate(queue, [id.encode() for id in (waiting[5], sooner, low)])
    assert [place[2:] for place in located] == [
        *(("waiting", None, None), ("delayed", due, None), ("prioritized", None, 5))
    ]


def test_finished_jobs_are_listed_once_each_by_their_time(source, bullmq, queue):
    times = {job["id"].encode(): job["finished_at"] for job in bullmq.run(queue.name, count=300)}
    first, last = min(times.values()), max(times.values())
    listed = [job for page in source.finished(queue, "Completed", first, last) for job in page]
    assert sorted(listed) == sorted(times.items())
    assert [at for _, at in listed] == sorted(times.values())
    assert source.count_finished(queue, "Completed", first, last) == 300
    assert source.count_finished(queue, "Completed", last + 1, 2 * last) == 0
    assert source.count_finished(queue, "Failed", 0, last) == 0


def test_a_flow_is_known_from_both_ends(source, bullmq, queue):
    done, idle = (source.names.from_label(f"{queue.name}-{end}") for end in ("done", "idle"))
    children = [{"name": "part", "queueName": each.name} for each in (done, idle)]
    top = bullmq.add_flow({"name": "top", "queueName": queue.name, "children": children})
    parent = (queue, top.encode())
    assert source.had_children([parent]) == [False]
    bullmq.work(done.name)
    wait_for(lambda: source.had_children([parent]) == [True])
    total, [place], *_ = source.children(parent, 10)
    assert (total, place.queue, place.state) == (1, idle, "waiting")
    [child] = source.peek([place[:2]], ("parent",))
    parent_queue, parent_id = child.parent_link()
    assert (source.names.from_any_key(parent_queue), parent_id) == (queue, top)


def test_an_active_job_is_abandoned_once_its_lock_has_run_out(source, bullmq, queue):
    [id] = bullmq.add(queue.name, data={"sleep_ms": HOUR})
    bullmq.work(queue.name, lockDuration=1500, skipLockRenewal=True, skipStalledCheck=True)
    assert list(wait_for(lambda: depths_of(source, queue).active_since)) == [id.encode()]
    assert source.are_abandoned([(queue, id.encode())]) == [False]
    [[job]] = source.snapshots([Lookup(queue, id.encode(), asks_if_running=True)], ALL_FIELDS)
    assert job.is_running
    wait_for(lambda: source.are_abandoned([(queue, id.encode())]) == [True])


def test_a_scheduler_comes_with_its_next_job(source, bullmq, queue):
    repeat = {"pattern": "0 3 1 * *", "tz": "Europe/Oslo"}
    job = bullmq.queue(queue.name, "upsertJobScheduler", "monthly", repeat, {"name": "report"})
    [found] = source.schedulers(queue, ["forgotten"], never_stop)
    assert (found.id, found.pattern, found.tz) == ("monthly", *repeat.values())
    assert (found.job_id.decode(), found.job.name) == (job["id"], b"report")
    assert found.due_ms == int(job["id"].rpartition(":")[2])


def oldest_waits(source, queue):
    """In minutes, as the gauge and as the page have it."""
    depths, now = source.depths([queue]), now_ms()
    page = read_waits(source, depths, now).get(queue)
    gauge = now - (depths[queue].oldest_waiting_ms or now)
    return round(gauge / MINUTE), round(page.ms / MINUTE) if page else 0


@pytest.mark.parametrize("options", [{}, {"priority": 3}], ids=["plain", "prioritized"])
def test_the_oldest_wait_is_steady_while_a_worker_takes_jobs(source, bullmq, queue, options):
    # More than the deepest rank that is sampled. Workers are several times slower in PostgreSQL.
    count = 1500 if source.name == "Redis" else 400
    bullmq.add(queue.name, count=count, timestamp=now_ms() - HOUR, **options)
    seen = {oldest_waits(source, queue)}
    bullmq.work(queue.name, concurrency=4)
    while True:
        waits = oldest_waits(source, queue)
        if depths_of(source, queue).unfinished < 100:
            break
        seen.add(waits)
    assert seen == {(60, 60)}


def test_the_oldest_wait_is_not_that_of_a_job_that_jumped_the_line(source, bullmq, queue):
    bullmq.add(queue.name, timestamp=now_ms() - HOUR)
    bullmq.add(queue.name, count=5, lifo=True)
    assert oldest_waits(source, queue) == (60, 60)


def test_a_delayed_job_has_waited_since_it_was_due(source, bullmq, queue):
    bullmq.add(queue.name, delay=HOUR)
    assert oldest_waits(source, queue) == (0, 0)
    bullmq.add(queue.name, timestamp=now_ms() - HOUR, delay=20 * MINUTE)
    assert depths_of(source, queue).counts["delayed"] == 2
    assert oldest_waits(source, queue) == (40, 40)


@pytest.mark.parametrize(
    ("most", "waiting", "is_limited"), [(1000, 1, False), (1, 0, True), (1, 1, True)]
)
def test_a_global_rate_limit_holds_once_it_is_reached(
    source, bullmq, queue, most, waiting, is_limited
):
    bullmq.queue(queue.name, "setGlobalRateLimit", most, HOUR)
    bullmq.run(queue.name)
    bullmq.call("closeWorker", queue=queue.name)
    bullmq.add(queue.name, count=waiting)
    depths = depths_of(source, queue)
    assert depths.is_rate_limited == (bullmq.queue(queue.name, "getRateLimitTtl") > 0) == is_limited
    assert (depths.limits.max_jobs, depths.limits.window.started_jobs) == (most, 1)


def test_a_queue_that_was_closed_by_hand_is_limited_with_only_a_delayed_job(source, bullmq, queue):
    bullmq.add(queue.name, delay=HOUR)
    assert not depths_of(source, queue).is_rate_limited
    bullmq.queue(queue.name, "rateLimit", HOUR)
    assert bullmq.queue(queue.name, "getRateLimitTtl") > 0
    assert depths_of(source, queue).is_rate_limited


class Recording:
    """The reader's thread on one queue. Each run starts from what the last one delivered."""

    def __init__(self, settings, queue):
        self._settings = replace(settings, queue_include=(queue.label,))
        self._queue, self._batches = queue, []

    def all(self, field):
        return [each for batch in self._batches for each in getattr(batch, field)]

    @contextmanager
    def running(self):
        settings, names, stop = self._settings, QueueNames(self._settings), threading.Event()
        cursors = [cursor for batch in self._batches for cursor in batch.cursors.values()]
        registry = Registry(names, QueueMetrics(settings), cursors[-1:], [])
        with closing(connect(settings, names)) as source:
            follower = Follower(settings, source, registry, self._batches.append, None)
            follower.inbox.put(QueueFound(self._queue, None))
            (thread := threading.Thread(target=follower.run, args=(stop,))).start()
            try:
                yield
            finally:
                stop.set()
                thread.join()


def test_the_feed_gives_each_finish_once_through_a_restart(database, bullmq, queue):
    recording, ran = Recording(database.settings, queue), []
    for _ in range(2):
        ran.extend(bullmq.run(queue.name, data={"n": "away {n}"}, count=3))
        with recording.running():
            ran.extend(bullmq.run(queue.name, data={"n": "live {n}"}, count=3))
            wait_for(lambda: len(recording.all("records")) >= len(ran))
    records = recording.all("records")
    assert sorted(record.id for record in records) == sorted(job["id"] for job in ran)
    payloads = {job["id"]: job["data"]["n"] for job in ran}
    assert all(payloads[record.id] in record.data for record in records)
    assert recording.all("gaps") == []


def test_the_feed_keeps_the_payload_of_a_job_that_removes_itself(database, bullmq, queue):
    recording = Recording(database.settings, queue)
    with recording.running():
        bullmq.add(queue.name, data={"to": "ann"}, removeOnComplete=True)
        assert wait_for(lambda: recording.all("changes"))[0].status == "waiting"
        bullmq.work(queue.name)
        [record] = wait_for(lambda: recording.all("records"))
    assert (record.state, record.data) == ("Completed", '{"to":"ann"}')


def test_events_that_were_trimmed_unread_are_a_gap(database, bullmq, queue):
    recording = Recording(database.settings, queue)
    with recording.running():
        bullmq.run(queue.name)
        wait_for(lambda: recording.all("records"))
    lost, *_ = bullmq.run(queue.name, count=100)
    database.trim(queue)
    with recording.running():
        [gap] = wait_for(lambda: recording.all("gaps"))
    assert gap.reason == "trimmed" and gap.from_ms <= lost["finished_at"] <= gap.to_ms
