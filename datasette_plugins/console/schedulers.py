"""/schedulers: job schedulers and repeatable jobs, and whether they still run."""

from collector.history import History
from collector.history.schedulers import STATUSES
from datasette_plugins.console.incidents import Watch
from datasette_plugins.console.parts.page_url import PageUrl
from datasette_plugins.console.parts.pages import Shown

PARAMETERS = ("instance", "queue", "name", "status", "offset")
_PAGE = 50


def schedulers(history: History, here: PageUrl) -> Shown:
    filters, offset = here.filters(), here.parameter("offset") or 0
    wanted = here.parameter("status", "scheduler_status")
    return Shown(
        "schedulers.html",
        here=here.replace(offset=None),
        watch=Watch.of(history, filters),
        found=history.schedulers.search(filters, _PAGE, offset, wanted),
        offset=offset,
        statuses=STATUSES,
        wanted=wanted or (),
    )
