"""/job: one job, finished or not, opening on its error."""

from collections.abc import Sequence
from typing import Any
from urllib.parse import parse_qsl

from datasette import Request

from collector.core.clock import now_ms
from collector.history import History
from collector.history.finishes import JobDetail, Preview, SearchRow
from collector.history.replays import original_of, replay_of
from collector.history.statement import read_coverage
from collector.history.unfinished import UnfinishedDetail
from collector.model.record import FAILED, OPEN_STATUSES, storable
from collector.query.filters import PARAMETERS, Filters
from collector.query.query_text import bare_id
from datasette_plugins.console.parts import timeline
from datasette_plugins.console.parts.instances import instances_of_relatives
from datasette_plugins.console.parts.job_address import Address, find
from datasette_plugins.console.parts.page_url import PageUrl
from datasette_plugins.console.parts.pages import Row, Shown
from datasette_plugins.site import Site

_MOST_ATTEMPTS = 100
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
    is_guess = address.record is None and not address.filters.queue
    if "status" in found:
        return Shown("job_unfinished.html", is_guess=is_guess, **_unfinished(history, found))
    return Shown("job.html", is_guess=is_guess, **_finished(history, found))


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


def _finished(history: History, job: JobDetail) -> dict[str, Any]:
    found = _shared(history, job, job["finished_at"])
    same_queue = _in_queue(history, job["other_finishes"], job)
    open_keys = history.unfinished.keys(same_job(job), OPEN_STATUSES, 1)
    later = [other for other in same_queue if other["finished_at"] > job["finished_at"]]
    if job["state"] == FAILED and (later or open_keys):
        # The attempts of a manual retry belong on its own page.
        last_ms = job["finished_at"] + 1
        found["attempts"] = [each for each in found["attempts"] if each["ended_at"] <= last_ms]
    earlier = (other for other in same_queue if other not in later)
    return found | {
        "others": same_queue,
        "replay": replay_of(history.actions, job),
        "later": next(iter(later), None),
        "reopened": next(iter(history.unfinished.previews(open_keys, 0)), None),
        "earlier_failure": next((other for other in earlier if _is_failure_of(job, other)), None),
    }


def _unfinished(history: History, job: UnfinishedDetail) -> dict[str, Any]:
    found = _shared(history, job, now_ms())
    finish = history.finishes.get(job["id"], (job["queue"],), None, same_job(job).instance)
    others = [finish, *finish["other_finishes"]] if finish else []
    return found | {
        "others": _in_queue(history, others, job),
        "earlier_failure": finish if finish and _is_failure_of(job, finish) else None,
        "is_open": job["status"] in OPEN_STATUSES,
    }


def _shared(history: History, job: JobDetail | UnfinishedDetail, until_ms: int) -> dict[str, Any]:
    queue, id, created_at = job["queue"], job["id"], job["created_at"]
    instance = job.get("instance")
    attempts = history.attempts.of_job(queue, id, created_at, _MOST_ATTEMPTS, instance)
    has_children = history.flows.has_children(job["trace_id"], (queue, id), until_ms, instance)
    return {
        "job": {**job, **instances_of_relatives(history, job)},
        "attempts": attempts.rows,
        "has_more_attempts": attempts.has_more,
        "has_children": has_children,
        "spans": timeline.spans(job, has_children=has_children),
        "original": original_of(history, job),
        "dropped": history.unfinished.dropped_for([job])[0],
    }


def same_job(job: JobDetail | UnfinishedDetail) -> Filters:
    """The search for this job's rows. Other queues and instances have unrelated jobs of its id."""
    instance = job.get("instance")
    return Filters(id=job["id"], queue=(job["queue"],), instance=(instance,) if instance else None)


def _in_queue(
    history: History, finishes: Sequence[SearchRow], job: JobDetail | UnfinishedDetail
) -> list[Preview]:
    place = job["queue"], job.get("instance")
    keys = [int(row["record"]) for row in finishes if (row["queue"], row.get("instance")) == place]
    return history.finishes.previews(keys, 0)


def _is_failure_of(job: JobDetail | UnfinishedDetail, finish: SearchRow) -> bool:
    return bool(finish["state"] == FAILED and 0 < finish["created_at"] == job["created_at"])
