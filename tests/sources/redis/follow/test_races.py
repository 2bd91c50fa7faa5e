"""A job moves on between the reading of its events and the reading of its hash.

Real BullMQ plays each life once, a step at a time, and the job's keys are copied after every
step. The collector then reads those copies at every timing, and must never record a wrong fact.
"""

import itertools
import json
from contextlib import closing
from types import SimpleNamespace

import pytest

from collector.core.settings import load
from collector.model.queues import QueueNames
from collector.sources.connect import connect
from collector.sources.redis.streams import parse_event
from collector.store.database import open_for_writing, tables
from collector.store.write import store
from collector.tracking.assembler import Assembler
from collector.tracking.messages import QueueFound
from collector.tracking.recorder import restored
from collector.tracking.registry import Registry
from collector.tracking.series import QueueMetrics
from collector.tracking.status import ReaderStatus
from tests.support import BullMQ, RedisServer
from tests.support.bullmq import VERSIONS

# A job's options, and its steps. `retry` is a manual one.
LIVES = {
    "completed twice": ({}, "start complete retry start complete"),
    "failed, then completed": ({}, "start throw retry start complete"),
    "completed, then failed": ({}, "start complete retry start throw"),
    "failed twice": ({}, "start throw retry start throw"),
    "recovered first": (
        {"attempts": 3, "stackTraceLimit": 10},
        "start throw start throw start complete retry start complete",
    ),
    "exhausted first": ({"attempts": 2}, "start throw start throw retry start complete"),
    # With these options, only the hash tells the first run from one that threw.
    "put back first": (
        {"attempts": 2, "backoff": 1000},
        "start put_back start complete retry start complete",
    ),
}
BACKOFF, REMOVED = {"backoff": 30_000}, {"removeOnComplete": True, "removeOnFail": True}
# Lives in which a run is put back by a rate limit or by `moveToDelayed`, with a retry's events.
PUT_BACK = {
    "limited twice": ({"attempts": 3}, "limit limit complete"),
    "limited, then threw": ({"attempts": 3}, "limit throw complete"),
    "threw, then limited": ({"attempts": 3}, "throw limit complete"),
    "delayed, then threw": ({"attempts": 3} | BACKOFF | REMOVED, "put_back throw complete"),
    "delayed, then failed": ({"attempts": 3} | BACKOFF, "put_back give_up"),
    "delayed, then failed and removed": ({"attempts": 1} | REMOVED, "put_back throw"),
}
RESET = {
    "failed twice": "throw throw reset throw throw",
    "failed, then recovered": "throw throw reset throw complete",
    "recovered twice": "throw complete reset throw complete",
    "recovered, then completed": "throw complete reset complete",
}
HASH, EVENTS, DELAYED = "bull:jobs:1", "bull:jobs:events", "bull:jobs:delayed"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis"), decode_responses=False) as server:
        settings = load({"REDIS_URL": server.url})
        with closing(connect(settings, QueueNames(settings))) as server.source:
            yield server


@pytest.fixture(scope="module", params=VERSIONS)
def bullmq(request, server):
    with BullMQ(server, request.param) as bullmq:
        yield bullmq


