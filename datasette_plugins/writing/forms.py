"""Plugin: the route that the console's forms post to, and what their templates need."""

from functools import partial
from typing import Any

from datasette import Request, Response, hookimpl
from jinja2 import Environment

from collector.core.values import INCIDENT_KINDS
from collector.history import History
from collector.history.mutes import covering
from datasette_plugins.console.parts.page_url import PageUrl
from datasette_plugins.console.parts.pages import Row
from datasette_plugins.refusal import Refusal
from datasette_plugins.site import Site
from datasette_plugins.web import access
from datasette_plugins.web.asgi import local_path
from datasette_plugins.web.visit import visit_of
from datasette_plugins.writing.fields import MAX_TEXT_CHARACTERS
from datasette_plugins.writing.writes import WRITES

_PATH = "/-/write"


@hookimpl  # type: ignore[untyped-decorator]
def register_routes() -> list[tuple[str, Any]]:
    return [(f"^{_PATH}$", _submit)]


@hookimpl  # type: ignore[untyped-decorator]
def prepare_jinja2_environment(env: Environment, datasette: Site) -> None:
    env.globals |= {
        "may_write": partial(access.may_write, datasette.settings),
        "write_url": datasette.urls.path(_PATH),
        "incident_kinds": INCIDENT_KINDS,
        "max_text": MAX_TEXT_CHARACTERS,
        "mutes_of": partial(_mutes_of, datasette),
        "covering": covering,
        "one_of": lambda chosen: chosen[0] if chosen and len(chosen) == 1 else "",
    }


async def _mutes_of(site: Site, here: PageUrl) -> list[Row]:
    """Those of the page's instances and queues, each with the pattern of its error."""

    def read(history: History) -> list[Row]:
        rows = history.actions.mutes(here.at("", "instance", "queue").filters())
        groups = {row["error_group"] for row in rows}
        patterns = {id: history.error_groups.pattern(id) for id in groups if id}
        return [{**row, "pattern": patterns.get(row["error_group"] or "")} for row in rows]

    return await site.history.read(read)


async def _submit(datasette: Site, request: Request) -> Response:
    if request.method != "POST":
        return Response.redirect("/")
    who = access.author_of(datasette.settings, request)
    form = await request.post_vars()
    if not visit_of(request).vouches_for(form.pop("csrftoken", "")):
        raise Refusal(403, "That page had expired, so nothing was done. Go back and reload it.")
    name, back = form.pop("do", ""), form.pop("next", "")
    if name not in WRITES:
        raise Refusal(400, f"do takes {', '.join(WRITES)}.")
    visit_of(request).event = name
    await WRITES[name].carry_out(datasette, who, form)
    return Response.redirect(local_path(back), 303)
