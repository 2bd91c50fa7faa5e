"""How the writer divides its time between new rows and the sweep."""

from contextlib import closing

import pytest

from collector.core.clock import DAY, now_ms
from collector.core.settings import load
from collector.model.record import Batch
from collector.service import writer
from collector.service.buffer import Buffer
from collector.service.metrics.collector import Metrics
from collector.service.writer_link import Link
from collector.store.database import bytes_in_use, open_for_writing
from collector.store.write import store
from collector.tracking.status import ReaderStatus, StreamStatus
from tests.support.history import finish

EXPIRED = 100
BATCHES = 10


class NotingLink(Link):
    """Notes each write and each deletion, and closes the buffer once the work is done."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.steps = []

    def note_write(self, committed, seconds):
        self.steps.append("write")

    def note_sweep(self, deleted, is_done):
        self.steps += ["delete"] * deleted

    def is_closed(self):
        if self.steps.count("delete") >= EXPIRED:
            self._buffer.close()
        return super().is_closed()


@pytest.fixture
def db(tmp_path):
    with closing(open_for_writing(tmp_path / "history.db")) as db:
        store.commit(db, Batch([finish(n, now_ms() - 2 * DAY + n) for n in range(EXPIRED)]))
        yield db


def deleted_during_a_backlog(db, **given):
    """The rows that are swept while the buffer is at least half full."""
    settings = load({"STORE_SWEEP_BATCH": "1", "STORE_SWEEP_PAUSE_MILLIS": "0"} | given)
    # Each batch is large enough to be written apart.
    buffer = Buffer(capacity=100 * BATCHES, batch_size=1, flush_seconds=0, max_bytes=200_000)
    for batch in range(BATCHES):
        assert buffer.put(Batch([finish(f"{batch}-{n}") for n in range(100)]))
    reader = ReaderStatus()
    reader.clock.observe(now_ms())
    link = NotingLink(buffer, reader, Metrics(settings))
    writer.Writer(settings, db, link).run()
    writes = [place for place, step in enumerate(link.steps) if step == "write"]
    assert len(writes) == BATCHES
    return link.steps[: writes[BATCHES // 2]].count("delete")


@pytest.fixture
def long_pause(monkeypatch):
    monkeypatch.setattr(writer, "_SWEEP_PAUSE_WHEN_BEHIND_SECONDS", float("inf"))


def test_expired_rows_wait_while_the_writer_is_behind(db, long_pause):
    assert deleted_during_a_backlog(db) == 0
    assert db.execute("select count(*) from jobs").fetchone() == (100 * BATCHES,)


def test_the_sweep_still_takes_single_steps(db, monkeypatch):
    monkeypatch.setattr(writer, "_SWEEP_PAUSE_WHEN_BEHIND_SECONDS", 0)
    assert deleted_during_a_backlog(db) == BATCHES // 2


def test_the_byte_cap_does_not_wait(db, long_pause):
    store.commit(db, Batch([finish(f"large-{n}", data={"pad": "-" * 50_000}) for n in range(20)]))
    assert deleted_during_a_backlog(db, STORE_MAX_BYTES=str(bytes_in_use(db))) > 0


@pytest.mark.parametrize(("is_behind", "waiting"), [(False, 0), (True, 0), (False, 9)])
def test_the_file_is_called_complete_only_when_nothing_waits(is_behind, waiting):
    buffer = Buffer(capacity=10, batch_size=10, flush_seconds=0)
    buffer.put(Batch([finish(n) for n in range(waiting)]))
    reader = ReaderStatus(True, streams={"emails": StreamStatus(b"1-0", is_behind, True, None)})

    view = Link(buffer, reader, Metrics(load({}))).reader()

    assert view.is_reading == (not is_behind and not waiting)
