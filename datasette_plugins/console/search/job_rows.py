"""The rows of a list of jobs, each with the search's match in its context."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from markupsafe import Markup

from collector.history import History
from collector.history.budget import ENDLESS, Budget
from collector.history.page import Page
from collector.history.unfinished import RETRY_STATUSES
from collector.model.record import COMPLETED, FAILED
from collector.query.filters import MAX_QUERY_LENGTH, STATUSES, Filters, parse_filters
from collector.query.search import from_filters
from datasette_plugins.console.parts.display import uncoloured
from datasette_plugins.console.parts.job_address import job_address
from datasette_plugins.console.parts.page_url import PageUrl
from datasette_plugins.console.parts.pages import Row, link
from datasette_plugins.console.search.search import id_search
from datasette_plugins.console.search.snippets import Matcher, readable, telling_first
from datasette_plugins.site import Site

_Previews = Callable[[list[int], int], Sequence[Mapping[str, Any]]]

OUTCOME_FILTERS = {
    "completed": {"state": COMPLETED, "errored": None},
    "recovered": {"state": COMPLETED, "errored": "true"},
    "failed": {"state": FAILED, "errored": None},
}
_SHOWN_ABOVE = 10
_OTHER_STATUSES = tuple(status for status in STATUSES if status not in RETRY_STATUSES)
_PREVIEW_LENGTH = 20_000  # The telling fields may follow a long context.
_ERROR_BESIDE_A_MATCH = 44
# The characters of payload, of all rows together, in which a page looks for the words to mark.
_SEARCHED_PER_PAGE = 4_000_000


def job_link(site: Site, row: Mapping[str, Any]) -> PageUrl:
    return link(site, "/job", **job_address(row))


def job_rows(history: History, keys: list[int], search: Filters) -> list[Row]:
    return _rows(history, history.finishes.previews, keys, search)


def newest_rows(history: History, words: str, limit: int) -> list[Row]:
    filters = parse_filters({"q": words[:MAX_QUERY_LENGTH]})
    return job_rows(history, history.finishes.keys(from_filters(filters), limit), filters)


def unfinished_rows(
    history: History,
    filters: Filters,
    statuses: tuple[str, ...] | None,
    size: int,
    before: int | None = None,
    budget: Budget = ENDLESS,
) -> Page[Row]:
    keys = history.unfinished.keys(filters, statuses, size + 1, before, budget)
    return Page(_rows(history, history.unfinished.previews, keys[:size], filters), len(keys) > size)


def above_finishes(history: History, here: PageUrl, budget: Budget) -> Page[Row] | None:
    """A few unfinished jobs, if this is the first page of a search that one could match."""
    filters = here.filters()
    is_for_finishes = here.column_filters() or filters.state or filters.min_duration_ms is not None
    only_time = replace(filters, since_ms=None, until_ms=None).is_empty()
    if is_for_finishes or only_time or here.get("_next"):
        return None
    by_id = id_search(filters)
    keys = history.unfinished.keys(by_id, None, _SHOWN_ABOVE) if by_id else []
    # A backlog must not bury the few jobs that run or retry.
    for statuses in (RETRY_STATUSES, _OTHER_STATUSES):
        if len(keys) <= _SHOWN_ABOVE:
            found = history.unfinished.keys(filters, statuses, _SHOWN_ABOVE + 1, None, budget)
            keys += [key for key in found if key not in keys]
    rows = _rows(history, history.unfinished.previews, keys[:_SHOWN_ABOVE], filters)
    return Page(rows, len(keys) > _SHOWN_ABOVE)


def _rows(history: History, previews: _Previews, keys: list[int], search: Filters) -> list[Row]:
    matcher, share = Matcher(search.q, search.query), _SEARCHED_PER_PAGE // max(len(keys), 1)
    jobs = previews(keys, share if matcher.has_words else min(share, _PREVIEW_LENGTH))
    # A dropped duplicate has no payload to be found by, so it shows beside the job that stayed.
    pairs = zip(jobs, history.unfinished.dropped_for(jobs), strict=True)
    return [_marked(job, matcher) | {"dropped": dropped} for job, dropped in pairs]


def _marked(job: Mapping[str, Any], matcher: Matcher) -> Row:
    error = uncoloured(job["last_error"])
    in_error = matcher.excerpt(error)
    in_data = matcher.excerpt(readable(job["data"])) if matcher.has_words else None
    if not (in_data or in_error) and job["trace_id"] != job["id"]:
        in_data = matcher.excerpt(f"trace: {job['trace_id']}")
    if in_data and len(error) > _ERROR_BESIDE_A_MATCH:
        error = f"{error[:_ERROR_BESIDE_A_MATCH]}…"  # Or it would push the match out of the cell.
    return {
        **job,
        "last_error": uncoloured(job["last_error"]),
        "marked_id": matcher.mark(job["id"]),
        "marked_name": matcher.mark(job["name"]) or Markup("<em>unknown</em>"),
        "marked_error": in_error or matcher.opening(error),
        "marked_data": in_data or matcher.opening(readable(telling_first(job["data"]))),
    }
