"""A gap that changes while repair is reading it, or that the reader has yet to come to."""

import threading
from contextlib import closing

import pytest

from collector.core.settings import load
from collector.model.queues import QueueNames
from collector.model.record import COMPLETED, Gap, Repair
from collector.service.buffer import Buffer
from collector.service.metrics.collector import Metrics
from collector.service.repair import Repairer
from collector.sources.connect import connect
from collector.store import gaps
from collector.tracking.status import ReaderStatus
from tests.support.history import open_history


@pytest.fixture
def db(tmp_path):
    with closing(open_history(tmp_path / "history.db")) as db:
        gaps.note(db, Gap("orders", 100_000, 200_000, "trimmed", 5))
        yield db


@pytest.mark.parametrize(
    ("span", "resumes_at"),
    [((210_000, 220_000), 150_000), ((50_000, 60_000), 50_000 - gaps.MARGIN_MS)],
    ids=["later", "earlier"],
)
def test_growth_keeps_the_gap_open_and_only_an_earlier_span_undoes_progress(db, span, resumes_at):
    (in_hand,) = gaps.still_open(db)
    gaps.note(db, Gap("orders", *span, "trimmed", 2))
    gaps.advance(db, Repair(in_hand.id, COMPLETED, in_hand.completed_to, 150_000), recovered=1)
    assert not gaps.close(db, in_hand, jobs_missing=0)
    (grown,) = gaps.still_open(db)
    assert grown.read_to(COMPLETED) == resumes_at
    assert gaps.close(db, grown, jobs_missing=0)
    assert db.execute("select events_lost, jobs_recovered from gaps").fetchall() == [(7, 1)]


def test_repair_closes_no_gap_before_the_reader_has_reached_the_source(db, tmp_path, redis_server):
    """Until then every queue seems to be gone, and the jobs of such a queue are not counted."""
    settings = load({"REDIS_URL": redis_server.url, "STORE_DB_PATH": str(tmp_path / "history.db")})
    reader, buffer, stop = ReaderStatus(), Buffer(10, 10, 1), threading.Event()
    with closing(connect(settings, QueueNames(settings))) as source:
        repairer = Repairer(settings, source, reader, None, buffer, Metrics(settings), stop)
        turn, still_open = repairer.turn, []

        def watched_turn():
            turn()
            still_open.append(len(gaps.still_open(db)))
            reader.started_at, repairer.pause_seconds = len(still_open) // 2, 0
            if len(still_open) == 4:
                stop.set()

        repairer.turn = watched_turn
        repairer.run()
    assert still_open == [1, 1, 1, 0]
