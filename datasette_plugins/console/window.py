"""The matches that one view of the jobs table covers, so that its cost follows the page."""

import sqlite3
from dataclasses import replace
from heapq import nlargest
from time import thread_time
from typing import NamedTuple

from collector.history.database import as_json
from collector.history.search import Pause
from datasette_plugins.console.search import AMONG, Search

SIZE = 1000
_SLOWEST = 200
_MOST_SO_FAR = 200  # Counting the facets of more would only hold up the rest of the search.


class Window(NamedTuple):
    keys: list[int]
    # `all` of the matches, or only the `newest` or the `slowest`.
    covers: str
    # The search ran out of patience, and older rows are still to be looked at.
    is_unfinished: bool = False


class _OutOfPatienceError(Exception):
    pass


def newest(db: sqlite3.Connection, search: Search, before: int | None, patience: float) -> Window:
    return _newest(db, search, before, _pause_within(patience))


def slowest(db: sqlite3.Connection, search: Search, patience: float) -> Window:
    """Go back through the matches, asking only for those that beat the slowest found so far."""
    pause = _pause_within(patience)
    first = _newest(db, search, None, pause)
    if first.covers == "all" or first.is_unfinished:
        return first
    ranked: list[tuple[int, int]] = []
    keys, is_unfinished = first.keys, False
    sql = f"select coalesce(duration_ms, -1), seq from jobs where {AMONG}"
    while True:
        timed = map(tuple, db.execute(sql, {"keys": as_json(keys)}))
        ranked = nlargest(_SLOWEST, [*ranked, *timed])
        if len(keys) < _SLOWEST or not ranked:
            break
        least = ranked[-1][0] + 1
        slower = replace(search, filters=replace(search.filters, min_duration_ms=least))
        try:
            keys = list(slower.matches(db, _SLOWEST, keys[-1], pause))
        except _OutOfPatienceError:
            is_unfinished = True
            break
    return Window([seq for _, seq in ranked], "slowest", is_unfinished)


def _newest(db: sqlite3.Connection, search: Search, before: int | None, pause: Pause) -> Window:
    keys: list[int] = []
    try:
        for key in search.matches(db, SIZE + 1, before, pause):
            keys.append(key)
    except _OutOfPatienceError:
        return Window(keys[:_MOST_SO_FAR], "newest", is_unfinished=True)
    return Window(keys[:SIZE], "all" if len(keys) <= SIZE else "newest")


def _pause_within(seconds: float) -> Pause:
    """Patience is counted in CPU time, so that a busy machine shows the same page."""
    deadline = thread_time() + seconds

    def pause() -> None:
        if thread_time() > deadline:
            raise _OutOfPatienceError

    return pause
