"""/error: one error group, with its trend, where it is thrown, a stack and its jobs."""

import json
from collections import Counter
from dataclasses import replace
from typing import Any

from datasette import Response

from collector.grouping.stacks import own_stack
from collector.history import History
from collector.history.error_groups import is_counted_by_attempts, trend_steps
from collector.history.page import Page
from collector.history.statement import read_coverage
from collector.history.unfinished import RETRY_STATUSES
from collector.model.record import FAILED
from collector.query.filters import Filters
from collector.query.search import from_filters
from datasette_plugins.console.parts.display import is_stack
from datasette_plugins.console.parts.page_url import PageUrl
from datasette_plugins.console.parts.pages import Row, Shown, with_time_range
from datasette_plugins.console.search.job_rows import job_rows, unfinished_rows
from datasette_plugins.refusal import Refusal
from datasette_plugins.site import Site

PARAMETERS = ("error_group", "instance", "queue", "name", "since_ms", "until_ms")
_COUNTED = 1000  # Names and workers are counted among so many of the newest throws.
_VALUES_SHOWN = 8
_JOBS_SHOWN = 10


def error_group(site: Site, history: History, here: PageUrl) -> Shown | Response:
    here = with_time_range(history, here)
    filters = here.filters()
    if not (id := filters.error_group):
        return Response.redirect(str(here.at(site.urls.path("/errors"), *PARAMETERS[1:])))
    if (pattern := history.error_groups.pattern(id)) is None:
        raise Refusal(404, "No error group has this id. It may have expired. See the Errors page.")
    group = next(iter(history.error_groups.seen(filters, 1).rows), None)
    attempts = history.attempts.search(filters, _COUNTED)
    finishes = history.finishes.keys(from_filters(filters), _COUNTED + 1)
    by_attempts = bool(group and is_counted_by_attempts(group))
    sample: Page[Any] = attempts if by_attempts else _throws_of_finishes(history, finishes)
    now = replace(filters, since_ms=None, until_ms=None)
    times = history.error_groups.trend_times(filters)
    return Shown(
        "error_group.html",
        here=here,
        pattern=pattern,
        group=group,
        story=history.actions.error_stories(now, [id]).get(id),
        coverage=read_coverage(history, filters, with_unfinished=True),
        by_attempts=by_attempts,
        times=times,
        trend=trend_steps(group, times),
        sightings=history.error_groups.sightings(id, filters.instance),
        sample=sample,
        spread={field: _most_common(sample, field) for field in ("name", "worker")},
        stack=_newest_stack(history, attempts.rows, finishes[:_JOBS_SHOWN]),
        retrying=unfinished_rows(history, now, RETRY_STATUSES, _JOBS_SHOWN),
        finishes=job_rows(history, finishes[:_JOBS_SHOWN], Filters()),
    )


def _throws_of_finishes(history: History, keys: list[int]) -> Page[Row]:
    rows = history.finishes.table.read(("name", "worker", "state"), keys).values()
    # A job that recovered names the worker that completed it, not the one where it threw.
    throws = [row if row["state"] == FAILED else row | {"worker": None} for row in rows]
    return Page.of(throws, _COUNTED)


def _most_common(throws: Page[Any], field: str) -> list[tuple[str, int]]:
    values = (row[field] for row in throws.rows if row[field] is not None)
    return Counter(values).most_common(_VALUES_SHOWN)


def _newest_stack(history: History, attempts: list[Any], finishes: list[int]) -> Row | None:
    """The newest attempt that has a `stack`, or else the newest such finish."""
    attempt = history.attempts.newest_with_stack([int(row["key"]) for row in attempts])
    if attempt and is_stack(attempt["stack"]):
        return dict(attempt)
    for key in finishes:
        if job := history.finishes.get(None, record=key):
            throws = job["attempts"] - (job["state"] != FAILED)
            text = own_stack(job["last_error"], json.dumps(job["stacktrace"] or []), throws)
            if is_stack(text):
                return {**job, "stack": text}
    return None
