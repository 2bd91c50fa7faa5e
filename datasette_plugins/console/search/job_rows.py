"""The rows of a list of jobs, each with the search's match in its context."""

from collections.abc import Mapping, Sequence
from typing import Any

from markupsafe import Markup

from collector.history import History
from collector.model.record import COMPLETED, FAILED
from collector.query.filters import MAX_QUERY_LENGTH, Filters, parse_filters
from collector.query.search import from_filters
from datasette_plugins.console.parts.display import outcome, uncoloured
from datasette_plugins.console.parts.job_address import job_address
from datasette_plugins.console.parts.page_url import PageUrl
from datasette_plugins.console.parts.pages import Row, link
from datasette_plugins.console.search.snippets import Matcher, readable, telling_first
from datasette_plugins.site import Site

OUTCOME_FILTERS = {
    "completed": {"state": COMPLETED, "errored": None},
    "recovered": {"state": COMPLETED, "errored": "true"},
    "failed": {"state": FAILED, "errored": None},
}
_PREVIEW_LENGTH = 20_000  # The telling fields may follow a long context.
_ERROR_BESIDE_A_MATCH = 44
# The characters of payload, of all rows together, in which a page looks for the words to mark.
_SEARCHED_PER_PAGE = 4_000_000


def job_rows(history: History, keys: list[int], search: Filters) -> list[Row]:
    matcher = Matcher(search.q, search.query)
    jobs = history.finishes.previews(keys, preview_length(keys, matcher))
    return [row | {"outcome": outcome(row)} for row in listed(history, jobs, matcher)]


def listed(history: History, jobs: Sequence[Mapping[str, Any]], matcher: Matcher) -> list[Row]:
    """A dropped duplicate has no payload to be found by, so it shows beside the job that stayed."""
    pairs = zip(jobs, history.unfinished.dropped_for(jobs), strict=True)
    return [_marked(job, matcher) | {"dropped": dropped} for job, dropped in pairs]


def job_link(site: Site, row: Mapping[str, Any]) -> PageUrl:
    return link(site, "/job", **job_address(row))


def preview_length(keys: list[int], matcher: Matcher) -> int:
    share = _SEARCHED_PER_PAGE // max(len(keys), 1)
    return share if matcher.has_words else min(share, _PREVIEW_LENGTH)


def newest_rows(history: History, words: str, limit: int) -> list[Row]:
    filters = parse_filters({"q": words[:MAX_QUERY_LENGTH]})
    return job_rows(history, history.finishes.keys(from_filters(filters), limit), filters)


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