class Life:
    """One job: the copies of its keys, and the truth about its finishes and retried throws."""

    def __init__(self, server, bullmq, options, steps, clock_ms=0):
        self._client, self._source = server.client, server.source
        self.copies, self.finishes, self.throws = [], [], []
        self._client.flushall()
        bullmq.shift_clock(clock_ms)
        bullmq.add("jobs", **options)
        self._copy()
        for number, step in enumerate(steps.split()):
            if step == "start":
                bullmq.call("startRun", queue="jobs", name=f"worker {number}")
            elif step in ("retry", "reset"):
                options = {"resetAttemptsMade": step == "reset"}
                bullmq.job("jobs", "1", "retry", self.finishes[-1].state.lower(), options)
            elif step == "limit":
                bullmq.call("limitRun")
            else:
                error = f"error {number}" if step in ("throw", "give_up") else None
                bullmq.call("endRun", how=step, result=number, error=error)
                self._note_end(error)
                if self._client.exists(DELAYED):
                    bullmq.job("jobs", "1", "promote")
            self._copy()

    def _copy(self):
        """The keys go to a database of their own, and `copies` has the events so far."""
        for key in (HASH, f"{HASH}:lock", EVENTS):
            self._client.copy(key, key, len(self.copies) + 1)
        self.copies.append(self._client.xrange(EVENTS))

    def _note_end(self, error):
        found = self._client.hgetall(HASH)
        if b"finishedOn" in found:
            finish = SimpleNamespace(
                state="Failed" if error else "Completed",
                attempts=int(found.get(b"atm") or found[b"attemptsMade"]),
                stacks=json.loads(found.get(b"stacktrace", "[]")),
                worker=found.get(b"pb", b"").decode(),
            )
            self.finishes.append(finish)
        elif error and found:
            self.throws.append(error)

    def read(self, rounds):
        batches = self.batches(rounds)
        records = [record for batch in batches for record in batch.records]
        return records, [attempt for batch in batches for attempt in batch.attempts]

    def batches(self, rounds, forgetting=None):
        """Each round has the step at which events are read, and that at which hashes are.

        After the first round, the job is stored and then `evicted`, or `restored` as at a restart.
        """
        source, batches, read = self._source, [], 0
        registry = Registry(source.names, QueueMetrics(source.settings), [], [])
        assembler = Assembler(source.settings, source, registry.streams.values(), batches.append)
        feed = source.feed(registry, assembler, ReaderStatus())
        stream = registry.add(QueueFound(source.names.from_key("bull:jobs"), None), feed.follow)
        for events_at, hashes_at in rounds:
            if entries := self.copies[events_at][read:]:
                flat = [(id, [*itertools.chain(*fields.items())]) for id, fields in entries]
                assembler.take(stream, list(map(parse_event, flat)))
                read += len(entries)
            source.call("test", "SELECT", hashes_at + 1)
            assembler.settle([stream])
            if forgetting and stream.tracker.unsaved and (events_at, hashes_at) == rounds[0]:
                assembler.saver.save_all(stream)
                stream.tracker.clear()
                if forgetting == "restored":
                    stream.tracker.put(restored(batches[-1].changes[-1]))
        return batches

    def timings(self):
        """One round at each pair of steps, and then one at the end of the life."""
        last = len(self.copies) - 1
        for timing in itertools.combinations_with_replacement(range(last + 1), 2):
            yield [timing, (last, last)]

    def read_at_every_timing(self):
        return ((rounds[0], self.read(rounds)) for rounds in self.timings())


@pytest.mark.parametrize("name", LIVES)
def test_a_manual_retry_never_changes_what_came_before_it(server, bullmq, name):
    # With a slow clock, the hash's times do not show that it is newer than the events.
    life = Life(server, bullmq, *LIVES[name], clock_ms=-10_000)
    assert len(life.finishes) == 2
    for timing, (records, attempts) in life.read_at_every_timing():
        for finish, record in zip(life.finishes, records, strict=True):
            assert (record.state, record.attempts) == (finish.state, finish.attempts), timing
            assert json.loads(record.stacktrace or "[]") == finish.stacks, timing
            assert record.worker in (finish.worker, ""), timing
        for error, attempt in zip(life.throws, attempts, strict=True):
            # Once a completed job has run again, the hash no longer says which run a stack is of.
            may_be_unknown = life.finishes[0].state == "Completed"
            assert attempt.error == error or (may_be_unknown and not attempt.error), timing


@pytest.mark.parametrize("name", PUT_BACK)
def test_a_run_that_was_put_back_never_adds_a_failed_attempt(server, bullmq, name):
    options, ends = PUT_BACK[name]
    life = Life(server, bullmq, options, steps_of(ends))
    for timing, (_, attempts) in life.read_at_every_timing():
        assert len(attempts) <= len(life.throws), timing
        assert {attempt.error for attempt in attempts} <= {*life.throws, ""}, timing

    # A collector that keeps up can tell every run apart.
    [record], attempts = life.read([(step, step) for step in range(len(life.copies))])
    assert [attempt.error for attempt in attempts] == life.throws
    expected = ["retried" if end == "throw" else "delayed" for end in ends.split()[:-1]]
    assert [run[3] for run in json.loads(record.runs)[:-1]] == expected


