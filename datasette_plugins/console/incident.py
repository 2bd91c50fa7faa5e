"""/incident: one incident, with its charts, cause, jobs and timeline, and as Markdown."""

import re
from dataclasses import replace
from functools import partial
from typing import Any

from datasette import Request, Response

from collector.core.clock import MINUTE, now_ms
from collector.core.wording import iso, show_duration
from collector.history import History, incident_stories
from collector.history.error_groups import trend_steps
from collector.history.incident_stories import ADVICE, IncidentDetail, size
from collector.history.incidents import job_filters
from collector.model.incident_wording import period
from collector.query.filters import Filters
from collector.query.search import from_filters
from datasette_plugins.console.incidents import Watch
from datasette_plugins.console.parts.display import in_words
from datasette_plugins.console.parts.page_url import PageUrl
from datasette_plugins.console.parts.pages import Row, Shown, link
from datasette_plugins.console.search.job_rows import job_rows, unfinished_rows
from datasette_plugins.refusal import Refusal
from datasette_plugins.site import Site

PARAMETERS = ("id", "instance")
_JOBS_SHOWN = 5
_LEAST_MARGIN = 10 * MINUTE  # So much of the time before and after shows what is usual.
_MARKDOWN_SIGNS = re.compile(r"[\\`*_\[\]<>|~&]")


def incident(site: Site, history: History, here: PageUrl) -> Shown | Response:
    if (id := here.parameter("id", "incident_id")) is None:
        return Response.redirect(str(link(site, "/incidents")))
    if not (row := incident_stories.detail(history, id, here.filters("instance").instance)):
        raise Refusal(404, "No incident has this id. It may have expired. See the Incidents page.")
    jobs = link(site, "/console", **{"instance": None} | job_filters(row))
    start, end = row["started_at"], row["ended_at"] or now_ms()
    margin = max(_LEAST_MARGIN, (end - start) // 2)
    until = end + margin if end + margin < now_ms() else None
    around = jobs.at(jobs.path, "instance", "queue")
    around = around.replace(since_ms=start - margin, until_ms=until)
    filters, group = around.filters(), row["selection"].get("error_group")
    return Shown(
        "incident.html",
        incident=row,
        jobs=jobs,
        around=around,
        lasted=end - start,
        advice=ADVICE[row["kind"]],
        peak=size(row),
        markdown=partial(_markdown, site, row),
        watch=Watch.of(history, filters),
        steps=history.statistics.timeseries(filters).rows,
        throws=group and _throws(history, replace(filters, error_group=group)),
        # Without a selection, a queue's jobs say nothing about its incident.
        **(_jobs(history, row, jobs) if row["selection"] else {}),
    )


def _jobs(history: History, row: IncidentDetail, jobs: PageUrl) -> dict[str, Any]:
    filters, statuses = jobs.filters(), jobs.parameter("status")
    keys = [] if statuses else history.finishes.keys(from_filters(filters), _JOBS_SHOWN)
    found: dict[str, Any] = {"finishes": job_rows(history, keys, Filters())}
    if not (row["closed_at"] or filters.min_duration_ms):
        found["unfinished"] = unfinished_rows(history, filters, statuses, _JOBS_SHOWN)
    return found


def _throws(history: History, filters: Filters) -> list[Row]:
    """A chart of finishes would miss a storm, in which no job has finished yet."""
    group = next(iter(history.error_groups.seen(filters, 1).rows), None)
    return trend_steps(group, history.error_groups.trend_times(filters))


def _markdown(site: Site, row: IncidentDetail, request: Request) -> str:
    """For a post-mortem, so its times are in UTC."""

    def plain(text: str) -> str:
        return _MARKDOWN_SIGNS.sub(r"\\\g<0>", " ".join(text.split()))

    start, end = row["started_at"], row["ended_at"]
    facts = {
        "What": row["description"],
        "When": period(start, end) + (f" ({show_duration(end - start)})" if end else ""),
        "Instance": row.get("instance"),
        "Severity": row["severity"],
        "Peak": row["jobs"] and size(row),
        "What stood out": row["cause"] and row["cause"]["summary"],
        "Deploy before it": row["deploy"],
    }
    address = site.absolute_url(request, str(link(site, "/incident", id=row["incident_id"])))
    place = f" in {plain(row['queue'])}" if row["queue"] else ""
    lines = [f"# {in_words(row['kind'])}{place}", ""]
    lines += [f"- **{name}:** {plain(str(value))}" for name, value in facts.items() if value]
    lines += [f"- **Incident:** <{address}>", "", "## Timeline", ""]
    for entry in row["timeline"]:
        by = f" ({plain(entry['by'])})" if entry["by"] else ""
        lines.append(f"- {iso(entry['at'])[:19].replace('T', ' ')} UTC: {plain(entry['text'])}{by}")
    return "\n".join([*lines, ""])
