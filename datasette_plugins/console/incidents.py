"""/incidents: what is and was wrong. The overview shows the open ones as "Needs attention"."""

from typing import NamedTuple

from collector.core.clock import DAY, MINUTE, SECOND, now_ms
from collector.history import History, incident_stories
from collector.history.incidents import IncidentRow
from collector.history.instances import Silence
from collector.history.page import Page
from collector.history.schedulers import SchedulerRow
from collector.query.filters import Filters
from datasette_plugins.console.parts.page_url import PageUrl
from datasette_plugins.console.parts.pages import Shown

PARAMETERS = ("instance", "queue", "kind", "open", "since_ms", "until_ms", "offset")
_PAGE = 50
_SHOWN_ON_OVERVIEW = 8
_MANY_NEW_ERRORS = 3
_MOST_SCHEDULERS = 200
_SEVERAL_LOOKS_MS = 30 * SECOND


class Watch(NamedTuple):
    """Whether a collector is looking for trouble. Without one, finding none proves nothing."""

    is_current: bool
    last_at: int  # 0 if none ever has.
    silent: list[Silence]

    @classmethod
    def of(cls, history: History, filters: Filters) -> "Watch":
        """It heeds only `instance`."""
        now = Filters(instance=filters.instance)
        last = history.coverage.last_watched_at(now.instance)
        if silent := history.coverage.silent(now):
            return cls(False, min(last, silent[0].complete_to), [s for s in silent if s.instance])
        return cls(last > now_ms() - MINUTE, last, [])

    def has_looked_since(self, time_ms: int) -> bool:
        """Whether a collector has had the time to note what happened after this moment."""
        return self.is_current and self.last_at > time_ms + _SEVERAL_LOOKS_MS


class Attention(NamedTuple):
    watch: Watch
    open: Page[list[IncidentRow]]  # Each list takes one row.
    # Schedulers that do not run and open no incident, since someone may have meant that.
    held: list[SchedulerRow]
    vanished: list[SchedulerRow]


def attention(history: History, here: PageUrl) -> Attention:
    """What is wrong now in the page's queues, whatever its time range."""
    filters = here.filters("instance", "queue")
    overdue, removed = (
        history.schedulers.search(filters, _MOST_SCHEDULERS, statuses=(status,)).rows
        for status in ("overdue", "removed")
    )
    return Attention(
        Watch.of(history, filters),
        _grouped(incident_stories.open_by_harm(history, filters)),
        [row for row in overdue if row["problem"] == "paused"],
        [row for row in removed if (row["removed_at"] or 0) > now_ms() - DAY],
    )


def _grouped(ranked: list[IncidentRow]) -> Page[list[IncidentRow]]:
    """A deploy may bring dozens of new errors, which must not push the rest out of sight."""
    new = [row for row in ranked if row["kind"] == "new_error" and not row["muted"]]
    folded = {row["incident_id"] for row in new} if len(new) >= _MANY_NEW_ERRORS else set()
    groups = [
        new if row["incident_id"] in folded else [row]
        for row in ranked
        if row["incident_id"] not in folded or row is new[0]
    ]
    return Page.of(groups, _SHOWN_ON_OVERVIEW)


def incidents(history: History, here: PageUrl) -> Shown:
    filters, offset = here.filters(), here.parameter("offset") or 0
    is_open, kinds = here.parameter("open"), here.parameter("kind")
    found = history.incidents.search(filters, _PAGE, offset, is_open=is_open, kinds=kinds)
    here, watch = here.replace(offset=None), Watch.of(history, filters)
    return Shown("incidents.html", here=here, watch=watch, found=found, offset=offset)
