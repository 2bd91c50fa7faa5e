"""A collector that restarts during trouble, in a queue with only minutes of history."""

import pytest

from collector.core.clock import MINUTE
from collector.core.settings import load
from collector.incidents import incidents
from collector.incidents.facts.work import QueueState
from collector.incidents.limits import Limits
from collector.incidents.paces import Paces
from collector.model.record import Batch
from collector.store.write import store
from collector.tracking.series import QueueMetrics
from tests.support.history import finish

LIMITS = Limits()


class Collector:
    def __init__(self, replay):
        self.replay, self.metrics = replay, QueueMetrics(load({}))
        replay.present_since = replay.now
        self.paces = Paces(load({}), self.metrics)

    def run(self, duration, run_ms=200, wait_ms=0):
        """Returns the kinds of incident that are open afterwards."""
        replay, series = self.replay, self.metrics.series("emails")
        for _ in range(duration // LIMITS.step):
            now = replay.now = replay.now + LIMITS.step
            records = [finish(f"{now}-{n}", now - n, duration_ms=run_ms) for n in range(30)]
            store.commit(replay.db, Batch(records=records))
            for record in records:
                series.note_finish(record, True, [])
            series.events["active"] += len(records)
            ready_since = {b"1": now - wait_ms} if wait_ms else {}
            replay.hold("emails", wait_ms // 1000, ready_since=ready_since)
            states = {"emails": QueueState(replay.depths["emails"])}
            seen = replay.observation()
            found = list(self.paces.symptoms(seen, states))
            incidents.note(seen, found, {"emails"} - self.paces.judged(seen))
        return [each["kind"] for each in replay.incidents() if not each["closed_at"]]


@pytest.mark.parametrize(
    ("kind", "trouble"), [("slowdown", {"run_ms": 3000}), ("backlog", {"wait_ms": 5 * MINUTE})]
)
def test_trouble_that_outlasts_a_restart_is_not_taken_for_usual(replay, kind, trouble):
    replay.now += 2 * MINUTE
    unwatched = [finish(n, replay.now - MINUTE, duration_ms=3000) for n in range(200)]
    store.commit(replay.db, Batch(records=unwatched))
    collector = Collector(replay)
    for _ in range(2):  # The first time must not count as usual either.
        assert collector.run(8 * MINUTE) == []
        assert collector.run(4 * MINUTE, **trouble) == [kind]
    restarted = Collector(replay)
    assert restarted.run(10 * MINUTE, **trouble) == [kind]
    assert restarted.run(20 * MINUTE) == [] and len(replay.incidents()) == 2
