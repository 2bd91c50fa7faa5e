"""What every chart over time marks: incidents, deploys, and gaps in the history."""

from typing import NamedTuple

from collector.core.clock import now_ms
from collector.history import History
from collector.history.statement import unrepaired
from datasette_plugins.console.parts.page_url import PageUrl
from datasette_plugins.console.parts.pages import link
from datasette_plugins.site import Site

_MOST_OF_A_KIND = 50


class Mark(NamedTuple):
    label: str
    look: str  # A CSS class that gives the colour.
    from_ms: int
    to_ms: int | None = None  # Without it the mark is a moment, which is drawn as a line.
    url: PageUrl | None = None


def chart_marks(site: Site, history: History, here: PageUrl) -> list[Mark]:
    """Those of the page's instances, queues and time range."""
    filters = here.filters("instance", "queue", "since_ms", "until_ms")
    marks = [
        Mark(
            f"{row['queue']}: {row['description']}".removeprefix(": "),
            "failed",
            row["started_at"],
            row["ended_at"] or now_ms(),
            link(site, "/incident", id=row["incident_id"]),
        )
        for row in history.incidents.search(filters, _MOST_OF_A_KIND).rows
    ]
    marks += [
        Mark(f"A gap in the history of {gap['queue']}", "recovered", gap["from_ms"], gap["to_ms"])
        for gap in unrepaired(history.coverage.gaps(filters).rows)[:_MOST_OF_A_KIND]
    ]
    marks += [
        Mark(
            f"Deploy {row['name']}",
            "new",
            row["at"],
            url=link(site, "/errors", new_since_ms=row["at"]),
        )
        for row in history.actions.deploys(filters)[:_MOST_OF_A_KIND]
    ]
    return marks
