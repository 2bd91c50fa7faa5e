"""A gap that changes while repair is reading it."""

from contextlib import closing

import pytest

from collector.model.record import COMPLETED, Gap, Repair
from collector.store import gaps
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
