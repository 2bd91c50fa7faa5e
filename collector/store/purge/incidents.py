"""Erasing purged words from incidents and schedulers, which quote jobs and outlive them."""

import sqlite3
from collections.abc import Callable
from urllib.parse import unquote_plus, urlencode

from collector.query.filters import Filters
from collector.store.database import transaction
from collector.store.purge.scan import Words, folded

PURGED = "(purged)"


def quote_test(filters: Filters, words: Words) -> Callable[..., bool]:
    """Whether what has this queue, name and further texts has to go."""

    def must_go(queue: str, name: str, *texts: str) -> bool:
        if queue not in (filters.queue or [queue]):
            return False
        if not (filters.q or filters.query):
            return name in (filters.name or ())
        return words.match(folded(name, *texts))

    return must_go


def erase_quotes(db: sqlite3.Connection, filters: Filters, words: Words) -> None:
    """Call this after the rows are deleted and the error groups quote what is left.

    An incident keeps its kind, queue and times. A scheduler's row is deleted, and is read again
    if Redis still has the scheduler.
    """
    must_go = quote_test(filters, words)
    with transaction(db):
        _erase_from_incidents(db, must_go)
        schedulers = db.execute("select queue, scheduler_id, name from schedulers").fetchall()
        db.executemany(
            "delete from schedulers where queue = ? and scheduler_id = ?",
            [(queue, id) for queue, id, name in schedulers if must_go(queue, name, id)],
        )


def _erase_from_incidents(db: sqlite3.Connection, must_go: Callable[..., bool]) -> None:
    # The pattern of a group whose last row was purged may hold more than the words asked for.
    quotes = db.execute(
        """select incidents.id, queue, subject, summary, url, pattern = ? and kind != 'flow_blocked'
        from incidents left join error_groups on error_groups.id = error_group""",
        (PURGED,),
    ).fetchall()
    db.executemany(
        "update incidents set subject = ?, summary = ?, url = ? where id = ?",
        [
            (PURGED, f"{queue}: {PURGED}", f"/console?{urlencode({'queue': queue})}", id)
            for id, queue, subject, summary, url, has_lost_group in quotes
            if has_lost_group or must_go(queue, subject, summary, unquote_plus(url))
        ],
    )
