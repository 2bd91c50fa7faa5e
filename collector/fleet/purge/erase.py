"""Erasing jobs from ClickHouse: their rows, and what the summaries quote of them."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from typing import NamedTuple

from collector.core.settings import Settings
from collector.fleet.connection import ClickHouse, ClickHouseError, in_parameters
from collector.fleet.purge.scan import Found, Purge, Row, find
from collector.fleet.schema import TABLES
from collector.model.record import OTHER_ERRORS
from collector.query.erasure import INCIDENT_TEXTS, PURGED, PURGED_QUOTE, QUOTE

log = logging.getLogger(__name__)

# A purge reads every row within its filters, and its statements hold the words to be erased.
_SETTINGS: dict[str, object] = {"log_queries": 0, "mutations_sync": 0, "optimize_throw_if_noop": 1}
_SETTINGS |= {"load_balancing": "in_order", "prefer_localhost_replica": 0}  # As the shipper reads.
_REPLY_SECONDS = 6 * 3600
_LONGEST_PAUSE_SECONDS = 10
_QUOTING = ("error_groups", "error_queues", "incidents", "schedulers", "actions")
_TEXT = r'"text":"([^"\\\\]|\\\\.)*"'  # That member of an action's details, as a pattern in SQL.


class _Mutation(NamedTuple):
    table: str
    change: str
    rows: str  # A condition that no row meets once the change is made.
    values: dict[str, object]


def connect(settings: Settings) -> ClickHouse:
    return ClickHouse(settings, _SETTINGS, _REPLY_SECONDS)


def carry_out(settings: Settings, purge: Purge) -> int:
    """Returns the jobs erased. They go last, so that a purge that fails can find them again."""
    with closing(connect(settings)) as store:
        found = find(store, purge)
        _make(store, list(_requotings(store, found)))
        _make(store, list(_deletions(found)))
        # Until a merge, these tables also hold the earlier versions of their rows.
        for table in ("unfinished", *_QUOTING):
            _await(partial(_is_merged, store, table))
    return len(found.jobs) + len(found.unfinished)


def _make(store: ClickHouse, mutations: list[_Mutation]) -> None:
    """Each is sent once and then awaited, since sending it again would only queue another."""
    for table, change, rows, values in mutations:
        store.execute(f"alter table {store.stored(table)} {change} where {rows}", **values)
    for mutation in mutations:
        _await(partial(_is_made, store, mutation))


def _is_made(store: ClickHouse, mutation: _Mutation) -> bool:
    sql = f"select count() from {mutation.table} where {mutation.rows}"
    return not store.tuples(sql, **mutation.values)[0][0]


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


def _deletions(found: Found) -> Iterator[_Mutation]:
    rows = "seq in {seqs:Array(Int64)}"
    rows += " and (seq, file) in arrayZip({seqs:Array(Int64)}, {files:Array(UInt32)})"
    for table in ("attempts", "unfinished", "jobs"):
        for some in in_parameters(sorted(getattr(found, table), key=lambda row: row.seq)):
            values = {"seqs": [row.seq for row in some], "files": [row.file for row in some]}
            yield _Mutation(table, "delete", rows, dict(values))


def _requotings(store: ClickHouse, found: Found) -> Iterator[_Mutation]:
    erasure, rows = found.erasure, found.jobs + found.unfinished + found.attempts
    samples = {row.sample for row in rows if row.sample}
    everyone = "select distinct instance from claims"
    instances = list(erasure.filters.instance or (name for (name,) in store.tuples(everyone)))
    emptied = _emptied_groups(store, rows)
    emptied |= {(name, erasure.filters.error_group or "") for name in instances}

    def change(
        table: str, how: str, unchanged: str, columns: str, is_chosen: Callable[..., bool]
    ) -> Iterator[_Mutation]:
        # With its version, since the shipper may send the row again meanwhile.
        key = f"sipHash64({TABLES[table].key}, version)"
        quotes = store.tuples(
            f"select {key}, {columns} from {table} final where instance in {{names:Array(String)}}",
            names=[*instances, ""],  # The whole fleet's actions have no instance.
        )
        for keys in in_parameters([key for key, *values in quotes if is_chosen(*values)]):
            chosen = f"{key} in {{keys:Array(UInt64)}} and {unchanged}"
            yield _Mutation(table, how, chosen, {"keys": keys})

    def is_quoted(instance: str, group: str, text: str) -> bool:
        return (instance, group) in emptied or text in samples or erasure.is_quoted_in(text)

    for table, group in (("error_groups", "id"), ("error_queues", "error_group")):
        columns = f"instance, {group}, sample"
        yield from change(table, "update sample = ''", "sample != ''", columns, is_quoted)
    yield from change(
        "error_groups",
        f"update pattern = '{PURGED}'",
        f"pattern != '{PURGED}'",
        "instance, id, pattern",
        lambda instance, group, text: (
            group != OTHER_ERRORS and ((instance, group) in emptied or erasure.is_quoted_in(text))
        ),
    )
    group = "instance, if(kind = 'flow_blocked', '', error_group)"
    emptied = {each for each in emptied if each[1]}
    peak, latest = (
        f"replaceRegexpAll({column}, '{QUOTE}', '{PURGED_QUOTE}')"
        for column in ("wording", "latest_wording")
    )
    yield from change(
        "incidents",
        f"""update subject = '{PURGED}', wording = {peak}, latest_wording = {latest},
          selection = toJSONString(map())""",
        f"(subject != '{PURGED}' or latest_wording != {latest})",
        f"{group}, {INCIDENT_TEXTS}",
        lambda instance, id, *texts: (instance, id) in emptied or erasure.takes_incident(*texts),
    )
    yield from change(
        "incidents",
        "update cause = null",
        "cause is not null",
        f"{group}, queue, cause, started_at, seen_at",
        lambda instance, id, *texts: (instance, id) in emptied or erasure.takes_cause(*texts),
    )
    yield from change("schedulers", "delete", "1", "queue, name, scheduler_id", erasure.takes_name)
    erased = f"""replaceRegexpOne(details, '{_TEXT}', '"text":"{PURGED}"')"""
    unchanged = f"JSONExtractString(details, 'text') != '{PURGED}'"
    yield from change(
        "actions", f"update details = {erased}", unchanged, "details", erasure.takes_action
    )


def _emptied_groups(store: ClickHouse, rows: list[Row]) -> set[tuple[str, str]]:
    """The error groups, each with its instance, of which no row will be left."""
    doomed = Counter((row.instance, row.error_group) for row in rows if row.error_group)
    tables = " union all ".join(
        f"select instance, error_group from {table}"
        for table in ("jobs", "attempts", "present_unfinished")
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
