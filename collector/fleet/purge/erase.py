"""Erasing jobs from ClickHouse: their rows, and what the summaries quote of them."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from typing import NamedTuple

from collector.core.settings import Settings
from collector.fleet.connection import ClickHouse, ClickHouseError, for_writing, in_parameters
from collector.fleet.purge.scan import Found, Purge, Row, find
from collector.fleet.schema import TABLES
from collector.model.record import OTHER_ERRORS
from collector.query.erasure import PURGED
from collector.store.purge import quotes

log = logging.getLogger(__name__)

_REPLY_SECONDS = 6 * 3600  # A purge reads every row within its filters.
_LONGEST_PAUSE_SECONDS = 10
_GROUP_COLUMNS = {"error_groups": "id", "error_queues": "error_group"}
_QUOTING = (*_GROUP_COLUMNS, *quotes.TABLES)


class _Deletion(NamedTuple):
    table: str
    rows: str
    values: dict[str, object]


def connect(settings: Settings) -> ClickHouse:
    """Its statements hold the words to be erased, so they are not logged."""
    return for_writing(
        settings, _REPLY_SECONDS, log_queries=0, mutations_sync=0, optimize_throw_if_noop=1
    )


def carry_out(settings: Settings, purge: Purge) -> int:
    """Returns the jobs erased. They go last, so that a purge that fails can find them again."""
    with closing(connect(settings)) as store:
        found = find(store, purge)
        outdated = list(_replace_quotes(store, found))
        # Until a merge, these tables also hold the earlier versions of their rows, of which one
        # would count again if the latest were deleted.
        for table in ("unfinished", *_QUOTING):
            _await(partial(_is_merged, store, table))
        _delete(store, outdated)
        _delete(store, list(_of_jobs(found)))
    return len(found.jobs) + len(found.unfinished)


def _delete(store: ClickHouse, deletions: list[_Deletion]) -> None:
    """Each is sent once and then awaited, since sending it again would only queue another."""
    for table, rows, values in deletions:
        store.execute(f"alter table {store.stored(table)} delete where {rows}", **values)
    for deletion in deletions:
        _await(partial(_is_done, store, *deletion))


def _is_done(store: ClickHouse, table: str, rows: str, values: dict[str, object]) -> bool:
    return not store.tuples(f"select count() from {table} where {rows}", **values)[0][0]


def _is_merged(store: ClickHouse, table: str) -> bool:
    store.execute(f"optimize table {store.stored(table)} final")
    return True


def _await(is_done: Callable[[], bool]) -> None:
    """ClickHouse goes on while we cannot reach it, and merges nothing that a mutation holds."""
    pause = 0.01
    while True:
        try:
            if is_done():
                return
        except ClickHouseError as error:
            if error.name not in (None, "CANNOT_ASSIGN_OPTIMIZE"):
                raise
        time.sleep(pause := min(2 * pause, _LONGEST_PAUSE_SECONDS))
        if pause == _LONGEST_PAUSE_SECONDS:
            log.info("Waiting for ClickHouse to purge. Its `system.mutations` says how far it is.")


def _of_jobs(found: Found) -> Iterator[_Deletion]:
    rows = "seq in {seqs:Array(Int64)}"
    rows += " and (seq, file) in arrayZip({seqs:Array(Int64)}, {files:Array(UInt32)})"
    for table in ("attempts", "unfinished", "jobs"):
        for some in in_parameters(sorted(getattr(found, table), key=lambda row: row.seq)):
            seqs, files = [row.seq for row in some], [row.file for row in some]
            yield _Deletion(table, rows, {"seqs": seqs, "files": files})


def _replace_quotes(store: ClickHouse, found: Found) -> Iterator[_Deletion]:
    """Insert the next version of each row that has to change, and yield the old one's deletion.

    A version that the shipper sends meanwhile is later than both.
    """
    erasure, rows = found.erasure, found.jobs + found.unfinished + found.attempts
    samples = {row.sample for row in rows if row.sample}
    everyone = "select distinct instance from claims"
    instances = list(erasure.filters.instance or (name for (name,) in store.tuples(everyone)))
    emptied = _emptied_groups(store, rows)
    emptied |= {(name, group) for name in instances if (group := erasure.filters.error_group)}

    def changes(table: str, row: quotes.Row) -> quotes.Row | None:
        group = row.get(_GROUP_COLUMNS.get(table, "error_group"))
        is_emptied = (row["instance"], group) in emptied
        if table in quotes.TABLES:
            return quotes.changes(erasure, table, row, is_emptied)
        new = {}
        if is_emptied or row["sample"] in samples or erasure.is_quoted_in(row["sample"]):
            new["sample"] = ""
        has_pattern = "pattern" in row and group != OTHER_ERRORS
        if has_pattern and (is_emptied or erasure.is_quoted_in(row["pattern"])):
            new["pattern"] = PURGED
        return new

    for table in _QUOTING:
        key, outdated, revised = f"sipHash64({TABLES[table].key}, version)", [], []
        sql = f"select *, {key} as key from {table} final where instance in {{names:Array(String)}}"
        for row in store.rows(sql, names=[*instances, ""]):  # The whole fleet's have no instance.
            row_key, new = row.pop("key"), changes(table, row)
            if new is None or not new.items() <= row.items():
                outdated.append(row_key)
                revised += [{**row, **new, "version": row["version"] + 1}] if new else []
        store.add(table, revised)
        for keys in in_parameters(outdated):
            yield _Deletion(table, f"{key} in {{keys:Array(UInt64)}}", {"keys": keys})


def _emptied_groups(store: ClickHouse, rows: list[Row]) -> set[tuple[str, str]]:
    """The error groups, each with its instance, of which no row will be left."""
    doomed = Counter((row.instance, row.error_group) for row in rows if row.error_group)
    tables = " union all ".join(
        f"select instance, error_group from {table}"
        for table in ("jobs", "attempts", "unfinished final where not deleted")
    )
    return {
        (instance, group)
        for groups in in_parameters(list({group for _, group in doomed}))
        for instance, group, stored in store.tuples(
            f"select *, count() from ({tables}) where error_group in {{groups:Array(String)}}"
            " group by all",
            groups=groups,
        )
        if stored <= doomed[instance, group]
    }
