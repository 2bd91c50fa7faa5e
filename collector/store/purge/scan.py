"""Finding the rows that hold some words in any field, also one that the index does not cover."""

import re
import sqlite3
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from collector.core.errors import UsageError
from collector.model.keys import LAST_MS
from collector.model.record import ENDED_STATUSES
from collector.query.filters import Filters
from collector.query.text import FIELD_BREAK, fold, searchable, unescape
from collector.query.tree import from_filters, parse_query
from collector.store.database import as_json
from collector.store.search.search import AMONG_KEYS, NO_LIMIT, matches, newest
from collector.store.search.searched_tables import ATTEMPTS, UNFINISHED, SearchedTable

_PAGE = 1000
_FIELDS = """
select seq, id, name, trace_id || ' ' || otel_trace_id, last_error, data,
  parent_id, root_id, worker, scheduler_id, opts, result, stacktrace, runs, logs, progress
from jobs join job_details using (seq) where seq in (select value from json_each(?))
order by seq desc
"""
# For the other tables: five fields of plain text, and then those that are JSON.
_UNFINISHED = """
select seq, id || ' ' || kept_id || ' ' || deduplication_id, name, trace_id, last_error,
  parent_id || ' ' || root_id || ' ' || worker || ' ' || scheduler_id,
  data, opts, stacktrace, runs, logs, progress, dropped_ids
from unfinished join unfinished_details using (seq)
"""
_ATTEMPTS = "select seq, id, name, trace_id, error, worker || ' ' || stack from attempts"
_PLAIN_FIELDS = 5


class Words:
    """A query as a test on text. Without a query, nothing holds it."""

    def __init__(self, query: str | None, substring: bool) -> None:
        phrases = parse_query(query or "")
        if query is not None and not phrases:
            raise UsageError(f"{query!r} has no letter or digit to look for. Give a word.")
        between = rb"[^0-9a-z\x80-\xff]+"
        self._anywhere = [
            re.compile(between.join(re.escape(token.encode()) for token in phrase.tokens))
            for phrase in phrases
        ]
        self._wanted = self._anywhere if substring else [phrase.pattern() for phrase in phrases]

    def match(self, text: bytes) -> bool:
        return bool(self._wanted) and all(pattern.search(text) for pattern in self._wanted)

    def occur_in(self, text: bytes) -> bool:
        """Also inside longer words."""
        return all(pattern.search(text) for pattern in self._anywhere)


def folded(*texts: str, json: tuple[str, ...] = ()) -> bytes:
    """Fields as the index would hold them."""
    return FIELD_BREAK.join(map(fold, (*texts, *map(unescape, json)))).encode().lower()


@dataclass
class Matches:
    seqs: list[int] = field(default_factory=list)  # Newest first.
    unfinished: list[int] = field(default_factory=list)
    attempts: list[int] = field(default_factory=list)  # Those of the jobs above go with them.
    unsearchable: int = 0  # Of those, the ones that a search would not show.
    inside_words: int = 0  # Rows that are left, though longer words of theirs hold the words.
    with_cut_payload: int = 0  # Rows that are left, though their cut payload holds a path's value.


def find(
    db: sqlite3.Connection, filters: Filters, words: Words, on_read: Callable[[int], None]
) -> Matches:
    found = Matches()
    for seqs in _pages(db, replace(filters, q=None)):
        if filters.q is None:
            found.seqs += seqs
        else:
            _test(db, seqs, words, found)
        on_read(len(seqs))
    found.unfinished, found.attempts = other_rows(db, filters, words)
    return found


def other_rows(
    db: sqlite3.Connection, filters: Filters, words: Words
) -> tuple[list[int], list[int]]:
    """The keys of the matching unfinished jobs, and of the matching attempts."""
    # An open job is still going on, so it is in no range that has an end.
    status_time = f"iif(status in {ENDED_STATUSES}, status_since, {LAST_MS})"
    return (
        _others(db, UNFINISHED, status_time, filters, words),
        _others(db, ATTEMPTS, "ended_at", filters, words),
    )


def _others(
    db: sqlite3.Connection, table: SearchedTable, time: str, filters: Filters, words: Words
) -> list[int]:
    """The matches in a table other than `jobs`. A filter that only a finish can meet gives none."""
    of_finishes = (filters.state, filters.errored, filters.stalled, filters.min_duration_ms)
    if any(value is not None for value in of_finishes):
        return []
    timed = replace(table, computed={**table.computed, "time": time})
    keys = list(matches(db, timed, from_filters(replace(filters, q=None), "time"), NO_LIMIT))
    if filters.q is None:
        return keys
    select = _UNFINISHED if table is UNFINISHED else _ATTEMPTS
    return [
        seq
        for seq, *texts in db.execute(f"{select} where {AMONG_KEYS}", {"keys": as_json(keys)})
        if words.match(folded(*texts[:_PLAIN_FIELDS], json=tuple(texts[_PLAIN_FIELDS:])))
    ]


def _pages(db: sqlite3.Connection, filters: Filters) -> Iterator[list[int]]:
    before = None
    while seqs := newest(db, filters, _PAGE, before):
        yield seqs
        before = seqs[-1]


def _test(db: sqlite3.Connection, seqs: list[int], words: Words, found: Matches) -> None:
    for seq, *texts in db.execute(_FIELDS, (as_json(seqs),)):
        whole = folded(*texts[:4], *texts[5:9], json=(texts[4], *texts[9:]))
        if words.match(whole):
            found.seqs.append(seq)
            found.unsearchable += not words.match(folded(*texts[:4], *searchable(texts[4])))
        else:
            found.inside_words += words.occur_in(whole)