def steps_of(ends):
    return " ".join(end if end == "reset" else f"start {end}" for end in ends.split())


@pytest.mark.parametrize("name", RESET)
@pytest.mark.parametrize("bullmq", ["6"], indirect=True)
def test_after_a_reset_of_the_attempts_each_has_its_own_error(server, bullmq, name):
    life = Life(server, bullmq, {"attempts": 2}, steps_of(RESET[name]))
    expected = [(1, error) for error in life.throws]
    for timing, (records, attempts) in life.read_at_every_timing():
        for finish, record in zip(life.finishes, records, strict=True):
            assert record.attempts <= finish.attempts <= record.attempts + record.unknown_runs
        found = [(attempt.attempt, attempt.error) for attempt in attempts]
        if any(record.unknown_runs for record in records):
            assert set(found) <= set(expected), timing
        else:
            assert found == expected, timing
    _, attempts = life.read([(step, step) for step in range(len(life.copies))])
    assert [(attempt.attempt, attempt.error) for attempt in attempts] == expected


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """Commits a life's batches under a queue of their own, and returns its finish and attempts."""
    numbers = itertools.count()

    def commit(batches):
        queue = f"q{next(numbers)}"
        for batch in batches:
            for row in (*batch.records, *batch.changes, *batch.attempts):
                row.queue = queue
            store.commit(db, batch)
        sql = "select * from {} where queue = ? and {} order by seq"
        [row] = tables(db).query(sql.format("jobs join job_details using (seq)", "true"), [queue])
        return row, list(tables(db).query(sql.format("attempts", "outcome = 'retried'"), [queue]))

    with closing(open_for_writing(tmp_path_factory.mktemp("file") / "history.db")) as db:
        yield commit


@pytest.mark.parametrize(
    ("options", "ends"),
    [
        (REMOVED, "throw throw complete"),
        (REMOVED, "limit throw complete"),
        (REMOVED, "throw limit give_up"),
        (REMOVED | {"attempts": 2}, "throw throw"),
        (REMOVED | BACKOFF, "put_back throw complete"),
        (REMOVED | BACKOFF, "throw put_back throw complete"),
        ({}, "limit throw throw complete"),
        (BACKOFF, "throw put_back throw complete"),
    ],
)
def test_no_row_states_a_wrong_number_whatever_is_missed_or_forgotten(
    server, bullmq, stored, options, ends
):
    # With a slow clock, the hash's times do not show that it is newer than the events.
    life = Life(server, bullmq, {"attempts": 5} | options, steps_of(ends), clock_ms=-10_000)
    *setbacks, _ = ends.split()
    throws = setbacks.count("throw")
    # BullMQ 4 counts every start as an attempt.
    true_attempts = {throws + 1, len(setbacks) + 1 if bullmq.version == "4" else throws + 1}
    readings = list(itertools.product(life.timings(), (None, "evicted", "restored")))
    readings += [([(0, 0), *rounds], "evicted") for rounds in life.timings()]
    seen = set()
    for rounds, forgetting in readings:
        batches = life.batches(rounds, forgetting)
        # Many readings deliver the very same rows, which need to be stored only once.
        batches = [each for each in batches if each.records or each.changes or each.attempts]
        if (rows := repr([(b.records, b.changes, b.attempts) for b in batches])) in seen:
            continue
        seen.add(rows)
        row, attempts = stored(batches)
        where, least, unknown = (rounds, forgetting), row["attempts"], row["unknown_runs"]
        assert any(least <= each <= least + unknown for each in true_attempts), where
        assert len(attempts) <= throws <= len(attempts) + unknown, where
        assert row["errored"] or unknown, where
        runs = json.loads(row["runs"])[:-1]
        for run, end in zip(runs, setbacks, strict=True):
            assert run[3] in ("unknown", "retried" if end == "throw" else "delayed"), where
        for attempt in attempts:
            assert attempt["error"] in (life.throws[attempt["attempt"] - 1], ""), where
        if not unknown:
            assert [attempt["attempt"] for attempt in attempts] == [*range(1, throws + 1)], where
