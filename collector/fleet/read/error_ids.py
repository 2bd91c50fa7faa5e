"""The several ids of one error. Rows of format 1 carry its ids, and later rows new ones."""

from collector.fleet.connection import ClickHouse

_GROUPS = "select id from error_groups"
_SUCCESSORS = f"""
select alias as released, min(error_group) as successor from error_aliases
where kind = 'released' and alias global in ({_GROUPS})
group by alias having uniqExact(error_group) = 1 and successor global in ({_GROUPS})
"""
_OTHER_IDS = f"""
select error_group from error_aliases where alias = {{id:String}} and kind in ('released', 'parent')
union all
select released from ({_SUCCESSORS}) where successor = {{id:String}}
"""


def successors(store: ClickHouse) -> dict[str, str]:
    """The released groups whose cause has gone on under one group alone, each with that group."""
    return dict(map(tuple, store.tuples(_SUCCESSORS)))


def ids_of(store: ClickHouse, error_group: str | None) -> list[str] | None:
    """All ids that the filter `error_group` selects, or None if it is not set."""
    if not error_group:
        return None
    return sorted({error_group, *(id for (id,) in store.tuples(_OTHER_IDS, id=error_group))})
