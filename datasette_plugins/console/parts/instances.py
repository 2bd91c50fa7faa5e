"""A fleet's instances on every page: which there are, which are silent, and whose a flow is."""

from collections.abc import Mapping
from typing import Any
from weakref import WeakKeyDictionary

from datasette import Request

from collector.history import History
from collector.history.instances import Silence
from collector.query.filters import Filters
from datasette_plugins.console.parts.display import own_instance
from datasette_plugins.console.parts.page_url import PageUrl
from datasette_plugins.console.parts.pages import url_of
from datasette_plugins.history.pools import REQUEST, RequestContext
from datasette_plugins.refusal import Refusal
from datasette_plugins.site import Site

_OF_ONE_INSTANCE = ("/job", "/flow")
_READ: WeakKeyDictionary[RequestContext, dict[str, Silence | None]] = WeakKeyDictionary()


async def silences(site: Site) -> dict[str, Silence | None]:
    """Every instance with its silence, if any. It is read once, however many rows ask."""
    if not site.is_fleet:
        return {}
    if (request := REQUEST.get()) not in _READ:
        try:
            rows = await site.history.read(with_silences)
        except Refusal:  # The page says why, if it needs the history at all.
            rows = []
        _READ[request] = {row["instance"]: row["silence"] for row in rows}
    return _READ[request]


def with_silences(history: History) -> list[dict[str, Any]]:
    silent = {silence.instance: silence for silence in history.coverage.silent(Filters())}
    return [{**row, "silence": silent.get(row["instance"])} for row in history.coverage.instances()]


def page_for_any_instance(site: Site, request: Request) -> PageUrl:
    """Where choosing an instance leads. A job or a flow is not in another, so that is the list."""
    if request.path in _OF_ONE_INSTANCE:
        return PageUrl(site.urls.path("/console"))
    return url_of(site, request).replace(offset=None)


def instances_of_relatives(history: History, job: Mapping[str, Any]) -> dict[str, str | None]:
    """The filters for a job's parent and its flow. None is any instance.

    Regions have the same queues and unrelated jobs, while collectors that divide one Redis have
    different queues and share its flows.
    """
    if not (own := own_instance(job)):
        return {"parent_instance": None, "flow_instance": None}
    names = {row["instance"] for row in history.coverage.instances()} - {job["instance"]}
    elsewhere = history.coverage.starts(tuple(names)).keys() if names else ()
    here = history.coverage.starts((job["instance"],))
    parent, root = ((job[name] or job)["queue"] for name in ("parent", "root"))
    is_regional = root in here and (root in elsewhere or job["queue"] in elsewhere)
    return {
        "parent_instance": own if parent in here or parent not in elsewhere else None,
        "flow_instance": own if is_regional else None,
    }
