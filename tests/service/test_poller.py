"""Which queues are polled in each turn."""

from collections import Counter
from types import SimpleNamespace

import pytest

from collector.model.depths import Depths, Extent
from collector.model.queues import MAX_QUEUES
from collector.service.poller import Poller
from collector.tracking.messages import Inbox
from collector.tracking.status import ReaderStatus, StreamStatus

TOMORROW = 2**50


def polls(depths, turns, before_turn=lambda turn, reader: None, inbox=None):
    """The queues that are polled in each turn. Queue n has the nth of these depths."""
    streams = dict.fromkeys(range(len(depths)), StreamStatus(b"1-0", False, True, None))
    reader, polled = ReaderStatus(streams=streams), []
    source = SimpleNamespace(
        look_again=lambda: None,
        now_ms=lambda: 0,
        retained_log=lambda: None,
        by_server=lambda queues: [queues],
        depths=lambda queues: polled.append(queues) or {n: depths[n] for n in queues},
    )
    settings = SimpleNamespace(metrics_poll_seconds=0)
    poller = Poller(settings, source, reader, inbox or Inbox(), None, SimpleNamespace(), None)
    for turn in range(turns):
        before_turn(turn, reader)
        poller.turn()
    return polled


def holding(due_ms=None, **counts):
    return Depths(counts, False, 10_000, Extent(1, 1, b"1-0"), next_due_ms=due_ms)


@pytest.mark.parametrize(("queues", "turns_apart"), [(10, 6), (500, 20), (3000, 60)])
def test_idle_queues_take_turns(queues, turns_apart):
    depths = [holding(completed=5), holding(TOMORROW, delayed=1)] * (queues // 2)
    polled = polls(depths, 7 + turns_apart)[7:]
    assert Counter(n for turn in polled for n in turn) == dict.fromkeys(range(queues), 1)


def test_a_queue_with_work_or_an_event_is_polled_in_the_next_turn():
    def event(turn, reader):
        if turn == 4:
            reader.streams[3] = reader.streams[3]._replace(last_id=b"2-0")

    depths = [holding(waiting=1), holding(1, delayed=1), holding(delayed=1), holding(), holding()]
    assert polls(depths, 5, event)[3:] == [[0, 1, 2], [0, 1, 2, 3]]


def test_polls_go_on_but_do_not_pile_up_while_the_reader_is_held_up():
    inbox = Inbox()
    for _ in range(3 * MAX_QUEUES):
        inbox.put(None)
    assert polls([holding(waiting=1)], 5, inbox=inbox) == [[0]] * 5
    assert inbox.qsize() == 3 * MAX_QUEUES + 1
