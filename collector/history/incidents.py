"""Incidents: what the collector has found to be wrong, now and in the past."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NotRequired, TypedDict, cast
from urllib.parse import quote, urlencode

import orjson

from collector.core.values import ERROR_KINDS, RISE_KINDS
from collector.history.actions import Actions
from collector.history.instances import Instances
from collector.history.page import Page
from collector.history.suspects import Selection, SuspectRow
from collector.model import incident_wording
from collector.query.filters import Filters, exact

Kinds = tuple[str, ...] | None  # None is all.

_MOST_OPEN = 100_000  # In a whole fleet.
_AS_STORED = (
    *("kind", "queue", "subject", "opened_at", "closed_at", "started_at", "seen_at", "jobs"),
    *("error_group", "severity", "deploy", "acknowledged_by"),
)
# The columns, of the same names in both stores, that make an `IncidentRow`.
STORED = (
    *_AS_STORED,
    *("id", "wording", "latest_wording", "selection", "peak_at", "last_at", "follows", "cause"),
    "muted",
)


class IncidentRow(TypedDict):
    kind: str
    queue: str
    subject: str
    summary: str  # The queue, the description and the period in UTC, as one sentence.
    opened_at: int
    closed_at: int | None
    url: str
    started_at: int
    seen_at: int
    jobs: int  # At its peak.
    error_group: str
    incident_id: str
    severity: str
    description: str  # What is wrong now or, once it is closed, what was wrong at its peak.
    peak_at: int | None
    ended_at: int | None
    follows: str | None
    selection: dict[str, str]  # The filters that find its jobs within its queue.
    cause: SuspectRow | None
    deploy: str | None
    acknowledged_by: str | None
    muted: bool
    instance: NotRequired[str]


def incident_row(stored: Mapping[str, Any]) -> IncidentRow:
    """Put a stored incident into words, the same for every store and every reader."""
    row = {name: stored[name] for name in (*_AS_STORED, "instance") if name in stored}
    is_over = row["closed_at"] is not None
    wording = stored["wording"] if is_over else stored["latest_wording"] or stored["wording"]
    row |= {
        "incident_id": str(stored["id"]),
        "description": incident_wording.description(wording, is_over),
        "peak_at": stored["peak_at"] or None,
        "ended_at": max(stored["last_at"], row["started_at"]) if is_over else None,
        "follows": stored["follows"] and str(stored["follows"]),
        "selection": orjson.loads(stored["selection"]),
        "cause": orjson.loads(stored["cause"] or "null"),
        "muted": bool(stored["muted"]),
    }
    told = (row[name] for name in ("queue", "description", "started_at", "ended_at"))
    row["summary"] = incident_wording.summary(*told)
    row["url"] = _url(cast(IncidentRow, row))
    return cast(
        IncidentRow, {name: row[name] for name in IncidentRow.__annotations__ if name in row}
    )


def job_filters(row: IncidentRow) -> dict[str, str]:
    """The parameters that find an incident's jobs, in the console and in /v1."""
    names = {"instance": row.get("instance"), "queue": row["queue"]}
    found = {name: exact(value) for name, value in names.items() if value} | row["selection"]
    if "name" in found:
        found["name"] = exact(found["name"])
    if row["closed_at"]:
        found.pop("status", None)  # The jobs that waited or ran then have finished since.
    # Unfinished jobs may be older than the trouble that holds them up.
    if "status" not in found:
        found.setdefault("since_ms", str(row["started_at"]))
        if row["closed_at"]:
            found["until_ms"] = str(row["closed_at"])
    return found


def _url(row: IncidentRow) -> str:
    """The console's page of its jobs."""
    filters, kind = job_filters(row), row["kind"]

    def page(path: str, *names: str, **more: str) -> str:
        chosen = {name: filters[name] for name in ("instance", *names) if name in filters}
        return f"{path}?{urlencode(more | chosen)}".rstrip("?")

    if not row["queue"]:
        return page("/")
    if kind.startswith("scheduler_"):
        return page("/schedulers", "queue")
    if "trace_id" in filters:
        return page("/flow", "trace_id")
    if "id" in filters:
        return page("/job", queue=row["queue"], id=filters["id"], at=filters["since_ms"])
    # A fleet's console has no live pages.
    if kind in ("queue_stuck", "traffic_stopped") and "instance" not in row:
        return page(f"/queue/{quote(row['queue'], safe='')}")
    return page("/console", *filters)


def has_various_errors(row: IncidentRow) -> bool:
    """No one error leads, so the row's `error_group` holds only a few of the incident's jobs."""
    return row["kind"] in RISE_KINDS and not row["subject"]


def compared(row: IncidentRow) -> Selection | None:
    """Which of its jobs "what stands out" compares with the others, if any."""
    if row["kind"] in ERROR_KINDS:
        return "failed"
    return "slow" if row["kind"] == "slowdown" else None


class Incidents(ABC):
    actions: Actions

    def answered(self, rows: list[IncidentRow]) -> list[IncidentRow]:
        """With what people have just done, which the collector may not have stored yet."""
        answers = zip(rows, self.actions.answers(rows), strict=True)
        answered = [cast(IncidentRow, {**row, **answer}) for row, answer in answers]
        for row in answered:
            row["ended_at"] = row["ended_at"] or (row["closed_at"] and row["seen_at"])
        return answered

    @abstractmethod
    def get(self, id: int, instances: Instances = None) -> IncidentRow | None:
        """A fleet also takes the id that one instance gave it, as that collector's notices do."""

    def search(
        self,
        filters: Filters,
        limit: int,
        offset: int = 0,
        *,
        is_open: bool | None = None,
        kinds: Kinds = None,
    ) -> Page[IncidentRow]:
        """Those of the filters' queues that overlap their time range: open ones, then newest."""
        # All that are stored as open, since someone may have closed any of them.
        first = self.answered(self.stored(filters, True, kinds, _MOST_OPEN, 0).rows)
        first = [row for row in first if is_open in (None, row["closed_at"] is None)]
        first.sort(key=lambda row: row["closed_at"] is not None)
        rows, rest = first[offset : offset + limit + 1], Page[IncidentRow]([])
        if not is_open and len(rows) <= limit:
            skipped = max(offset - len(first), 0)
            rest = self.stored(filters, False, kinds, limit + 1 - len(rows), skipped)
            rows += self.answered(rest.rows)
        return Page(rows[:limit], rest.has_more or len(rows) > limit)

    @abstractmethod
    def stored(
        self, filters: Filters, is_open: bool, kinds: Kinds, limit: int, offset: int
    ) -> Page[IncidentRow]:
        """Those that the collector last left open, or else closed, newest first."""
