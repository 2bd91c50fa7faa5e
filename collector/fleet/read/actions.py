"""Actions, from the table of that name."""

from collections.abc import Sequence
from zlib import crc32

from collector.fleet.actions import where
from collector.fleet.connection import ClickHouse, in_parameters
from collector.fleet.read import keys
from collector.fleet.read.topic import Topic, scope
from collector.fleet.search.compiler import later_groups
from collector.history.actions import Actions, Incident
from collector.history.error_lives import Place
from collector.history.instances import Instances
from collector.history.mutes import MuteRow
from collector.model.action import Action
from collector.model.keys import LAST_MS
from collector.query.filters import Filters


class ClickHouseActions(Topic, Actions):
    def find(
        self,
        *kinds: str,
        since_ms: int = 0,
        until_ms: int = LAST_MS,
        subjects: Sequence[str] | None = None,
        instances: Instances = None,
    ) -> list[Action]:
        chosen = "kind in {kinds:Array(String)} and at >= {since:Int64} and at < {until:Int64}"
        values: dict[str, object] = {"kinds": list(kinds), "since": since_ms, "until": until_ms}
        if instances:
            chosen += " and instance in {instances:Array(String)}"
            values["instances"] = ["", *instances]
        if subjects is None:
            return where(self._store, chosen, **values)
        # As numbers, since a parameter's size is limited and a subject's is not.
        chosen += " and CRC32(subject) in {sums:Array(UInt32)}"
        wanted = set(subjects)
        parts = in_parameters(list({crc32(subject.encode()) for subject in wanted}))
        found = [a for sums in parts for a in where(self._store, chosen, sums=sums, **values)]
        return sorted((a for a in found if a.subject in wanted), key=lambda a: (a.at, a.id))

    def mutes(self, filters: Filters) -> list[MuteRow]:
        """Without those of a retired instance, whose INCIDENTS_SILENCE nobody could end."""
        found = super().mutes(filters)
        has_own = any("instance" in row for row in found)
        present = self._store.tuples("select instance from instances") if has_own else ()
        return [row for row in found if row.get("instance") in (None, *(n for (n,) in present))]

    def places(self, groups: Sequence[str], filters: Filters) -> list[Place]:
        sql = f"""select error_group, instance, queue, min(first_seen), max(last_seen)
        from error_queues final where error_group in :ids and {scope(filters, "queue")}
        group by all"""
        parts = (self._tuples(sql, filters, ids=ids) for ids in in_parameters(groups))
        return [Place(*row) for rows in parts for row in rows]

    def successors(self, error_group: str) -> list[str]:
        return sorted(id for (id,) in self._tuples(later_groups(":id"), Filters(), id=error_group))

    def subject_of(self, incident: Incident) -> str:
        in_file, _ = keys.split(int(incident["incident_id"]))
        return super().subject_of({**incident, "incident_id": in_file})


class WithActions(Topic):
    def __init__(self, store: ClickHouse) -> None:
        super().__init__(store)
        self.actions: Actions = ClickHouseActions(store)
