"""/attempts: the runs that threw or stalled, newest first."""

from collector.history import History
from collector.history.budget import LONGEST_SECONDS, Budget
from collector.history.statement import read_coverage
from datasette_plugins.console.parts.page_url import PageUrl
from datasette_plugins.console.parts.pages import Shown

PARAMETERS = (
    *("q", "query", "id", "instance", "queue", "name", "worker", "error_group", "trace_id"),
    *("since_ms", "until_ms", "_next"),
)
_PAGE = 50


def attempts(history: History, here: PageUrl) -> Shown:
    filters, budget = here.filters(), Budget(LONGEST_SECONDS)
    found = history.attempts.search(filters, _PAGE, here.parameter("_next"), budget)
    coverage = read_coverage(history, filters, "attempts")
    return Shown("attempts.html", found=found, stop=budget.stop, coverage=coverage)
