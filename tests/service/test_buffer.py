"""The hand-over from the reader to the writer."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from collector.model.packing import pack
from collector.model.record import Attempt, Batch, Cursor, Gap, Gone, Record, Unfinished
from collector.service import buffer as module
from collector.service.buffer import Buffer
from tests.support.history import attempt, finish

NEVER = 3600


def batch(*times, **fields):
    cursor = Cursor("key", "bull", "emails", "emails", 0, f"{times[-1]}-0")
    return Batch([finish(time, time, **fields) for time in times], cursors={"key": cursor})


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(module, "STALL_SECONDS", 0)


def test_a_write_is_due_at_the_batch_size_and_takes_all_that_waits():
    buffer = Buffer(capacity=10, batch_size=3, flush_seconds=NEVER)
    buffer.put(batch(1, 2))
    assert buffer.take(0) is None
    buffer.put(batch(3, 4))
    taken = buffer.take(0).unpack()
    assert [record.id for record in taken.records] == ["1", "2", "3", "4"]
    assert taken.cursors["key"].last_id == "4-0"
    assert (len(buffer), buffer.take(0)) == (0, None)


def test_a_flood_gathers_between_writes_until_the_buffer_is_crowded(monkeypatch):
    monkeypatch.setattr(module, "_REST_SECONDS", NEVER)
    buffer = Buffer(capacity=10, batch_size=2, flush_seconds=NEVER)
    taken = [buffer.put(batch(n, n + 1)) and buffer.take(0) for n in (1, 3, 5, 7)]
    assert [each and each.finishes for each in taken] == [2, None, None, 6]


def test_a_few_records_are_due_after_the_flush_time():
    buffer = Buffer(capacity=10, batch_size=3, flush_seconds=0.01)
    buffer.put(batch(1))
    assert len(buffer.take(NEVER).unpack().records) == 1


def test_closing_makes_what_waits_due():
    buffer = Buffer(capacity=10, batch_size=3, flush_seconds=NEVER)
    buffer.put(batch(1))
    buffer.close()
    assert len(buffer.take(NEVER).unpack().records) == 1
    assert buffer.take(NEVER) is None


def test_what_finds_no_room_becomes_one_gap_that_commits_with_the_cursor(impatient):
    buffer = Buffer(capacity=2, batch_size=2, flush_seconds=NEVER)
    assert [buffer.put(batch(*t)) for t in ((1, 2), (3,), (4, 5))] == [True, False, False]
    taken = buffer.take(0).unpack()
    assert [record.id for record in taken.records] == ["1", "2"]
    assert taken.gaps == [Gap("emails", 3, 5, "dropped", 3, 3)]
    assert taken.cursors["key"].last_id == "5-0"
    assert buffer.put(batch(6))


def test_bytes_fill_it_too_but_an_empty_buffer_takes_anything(impatient):
    buffer = Buffer(capacity=100, batch_size=100, flush_seconds=NEVER)
    assert buffer.put(batch(1, data="x" * module.MAX_BYTES))
    assert not buffer.put(batch(2))


def test_the_reader_waits_for_a_writer_that_is_not_stalled():
    buffer = Buffer(capacity=2, batch_size=100, flush_seconds=NEVER)
    buffer.put(batch(1))
    with ThreadPoolExecutor() as pool:
        second = pool.submit(buffer.put, batch(2, 3))
        assert len(buffer.take(NEVER).unpack().records) == 1  # Due only because the reader waits.
        assert second.result()
    assert len(buffer) == 2


def test_jobs_and_changes_come_out_as_they_went_in():
    first, second = finish(1, 1, data={"name": "Müller"}), finish(2, 2)
    waiting = Unfinished("emails", "3", status="waiting", status_since=3, seen_at=3, data="{}")
    attempt = Attempt("emails", "2", "send", 0, "2", 1, "retried", 1, 2, "pod", "no", "Error: no")
    changes = [waiting, second, Gone("emails", "4", 4, True)]
    buffer = Buffer(capacity=10, batch_size=1, flush_seconds=NEVER)
    buffer.put(Batch([first]))
    buffer.put(Batch([second], changes=changes, attempts=[attempt]))
    taken = buffer.take(0).unpack()
    assert taken == Batch([first, second], changes=changes, attempts=[attempt])
    assert taken.changes[1] is taken.records[1]


def test_much_that_waits_leaves_in_parts_each_with_its_own_cursor():
    buffer = Buffer(capacity=100, batch_size=100, flush_seconds=NEVER, max_bytes=30_000)
    for time in (1, 2, 3):
        buffer.put(batch(time, data="x" * 6000))
    parts = [buffer.take(0).unpack() for _ in range(2)]
    assert [[record.id for record in part.records] for part in parts] == [["1", "2"], ["3"]]
    assert [part.cursors["key"].last_id for part in parts] == ["2-0", "3-0"]
    assert (len(buffer), buffer.take(0)) == (0, None)


def test_the_finishes_of_a_stored_backlog_wait_in_a_fraction_of_their_size(impatient):
    buffer = Buffer(capacity=10, batch_size=1, flush_seconds=NEVER, max_bytes=200_000)
    finishes = [Record("emails", str(n), "Completed", n, stream_id=f"{n}-0") for n in range(5000)]
    for each in finishes[::100]:  # Some were read again just before they finished.
        each.payload, each.data = "full", "{}"
    assert len(pack(Batch(finishes))) > 2 * 200_000
    for start in range(0, len(finishes), 100):
        some = finishes[start : start + 100]
        assert buffer.put(Batch(some, changes=list(some)))
    live = batch(*range(5000, 5020))  # More than the capacity.
    assert buffer.put(live)
    finishes += live.records
    taken = iter(lambda: buffer.take(0), None)
    assert [record for packed in taken for record in packed.unpack().records] == finishes


def test_a_dropped_gap_counts_attempts_as_events_but_not_as_jobs():
    lost = batch(1, 2)
    lost.attempts = [attempt(job, number, 1) for job in lost.records for number in (1, 2)]
    [gap] = lost.gaps_if_lost("dropped")
    assert (gap.events_lost, gap.jobs_lost) == (6, 2)
