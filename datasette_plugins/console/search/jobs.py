"""/console: a search's matches, with facets, or the reasons why there may be none."""

from typing import Any

from collector.history import History
from collector.history.budget import ASIDE_SECONDS, LONGEST_SECONDS, Budget
from collector.history.finishes import WINDOW_SIZE
from collector.history.statement import read_coverage
from collector.model.record import COMPLETED
from collector.query.filters import PARAMETERS, STATUSES, FilterError
from collector.query.query_text import looser
from datasette_plugins.console.parts.page_url import PageUrl
from datasette_plugins.console.parts.pages import Shown
from datasette_plugins.console.search import facets, result_window
from datasette_plugins.console.search.histogram import histogram
from datasette_plugins.console.search.job_rows import above_finishes, job_rows, unfinished_rows
from datasette_plugins.console.search.search import id_search, parse_search
from datasette_plugins.console.search.search_box import requires, with_term, without_term
from datasette_plugins.console.search.suggestions import suggest
from datasette_plugins.site import Site

_PAGE = 50
_OF_ONE_ID = 10
_RECOVERED = "is:recovered"


def jobs(site: Site, history: History, asked: PageUrl) -> Shown:
    here = result_window.search_url(asked)
    if here.get("status"):
        return _unfinished(site, history, here)
    return _finishes(site, history, here, waits=bool(asked.get("_wait")))


def _unfinished(site: Site, history: History, here: PageUrl) -> Shown:
    filters, statuses = here.filters(), here.parameter("status")
    taken = [name for name in PARAMETERS if name not in ("state", "min_duration_ms")]
    for name, _ in here.pairs:
        if name not in (*taken, "status") and name[:1] != "_":
            raise FilterError(
                f"{name[:80]!r} is no filter of unfinished jobs. Use {', '.join(taken)}."
            )
    size, before, budget = page_size(here), here.parameter("_next"), Budget(LONGEST_SECONDS)
    return Shown(
        "jobs_unfinished.html",
        here=here,
        unfinished=unfinished_rows(history, filters, statuses, size, before, budget),
        stop=budget.stop,
        coverage=read_coverage(history, filters, "unfinished"),
        counts=facets.count_unfinished(history, here, statuses, is_fleet=site.is_fleet),
        statuses=statuses,
        all_statuses=STATUSES,
    )


def _finishes(site: Site, history: History, here: PageUrl, *, waits: bool) -> Shown:
    filters, size = here.filters(), page_size(here)
    seconds = LONGEST_SECONDS if waits else result_window.SEARCH_SECONDS
    window = result_window.find(history, here, seconds)
    keys, next_page = result_window.page_of_window(history, here, window, size)
    by_id = id_search(filters)
    # The job with exactly this id leads the first page, and is left out where it would else stand.
    own = history.finishes.keys(parse_search(history, here, by_id), _OF_ONE_ID) if by_id else []
    if not here.get("_next") or not set(keys) <= set(own):  # No page may end up empty.
        keys = ([] if here.get("_next") else own) + [key for key in keys if key not in own]
    aside = Budget(ASIDE_SECONDS)
    found: dict[str, Any] = {
        "window": window,
        "rows": job_rows(history, keys, filters),
        "exact_id": by_id and by_id.id,
        "unfinished": above_finishes(history, here, aside),
        "unfinished_stop": aside.stop,
        "next_page": next_page,
        "whole_search": PageUrl(here.path, (*here.pairs, ("_wait", "1"))),
    }
    found["coverage"] = coverage = read_coverage(
        history,
        filters,
        "finishes",
        with_unfinished=found["unfinished"] is not None,
        is_empty=not (found["rows"] or window.is_partial),
        has_other_filters=bool(here.column_filters()),
    )
    if (filters.state, filters.errored) == (COMPLETED, True) or requires(here, _RECOVERED):
        # These show no error, and may belong in this list all the same.
        url = without_term(here, _RECOVERED).replace(state=COMPLETED, errored="false")
        url = with_term(url, "is:uncertain")
        found["uncertain"] = url, result_window.find(history, url, seconds)
    if found["rows"]:
        has_time = waits and not window.is_partial
        found["counts"] = facets.count(
            history, here, window, waits=has_time, is_fleet=site.is_fleet
        )
        found["histogram"] = histogram(history, here, window)
        found["columns"] = facets.columns(history, here, keys)
    elif coverage.is_empty:
        queues = history.coverage.followed_queues(filters.instance)
        found["suggestion"] = suggest(site, here, queues)
        found["looser"] = filters.query and looser(filters.query)
    found["unfinished_url"] = here.at(here.path, *PARAMETERS).replace(
        status="All", state=None, min_duration_ms=None
    )
    return Shown("jobs.html", here=here, waits=waits, window_size=WINDOW_SIZE, **found)


def page_size(here: PageUrl) -> int:
    text = here.get("_size", str(_PAGE)).strip().lstrip("+0")
    if text == "max":
        return WINDOW_SIZE
    if not (text.isdecimal() and len(text) < 10 and 0 < int(text) <= WINDOW_SIZE):
        raise FilterError(f"_size takes a number of rows from 1 to {WINDOW_SIZE}, or max.")
    return int(text)
