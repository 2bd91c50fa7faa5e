"""The tools that tell what is wrong and why: `incidents`, `errors` and `suspects`."""

from dataclasses import replace
from typing import Annotated

from pydantic import Field

from collector.core.wording import iso
from collector.history import History, incident_stories
from collector.history.error_groups import ErrorGroup
from collector.history.incidents import IncidentRow, compared
from collector.history.statement import read_coverage
from collector.history.suspects import Selection
from collector.query.filters import Filters
from datasette_plugins.history.endpoints import NO_INCIDENT
from datasette_plugins.mcp_server.coverage import watch_notes
from datasette_plugins.mcp_server.reply import Link, Reply, Row, link, more_rows, pick
from datasette_plugins.mcp_server.tool import Listing, Name, Selecting, Since

_DEPLOYS_SHOWN = 5


class Incidents(Listing):
    """What is or was wrong: failures, retry storms, new errors, backlogs, slow runs, absent
    traffic, and stuck jobs, flows, schedulers and queues. Open ones come first, then the newest.
    Start here. `cause` is what stood out among its jobs, and `suspects_arguments` lets `suspects`
    look for more. Give `incident_id` to get one incident with its timeline and what to do."""

    incident_id: Annotated[str, Field(pattern=r"^\d{0,28}$")] = ""
    only_open: bool = False

    def read(self, history: History) -> Reply:
        filters, is_open = self.filters(), self.only_open or None
        if self.incident_id:
            return _one_incident(history, int(self.incident_id), filters)
        found = history.incidents.search(filters, self.limit, self.offset, is_open=is_open)
        notes = watch_notes(history, filters) + more_rows(found)
        if not found.rows:
            notes.append("Failures at a queue's usual rate are no incident. `errors` has them.")
        url = link("/incidents", filters, open=is_open and "true")
        rows = [_incident(row) for row in found.rows]
        return Reply(url, {"incidents": rows} | _decided(history, filters), notes, 500)


def _decided(history: History, filters: Filters) -> Row:
    """The mutes in force, which may be why nothing is listed, and the latest deploys."""
    said = ("instance", "queue", "by")
    deploys = history.actions.deploys(filters)[:_DEPLOYS_SHOWN]
    return pick(
        {},
        mutes=[
            pick(row, "kind", "error_group", "reason", *said, ends_at=row["until"])
            for row in history.actions.mutes(filters)
        ],
        latest_deploys=[pick(row, "name", *said, deployed_at=row["at"]) for row in deploys],
    )


def _one_incident(history: History, id: int, filters: Filters) -> Reply:
    if not (row := incident_stories.detail(history, id, filters.instance)):
        return Reply(link("/incidents"), {}, [NO_INCIDENT])
    timeline = [pick(each, "event", "text", "by", at=iso(each["at"])) for each in row["timeline"]]
    data = {"incident": _incident(row), "timeline": timeline}
    notes = [incident_stories.ADVICE[row["kind"]], *watch_notes(history, filters)]
    return Reply(link("/incident", id=row["incident_id"]), data, notes, 500)


def _incident(row: IncidentRow) -> Row:
    selection, cause, arguments = row["selection"], row["cause"], None
    if compared(row):
        arguments = pick(row, "instance", "queue") | pick(selection, "error_group", "name")
        arguments["since"] = iso(row["started_at"])
        if row["closed_at"]:
            arguments["until"] = iso(row["closed_at"])
        if least := selection.get("min_duration_ms"):
            arguments |= {"selection": "slow", "query": f"duration:>={least}ms"}
    return pick(
        row,
        *("incident_id", "kind", "severity", "instance", "queue", "summary", "jobs"),
        *("started_at", "ended_at", "closed_at", "follows", "deploy", "acknowledged_by"),
        is_open=not row["closed_at"],
        muted=row["muted"] or None,
        cause=cause and pick(cause, "summary", "term"),
        suspects_arguments=arguments,
        url=Link(row["url"]),
    )


class Errors(Listing):
    """Groups of similar errors, the most common first. `failed` counts jobs that failed for good,
    `recovered` those that then completed, and `failed_attempts` every run that threw, also of
    jobs that are still retrying. Pass an `error_group` to `suspects` or `search`."""

    name: Name = ""
    since: Since = "24h"
    only_new: Annotated[bool, Field(description="Only errors not seen before `since`.")] = False

    def read(self, history: History) -> Reply:
        filters = self.filters()
        new_since_ms = filters.since_ms if self.only_new else None
        found = history.error_groups.seen(filters, self.limit, self.offset, new_since_ms)
        notes = more_rows(found) + read_coverage(history, filters, is_empty=not found.rows).texts()
        stories = history.actions.error_stories(filters, [row["error_group"] for row in found.rows])
        deploys = {group: deploy["name"] for group, (_, deploy) in stories.items() if deploy}
        rows = [
            _error_group(row, link("/error", replace(filters, error_group=row["error_group"])))
            | pick({}, came_with_deploy=deploys.get(row["error_group"]))
            for row in found.rows
        ]
        url = link("/errors", filters, new_since_ms=new_since_ms)
        return Reply(url, {"errors": rows}, notes)


def _error_group(row: ErrorGroup, url: Link) -> Row:
    return pick(
        row,
        *("error_group", "sample", "status", "queues", "recovered", "failed_attempts"),
        failed=row["count"] - row["recovered"],
        first_seen=row["queue_first_seen"],
        last_seen=row["queue_last_seen"],
        url=url,
    )


class Suspects(Selecting):
    """The likely cause: the payload fields, worker or payload size that set failed or slow jobs
    apart from others of the same queue, name and time. Only what is statistically significant is
    listed, so an empty list is an answer too. A suspect's `term` finds its jobs in `search`."""

    query: Annotated[str, Field(description="Narrows the jobs, as in `search`.")] = ""
    since: Since = "24h"
    selection: Annotated[
        Selection, Field(description="Jobs of which a run threw, or each name's slowest 5%.")
    ] = "failed"

    def read(self, history: History) -> Reply:
        filters = self.filters()
        found = history.suspects.find(filters, self.selection)
        columns = ("summary", "term", "selected", "selected_total", "others", "others_total")
        rows = [pick(row, *columns) for row in found.rows]
        notes = read_coverage(history, filters, "finishes", is_empty=not rows).texts()
        url = link("/console", filters, errored=self.selection == "failed" and "true")
        return Reply(url, {"suspects": rows}, [found.note, *notes])
