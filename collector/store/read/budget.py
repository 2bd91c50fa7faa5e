"""A search that gives what it has when its time is up."""

import sqlite3
from array import array
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial

from collector.history.budget import Budget, Stop
from collector.model.keys import SEQ_BITS
from collector.query.tree import Query
from collector.store.search.row_search import Checkpoint
from collector.store.search.search import matches
from collector.store.search.searched_tables import JOBS


class _OutOfTimeError(Exception):
    pass


def finishes_within(
    budget: Budget, db: sqlite3.Connection, query: Query, limit: int, before: int | None = None
) -> tuple[Sequence[int], bool]:
    """The keys of the newest matches, and whether the search ended in time."""
    return within(budget, partial(matches, db, JOBS, query, limit, before))


def within(
    budget: Budget, search: Callable[[Checkpoint], Iterable[int]], *, has_times: bool = True
) -> tuple[Sequence[int], bool]:
    def check(key: int) -> None:
        if budget.is_spent():
            budget.stop = Stop(key, key >> SEQ_BITS if has_times else None)
            raise _OutOfTimeError

    keys = array("q")
    with suppress(_OutOfTimeError):
        keys.extend(search(check))
        return keys, True
    return keys, False
