"""/job: one job, finished or not, opening on its error."""

import math
from typing import Any
from urllib.parse import parse_qsl

from datasette import Request

from collector.core.clock import now_ms
from collector.history import History
from collector.history.finishes import JobDetail, SearchRow
from collector.history.replays import original_of, replay_of
from collector.history.statement import read_coverage
from collector.history.unfinished import UnfinishedDetail
from collector.model.record import FAILED, OPEN_STATUSES, storable
from collector.query.filters import PARAMETERS, Filters
from collector.query.query_text import bare_id
from collector.query.search import from_filters
from datasette_plugins.console.parts import timeline
from datasette_plugins.console.parts.instances import instances_of_relatives
from datasette_plugins.console.parts.job_address import Address, find
from datasette_plugins.console.parts.page_url import PageUrl
from datasette_plugins.console.parts.pages import Row, Shown
from datasette_plugins.site import Site

_MOST_ATTEMPTS = 100
_MOST_FINISHES = 51  # Its own, and as many others as /v1 lists.
_MOST_ROWS = 1000


def job(history: History, here: PageUrl) -> Shown:
    address = Address.of(here)
    found: Any = find(history, address)
    if not found:
        return Shown(
            "job_missing.html",
            404,
            queue=storable(here.get("queue")),
            id=address.filters.id or "",
            instances=address.filters.instance,
            coverage=read_coverage(
                history, address.filters, "finishes", with_unfinished=True, is_empty=True
            ),
            is_by_time=bool(address.created_at or address.at or address.attempt),
        )
    may_be_several = "instance" in found and address.record is None and address.key is None
    if may_be_several and len(choices := instances_with(history, address.filters)) > 1:
        return Shown("job_choices.html", choices=choices)
    template = "job_unfinished.html" if "status" in found else "job.html"
    is_guess = address.record is None and not address.filters.queue
    return Shown(template, is_guess=is_guess, **_story(history, found))


def instances_with(history: History, filters: Filters) -> dict[str, Row]:
    """In a fleet, the instances that have a job with this id, each with a row to know it by."""
    rows: list[Any] = history.unfinished.previews(
        history.unfinished.keys(filters, None, _MOST_ROWS), 0
    )
    rows += history.finishes.search(filters, _MOST_ROWS).rows
    return dict(sorted({row["instance"]: row for row in reversed(rows)}.items()))


def list_before(site: Site, request: Request, id: str) -> PageUrl:
    """The list that led here, which the job's values narrow. A search for this id is dropped."""
    before, _, query = request.headers.get("referer", "").partition("?")
    is_list = before.endswith(("/console", "/attempts", "/error"))
    pairs = tuple(parse_qsl(query)) if is_list else ()
    search = PageUrl("", pairs).at(site.urls.path("/console"), *PARAMETERS).replace(id=None)
    return search.replace(query=None) if bare_id(search.get("query")) == id else search


def _story(history: History, job: Any) -> dict[str, Any]:
    """What else the history knows of a JobDetail or an UnfinishedDetail."""
    queue, id, instance = job["queue"], job["id"], job.get("instance")
    is_finish, ended_at = "record" in job, job.get("finished_at", math.inf)
    keys = history.finishes.keys(from_filters(same_job(job)), _MOST_FINISHES)
    others = [
        row for row in history.finishes.previews(keys, 0) if row["record"] != job.get("record")
    ]
    later = [row for row in others if row["finished_at"] > ended_at]
    failures = (row for row in others if row not in later and _is_failure_of(job, row))
    open_keys = history.unfinished.keys(same_job(job), OPEN_STATUSES, 1) if is_finish else []
    attempts = history.attempts.of_job(queue, id, job["created_at"], _MOST_ATTEMPTS, instance)
    # The attempts of a manual retry belong on its own page.
    last_ms = ended_at + 1 if job.get("state") == FAILED and (later or open_keys) else math.inf
    until_ms = job.get("finished_at") or now_ms()
    has_children = history.flows.has_children(job["trace_id"], (queue, id), until_ms, instance)
    return {
        "job": {**job, **instances_of_relatives(history, job)},
        "is_open": job.get("status") in OPEN_STATUSES,
        "attempts": [row for row in attempts.rows if row["ended_at"] <= last_ms],
        "has_more_attempts": attempts.has_more,
        "has_children": has_children,
        "spans": timeline.spans(job, has_children=has_children),
        "others": others,
        "later": next(iter(later), None),
        "earlier_failure": next(failures, None),
        "reopened": next(iter(history.unfinished.previews(open_keys, 0)), None),
        "original": original_of(history, job),
        "replay": is_finish and replay_of(history.actions, job),
        "dropped": history.unfinished.dropped_for([job])[0],
    }


def same_job(job: JobDetail | UnfinishedDetail) -> Filters:
    """The search for this job's rows. Other queues and instances have unrelated jobs of its id."""
    instance = job.get("instance")
    return Filters(id=job["id"], queue=(job["queue"],), instance=(instance,) if instance else None)


def _is_failure_of(job: JobDetail | UnfinishedDetail, finish: SearchRow) -> bool:
    return bool(finish["state"] == FAILED and 0 < finish["created_at"] == job["created_at"])
