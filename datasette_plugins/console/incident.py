"""/incident: one incident, with its charts, cause, jobs and timeline, and as Markdown."""

import re
from dataclasses import replace
from typing import Any

from datasette import Request, Response

from collector.core.clock import MINUTE, now_ms
from collector.core.wording import iso, show_duration
from collector.history import History, incident_stories
from collector.history.error_groups import trend_steps
from collector.history.incident_stories import ADVICE, IncidentDetail, size
from collector.history.incidents import job_filters
from collector.model.incident_wording import period
from collector.query.filters import Filters, parse_filters, parse_statuses
from collector.query.search import from_filters
from datasette_plugins.console.incidents import Watch
from datasette_plugins.console.parts.display import in_words
from datasette_plugins.console.parts.page_url import PageUrl
from datasette_plugins.console.parts.pages import Row, link, render
from datasette_plugins.console.search import unfinished_rows
from datasette_plugins.console.search.job_rows import job_rows
from datasette_plugins.history import parameters
from datasette_plugins.refusal import Refusal
from datasette_plugins.site import Site

PARAMETERS = ("id", "instance")
_JOBS_SHOWN = 5
_LEAST_MARGIN = 10 * MINUTE  # So much of the time before and after shows what is usual.
_MARKDOWN_SIGNS = re.compile(r"[\\`*_\[\]<>|~&]")


async def incident(site: Site, request: Request) -> Response:
    asked = PageUrl.of("", request)
    if (id := parameters.parse("incident_id", {"incident_id": asked.all("id")})) is None:
        return Response.redirect(str(link(site, "/incidents")))
    instances = asked.at("", "instance").filters().instance
    row = await site.history.read(lambda history: incident_stories.detail(history, id, instances))
    if not row:
        raise Refusal(404, "No incident has this id. It may have expired. See the Incidents page.")
    jobs = link(site, "/console", **{"instance": None} | job_filters(row))
    start, end = row["started_at"], row["ended_at"] or now_ms()
    margin = max(_LEAST_MARGIN, (end - start) // 2)
    until = end + margin if end + margin < now_ms() else None
    around = jobs.at(jobs.path, "instance", "queue").replace(
        since_ms=start - margin, until_ms=until
    )
    found = await site.history.read(lambda history: _read(history, row, around.filters()))
    address = site.absolute_url(request, str(link(site, "/incident", id=row["incident_id"])))
    found |= {"incident": row, "jobs": jobs, "around": around, "lasted": end - start}
    found |= {"advice": ADVICE[row["kind"]], "peak": size(row), "markdown": _markdown(row, address)}
    return await render(site, request, "incident.html", **found)


def _read(history: History, row: IncidentDetail, around: Filters) -> dict[str, Any]:
    found: dict[str, Any] = {"watch": Watch.of(history, around)}
    found["steps"] = history.statistics.timeseries(around).rows
    if group := row["selection"].get("error_group"):
        found["throws"] = _throws(history, replace(around, error_group=group))
    given = job_filters(row)
    # Without a selection, a queue's jobs say nothing about its incident.
    if row["selection"]:
        filters, statuses = parse_filters(given), parse_statuses(given.get("status", "").split())
        if not (row["closed_at"] or filters.min_duration_ms):
            found["unfinished"] = unfinished_rows.by_status(history, filters, statuses, _JOBS_SHOWN)
        keys = [] if statuses else history.finishes.keys(from_filters(filters), _JOBS_SHOWN)
        found["finishes"] = job_rows(history, keys, Filters())
    return found


def _throws(history: History, filters: Filters) -> list[Row]:
    """A chart of finishes would miss a storm, in which no job has finished yet."""
    group = next(iter(history.error_groups.seen(filters, 1).rows), None)
    return trend_steps(group, history.error_groups.trend_times(filters))


def _markdown(row: IncidentDetail, address: str) -> str:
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
    place = f" in {plain(row['queue'])}" if row["queue"] else ""
    lines = [f"# {in_words(row['kind'])}{place}", ""]
    lines += [f"- **{name}:** {plain(str(value))}" for name, value in facts.items() if value]
    lines += [f"- **Incident:** <{address}>", "", "## Timeline", ""]
    for entry in row["timeline"]:
        by = f" ({plain(entry['by'])})" if entry["by"] else ""
        lines.append(f"- {iso(entry['at'])[:19].replace('T', ' ')} UTC: {plain(entry['text'])}{by}")
    return "\n".join([*lines, ""])
