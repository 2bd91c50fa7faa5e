"""The part of the migration to format 2 that gives stored errors today's groups.

It may be repeated. The server rewrites the rows in the background, and until it has done so they
are listed under their earlier groups, whose own rows are therefore left to expire.
"""

import logging
from typing import Any

from collector.fleet.connection import ClickHouse
from collector.grouping.stacks import own_stack
from collector.store.migrations.format_3.regrouping import Regrouping, renames

log = logging.getLogger(__name__)

# ClickHouse takes at most 128 KiB in one parameter.
_GROUPS_PER_STATEMENT = 2000
# A fleet may hold billions of errors, so some of each group and queue stand for the others.
_SOME = "where error_group != '' limit 1 by error_group, queue, cityHash64({}) % 500"
_JOBS = f"""
select error_group, queue, last_error, stacktrace, {{}}, leftUTF8(data, 16384) from {{}}
{_SOME.format("last_error, stacktrace")}
"""
_ATTEMPTS = f"select error_group, queue, error, stack, '' from attempts {_SOME.format('error')}"
_SAMPLES = "select error_group, queue, sample, '', '' from error_queues final where sample != ''"
_PATTERNS = "select id, max(pattern) from error_groups group by id"
_LINKS = """
select distinct alias, error_group from error_aliases
where kind = 'released' and error_group global in (select id from error_groups)
"""
_RENAMING = """
update error_group =
  transform(error_group, {old:Array(String)}, {new:Array(String)}, toString(error_group))
where error_group in {old:Array(String)} settings mutations_sync = 0, alter_sync = 0
"""


def migrate(store: ClickHouse) -> None:
    if ("error_aliases",) not in map(tuple, store.tuples("show tables")):
        return
    regrouping = _read(store)
    successors = regrouping.successors((old, new) for old, new in store.tuples(_LINKS))
    links = ((old, new) for old, groups in successors.items() for new in groups - {old})
    store.add("earlier_groups", [{"earlier": old, "error_group": new} for old, new in links])
    patterns = dict(map(tuple, store.tuples(_PATTERNS)))
    renamed = {old: new for old, new in renames(successors).items() if old in patterns}
    patterns = {new: patterns[old] for old, new in renamed.items()} | patterns
    patterns |= {part.error_group: part.pattern for part in regrouping.parts() if part.pattern}
    groups = _merged(store, "error_groups", "id", renamed)
    store.add("error_groups", [row | {"pattern": patterns[row["id"]]} for row in groups])
    store.add("error_queues", _merged(store, "error_queues", "error_group", renamed))
    for done in range(0, len(renamed), _GROUPS_PER_STATEMENT):
        log.info("Upgrading ClickHouse: regrouped %d of %d error groups.", done, len(renamed))
        old = list(renamed)[done : done + _GROUPS_PER_STATEMENT]
        new = [renamed[group] for group in old]
        for table in ("jobs", "attempts", "unfinished"):
            store.execute(f"alter table {store.stored(table)} {_RENAMING}", old=old, new=new)
    for table in ("error_aliases_local", "error_aliases"):
        store.execute(f"drop table if exists {table} {store.on_cluster}")


def _read(store: ClickHouse) -> Regrouping:
    regrouping = Regrouping()
    for table, throws in (("jobs", "attempts - (state != 'Failed')"), ("unfinished", "attempts")):
        log.info("Upgrading ClickHouse: reading the errors in %s.", table)
        for group, queue, error, stacks, count, payload in store.stream(
            _JOBS.format(throws, table)
        ):
            regrouping.add(group, queue, error, own_stack(error, stacks, count), payload)
    log.info("Upgrading ClickHouse: reading the errors in attempts.")
    for sql in (_ATTEMPTS, _SAMPLES):
        for row in store.stream(sql):
            regrouping.add_if_new(*row)
    return regrouping


def _merged(
    store: ClickHouse, table: str, column: str, renamed: dict[str, str]
) -> list[dict[str, Any]]:
    """The next version of each row that gains errors: their latest row, as old as their first."""
    merged: dict[object, dict[str, Any]] = {}
    gaining = set(renamed.values())
    for row in store.rows(f"select * from {table} final order by last_seen"):
        if (group := renamed.get(row[column], row[column])) in gaining:
            earlier = merged.get(key := (group, row["file"], row.get("queue")), row)
            merged[key] = row | {
                column: group,
                "first_seen": min(row["first_seen"], earlier["first_seen"]),
                "version": max(row["version"] + 1, earlier["version"]),
            }
    return list(merged.values())
