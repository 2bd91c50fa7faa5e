"""/: what is going on, from the history alone."""

import asyncio
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any

from datasette import Request, Response

from collector.core.clock import HOUR
from collector.history import History
from collector.history.error_groups import MOST_LISTED
from collector.history.statement import read_coverage
from collector.history.statistics import QueueCount
from collector.history.unfinished import RETRY_STATUSES
from collector.model.queues import MAX_QUEUES
from collector.query.filters import Filters
from datasette_plugins.console.parts.figures import figures
from datasette_plugins.console.parts.instances import with_silences
from datasette_plugins.console.parts.page_url import PageUrl
from datasette_plugins.console.parts.pages import Row, Shown, with_time_range
from datasette_plugins.console.search.job_rows import unfinished_rows
from datasette_plugins.site import Site

_RETRYING_SHOWN = 5
_QUEUES_SHOWN = 30


async def overview(site: Site, request: Request) -> Shown | Response:
    if not site.has_history:
        return Response.redirect(site.urls.path("/queues"))
    asked = PageUrl.of("", request)
    here = asked.at(site.urls.path("/"), "since_ms", "until_ms", "instance", "queue")
    here = await site.history.read(partial(with_time_range, here=here))
    # Side by side, since each part mostly waits for its store.
    parts = (partial(read, filters=here.filters()) for read in (_activity, _errors, _coverage))
    activity, errors, coverage = await asyncio.gather(*map(site.history.read, parts))
    found = activity | errors | coverage
    return Shown("overview.html", here=here, asked=asked, **found)


def _activity(history: History, filters: Filters) -> dict[str, Any]:
    steps = history.statistics.finishes_per_step(filters)
    now = Filters(instance=filters.instance, queue=filters.queue)
    retrying = history.statistics.retrying(filters)
    [waits] = history.facets.count_unfinished(now, ("waiting",), ["queue"], MAX_QUEUES).values()
    waiting = {str(row["value"]): row["count"] for row in waits.rows}
    counts = history.statistics.per_queue(filters, steps[0]["step_ms"] if steps else HOUR)
    queues: list[Row] = [
        {**row, **counts.get(row["queue"], QueueCount())._asdict()}
        | {"retrying": retrying.get(row["queue"], 0), "waiting": waiting.get(row["queue"], 0)}
        for row in history.coverage.queues(filters).rows
    ]
    queues.sort(key=_trouble, reverse=True)
    shown = tuple(row["queue"] for row in queues[:_QUEUES_SHOWN])
    return {
        "steps": steps,
        "figures": figures(history, filters, steps),
        "queues": queues,
        "queues_shown": _QUEUES_SHOWN,
        "times": history.statistics.times_per_queue(replace(filters, queue=shown)) if shown else {},
        "problems": history.coverage.unfinished_problems(now),
        "waiting_count": waits.counted,
        "retrying_count": sum(retrying.values()),
        "retrying": unfinished_rows(
            history, replace(now, errored=True), RETRY_STATUSES, _RETRYING_SHOWN
        ),
    }


def _trouble(queue: Row) -> tuple[int, int]:
    return queue["failed"] + queue["retrying"] + queue["waiting"], queue["finished"]


def _errors(history: History, filters: Filters) -> dict[str, Any]:
    groups = history.error_groups.seen(filters, MOST_LISTED).rows
    groups.sort(key=lambda group: max(group["count"], group["failed_attempts"]), reverse=True)
    since = filters.since_ms or 0
    # As on /errors, an error is also new if it has just reached another queue.
    new = [group for group in groups if group["queue_first_seen"] >= since or group["new_in"]]
    back = [group for group in groups if group["status"] == "regressed"]
    new_ids = {group["error_group"] for group in (*new, *back)}
    return {
        "new_errors": sorted(new, key=itemgetter("queue_first_seen"), reverse=True),
        "regressed_errors": back,
        "old_errors": [group for group in groups if group["error_group"] not in new_ids],
    }


def _coverage(history: History, filters: Filters) -> dict[str, Any]:
    return {
        "coverage": read_coverage(history, filters, with_unfinished=True),
        # All of a fleet, whichever are chosen. Those whose latest history is missing come first.
        "instances": sorted(with_silences(history), key=lambda row: not row["silence"]),
    }
