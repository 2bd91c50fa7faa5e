"""Plugin: logging in with CONSOLE_PASSWORD, logging out, and what the page's header says.

The CSRF token is a random cookie that the form repeats. Unlike Datasette's, it is not signed by
the running process, so a page that was left open across a restart still works.
"""

import secrets
from contextlib import suppress
from typing import Any

from datasette import Request, Response, hookimpl
from jinja2 import Environment

from datasette_plugins.error_pages import error_page
from datasette_plugins.refusal import Refusal
from datasette_plugins.sessions import PASSWORD_USER
from datasette_plugins.site import Site
from datasette_plugins.web.asgi import LOGIN, LOGOUT, is_from_browser, local_path
from datasette_plugins.web.visit import visit_of

_NOT_TOLD = (
    "This browser is logged out, but the other replicas could not be told, so a copy of its cookie "
    "would still work there. Changing CONSOLE_SESSION_SECRET ends every session."
)


@hookimpl  # type: ignore[untyped-decorator]
def register_routes() -> list[tuple[str, Any]]:
    return [(f"^{LOGIN}$", _log_in), (f"^{LOGOUT}$", _log_out)]


@hookimpl  # type: ignore[untyped-decorator]
def prepare_jinja2_environment(env: Environment, datasette: Site) -> None:
    env.globals |= {
        "instance_name": datasette.settings.instance_name,
        "visitor_of": lambda request: visit_of(request).visitor,
        "csrf_token_of": lambda request: visit_of(request).csrf.value,
    }


async def _log_in(datasette: Site, request: Request) -> Response:
    form, visit = await request.post_vars(), visit_of(request)
    password = datasette.settings.console_password
    if not password:
        return await _form(datasette, request, "password_login.html", problem="no password")
    if request.method != "POST":
        return await _form(datasette, request, "password_login.html")
    if not _has_token(request, form):
        return await _form(datasette, request, "password_login.html", 403, "expired")
    if not secrets.compare_digest(form.get("password", "").encode(), password.encode()):
        visit.event = "wrong password"
        return await _form(datasette, request, "password_login.html", problem="wrong")
    visit.event, visit.visitor = "logged in", PASSWORD_USER
    with suppress(Refusal):  # Whoever knows the password gets in, also while ClickHouse is away.
        await datasette.sessions.end(visit.session.value)
    reply = Response.redirect(local_path(request.args.get("next", "")))
    reply.set_cookie(visit.session.name, datasette.sessions.begin())
    return reply


async def _log_out(datasette: Site, request: Request) -> Response:
    form, visit = await request.post_vars(), visit_of(request)
    reply = Response.redirect("/")  # From there, a visitor without a session is sent to log in.
    if not datasette.sessions.resume(visit.session.value):
        return reply
    if request.method != "POST":
        return await _form(datasette, request, "log_out.html")
    if not _has_token(request, form):
        return await _form(datasette, request, "log_out.html", 403, "expired")
    visit.event, visit.visitor = "logged out", PASSWORD_USER
    try:
        await datasette.sessions.end(visit.session.value)
    except Refusal as refusal:
        reply = await error_page(
            datasette, refusal.status, f"{_NOT_TOLD} {refusal.message}", "Logged out here only"
        )
    reply.set_cookie(visit.session.name, "", max_age=0)
    return reply


def _has_token(request: Request, form: dict[str, str]) -> bool:
    """A script needs none: only a browser, which names an Origin, can be led into a request."""
    is_script = "origin" not in request.headers and not is_from_browser(request.scope)
    if is_script and "csrftoken" not in form:
        return True
    return visit_of(request).vouches_for(form.get("csrftoken", ""))


async def _form(
    site: Site, request: Request, template: str, status: int = 200, problem: str = ""
) -> Response:
    context = {"token": visit_of(request).csrf.value, "problem": problem}
    return Response.html(await site.render_template(template, context, request), status)
