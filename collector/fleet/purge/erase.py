"""Erasing jobs from ClickHouse: their rows, and what the summaries quote of them."""

from collections import Counter
from collections.abc import Callable, Sequence
from urllib.parse import unquote_plus

from collector.fleet.connection import ClickHouse, in_parameters
from collector.fleet.purge.scan import Found, Purge, Row, find
from collector.fleet.schema import TABLES
from collector.model.record import OTHER_ERRORS
from collector.store.purge.incidents import PURGED, quote_test
from collector.store.purge.scan import folded

_QUOTING = ("error_groups", "error_queues", "incidents", "schedulers")


def carry_out(store: ClickHouse, purge: Purge) -> int:
    """Returns the jobs erased. They go last, so that a purge that fails can find them again."""
    found = find(store, purge)
    _erase_quotes(store, purge, found)
    for table in ("attempts", "unfinished", "jobs"):
        _delete(store, table, getattr(found, table))
    # Until a merge, these tables also hold the earlier versions of their rows.
    for table in ("unfinished", *_QUOTING):
        store.execute(f"optimize table {store.stored(table)} final")
    return len(found.jobs) + len(found.unfinished)


def _delete(store: ClickHouse, table: str, rows: list[Row]) -> None:
    for some in in_parameters(sorted(rows, key=lambda row: row.seq)):
        store.execute(
            f"alter table {store.stored(table)} delete where seq in {{seqs:Array(Int64)}}"
            " and (seq, file) in arrayZip({seqs:Array(Int64)}, {files:Array(UInt32)})",
            seqs=[row.seq for row in some],
            files=[row.file for row in some],
        )


def _erase_quotes(store: ClickHouse, purge: Purge, found: Found) -> None:
    words, must_go = purge.words(), quote_test(purge.filters, purge.words())
    rows = found.jobs + found.unfinished + found.attempts
    samples = {row.sample for row in rows if row.sample}
    emptied = _emptied_groups(store, rows)
    instances = _instances(store, purge)
    emptied |= {(name, purge.filters.error_group or "") for name in instances}

    def change(table: str, how: str, columns: str, is_chosen: Callable[..., bool]) -> None:
        key = f"sipHash64({TABLES[table].key})"
        quotes = store.tuples(
            f"select {key}, {columns} from {table} final where instance in {{names:Array(String)}}",
            names=instances,
        )
        for keys in in_parameters([key for key, *values in quotes if is_chosen(*values)]):
            where = f"where {key} in {{keys:Array(UInt64)}}"
            store.execute(f"alter table {store.stored(table)} {how} {where}", keys=keys)

    def is_quoted(instance: str, group: str, text: str) -> bool:
        return (instance, group) in emptied or text in samples or words.match(folded(text))

    change("error_groups", "update sample = ''", "instance, id, sample", is_quoted)
    change("error_queues", "update sample = ''", "instance, error_group, sample", is_quoted)
    change(
        "error_groups",
        f"update pattern = '{PURGED}'",
        "instance, id, pattern",
        lambda instance, group, pattern: (
            group != OTHER_ERRORS and ((instance, group) in emptied or words.match(folded(pattern)))
        ),
    )
    change(
        "incidents",
        f"""update subject = '{PURGED}', summary = queue || ': {PURGED}',
          url = '/console?queue=' || encodeURLFormComponent(queue)""",
        "instance, if(kind = 'flow_blocked', '', error_group), queue, subject, summary, url",
        lambda instance, group, queue, subject, summary, url: (
            (bool(group) and (instance, group) in emptied)
            or must_go(queue, subject, summary, unquote_plus(url))
        ),
    )
    change("schedulers", "delete", "queue, name, scheduler_id", must_go)


def _instances(store: ClickHouse, purge: Purge) -> Sequence[str]:
    everyone = "select distinct instance from claims"
    return list(purge.filters.instance or (name for (name,) in store.tuples(everyone)))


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
