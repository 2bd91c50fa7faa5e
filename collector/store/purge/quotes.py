"""What a purge does to incidents, schedulers and actions, which quote jobs. Both stores use it."""

import re
from collections.abc import Mapping
from typing import Any

import orjson

from collector.model import incident_wording
from collector.model.keys import LAST_MS
from collector.model.queues import is_among
from collector.query import tree
from collector.query.erasure import PURGED, Erasure
from collector.store.database import as_json

Row = Mapping[str, Any]

TABLES = ("incidents", "schedulers", "actions")
_SELECTED_TEXT = ("id", "name", "trace_id", "scheduler_id")


def changes(erasure: Erasure, table: str, row: Row, has_lost_group: bool) -> Row | None:
    """The values that the row's columns must take, or None if it has to go.

    An error group is lost with its last row. Its pattern may hold more than the words asked for.
    """
    if table == "schedulers":  # One that the queue still has is read again.
        return None if erasure.takes_name(row["queue"], row["name"], row["scheduler_id"]) else {}
    if table == "actions":
        return _of_action(erasure, orjson.loads(row["details"]))
    return _of_incident(erasure, row, has_lost_group and row["kind"] != "flow_blocked")


def _of_action(erasure: Erasure, details: dict[str, Any]) -> Row:
    """Only a note and a mute's reason are free text."""
    queues, text = erasure.filters.queue, details.get("text")
    is_in_scope = not queues or any(is_among(queue, details.get("queue")) for queue in queues)
    is_taken = text and is_in_scope and erasure.is_quoted_in(text)
    return {"details": as_json(details | {"text": PURGED})} if is_taken else {}


def _of_incident(erasure: Erasure, row: Row, has_lost_group: bool) -> Row:
    """It keeps our own words, counts and times."""
    wordings = {name: row[name] for name in ("wording", "latest_wording")}
    quoted = incident_wording.quotes("".join(wordings.values()))
    selected = (v for name, v in orjson.loads(row["selection"]).items() if name in _SELECTED_TEXT)
    new: dict[str, str | None] = {}
    if has_lost_group or erasure.takes_name(row["queue"], row["subject"], *quoted, *selected):
        new = {name: re.sub("⟦[^⟧]*⟧", f"⟦{PURGED}⟧", text) for name, text in wordings.items()}
        new |= {"subject": PURGED, "selection": "{}"}
    if has_lost_group or _takes_cause(erasure, row):
        new["cause"] = None
    return new


def _takes_cause(erasure: Erasure, row: Row) -> bool:
    """An incident's cause quotes a field of its jobs and a value."""
    filters = erasure.filters
    if not row["cause"] or row["queue"] not in (filters.queue or [row["queue"]]):
        return False
    if not erasure.has_words:
        # Many jobs share a cause, so it goes with the jobs of its time, and not with just one.
        is_one = filters.id is not None or filters.trace_id is not None
        since, until = filters.since_ms or 0, filters.until_ms or LAST_MS
        is_within: bool = since <= row["seen_at"] and row["started_at"] < until
        return is_within and not (is_one or filters.error_group)
    suspect = orjson.loads(row["cause"])
    field, value = suspect["field"], suspect["value"] or ""
    asked = (term for term in tree.positive_terms(erasure.query) if isinstance(term, tree.AtPath))
    return erasure.is_quoted_in(field, value) or any(term.value == value for term in asked)
