"""The part of the migration to format 2 that gives stored errors today's groups.

It may be repeated. The server rewrites the rows in the background, and until it has done so they
are listed under their earlier groups, whose own rows are therefore left to expire.
"""

import logging

from collector.fleet.connection import ClickHouse
from collector.grouping.stacks import own_stack
from collector.store.migrations.format_3.regrouping import Regrouping, renames

log = logging.getLogger(__name__)

# ClickHouse takes at most 128 KiB in one parameter.
_GROUPS_PER_STATEMENT = 2000
_PATTERNS_PER_STATEMENT = 50
# A fleet may hold billions of errors, so some of each group and queue stand for the others.
_SOME = "where error_group != '' limit 1 by error_group, queue, cityHash64({}) % 500"
_JOBS = f"""
select error_group, queue, last_error, stacktrace, {{}}, leftUTF8(data, 16384) from {{}}
{_SOME.format("last_error, stacktrace")}
"""
_ATTEMPTS = f"select error_group, queue, error, stack, '' from attempts {_SOME.format('error')}"
_SAMPLES = "select error_group, queue, sample, '', '' from error_queues final where sample != ''"
_LINKS = """
select distinct alias, error_group from error_aliases
where kind = 'released' and error_group global in (select id from error_groups)
"""
_NEW = "transform({0}, {{old:Array(String)}}, {{new:Array(String)}}, toString({0}))"
_IS_OLD = "in {old:Array(String)}"
_MERGED = """
insert into {table} (instance, file, claim, version, {key}, first_seen, last_seen, sample, {more})
select any(instance), file, max(claim), max(version) + 1, {new} as today, min(first_seen),
  max(last_seen), argMax(sample, last_seen), {value}
from {table} final where today in {{new:Array(String)}} group by file, today {by}
"""
_GROUPS = _MERGED.format(
    table="error_groups",
    key="id",
    new=_NEW.format("id"),
    more="pattern",
    value="transform(today, {new:Array(String)}, {patterns:Array(String)}, max(pattern))",
    by="",
)
_QUEUES = _MERGED.format(
    table="error_queues",
    key="error_group",
    new=_NEW.format("error_group"),
    more="queue",
    value="queue",
    by=", queue",
)


def migrate(store: ClickHouse) -> None:
    if ("error_aliases",) not in map(tuple, store.tuples("show tables")):
        return
    regrouping = _read(store)
    successors = regrouping.successors((old, new) for old, new in store.tuples(_LINKS))
    links = ((old, new) for old, groups in successors.items() for new in groups - {old})
    store.add("earlier_groups", [{"earlier": old, "error_group": new} for old, new in links])
    patterns = dict(
        map(tuple, store.tuples("select id, max(pattern) from error_groups group by id"))
    )
    renamed = [(old, new) for old, new in renames(successors).items() if old in patterns]
    patterns = {new: patterns[old] for old, new in renamed} | patterns
    patterns |= {part.error_group: part.pattern for part in regrouping.parts() if part.pattern}
    for done in range(0, len(renamed), _GROUPS_PER_STATEMENT):
        log.info("Upgrading ClickHouse: regrouped %d of %d error groups.", done, len(renamed))
        old, new = map(list, zip(*renamed[done : done + _GROUPS_PER_STATEMENT], strict=True))
        _rename(store, old, new, [patterns[group] for group in new])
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


def _rename(store: ClickHouse, old: list[str], new: list[str], patterns: list[str]) -> None:
    for start in range(0, len(old), _PATTERNS_PER_STATEMENT):
        some = slice(start, start + _PATTERNS_PER_STATEMENT)
        store.execute(_GROUPS, old=old[some], new=new[some], patterns=patterns[some])
    store.execute(_QUEUES, old=old, new=new)
    for table in ("jobs", "attempts", "unfinished"):
        store.execute(
            f"alter table {store.stored(table)} update error_group = {_NEW.format('error_group')}"
            f" where error_group {_IS_OLD} settings mutations_sync = 0, alter_sync = 0",
            old=old,
            new=new,
        )
