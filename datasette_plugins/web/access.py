"""Who may come in. Every path is closed unless it is named here, so no route can forget to ask."""

import ipaddress
import re
from functools import partial
from urllib.parse import urlencode, urlsplit

from datasette import Request, Response

from collector.core.errors import UsageError
from collector.core.settings import Settings
from datasette_plugins.error_pages import refuse
from datasette_plugins.internals import actor_of
from datasette_plugins.metrics import REJECTED
from datasette_plugins.refusal import Refusal
from datasette_plugins.sessions import ANONYMOUS, PASSWORD_USER, WRITE_TOKEN_USER, Visitor
from datasette_plugins.site import Site
from datasette_plugins.web import asgi, malformed
from datasette_plugins.web.access_log import AccessLog
from datasette_plugins.web.asgi import LOGIN, LOGOUT, STATIC, App, Headers, Receive, Scope, Send
from datasette_plugins.web.proxy import is_from_proxy
from datasette_plugins.web.visit import visit_of, with_visit

_CREDENTIALS = (b"authorization", b"cookie")
_LOCAL_USER = "localhost"
_MAX_NAME_LENGTH = 256
_MAX_LOGIN_URL_LENGTH = 7500  # By default, nginx refuses a request line of over 8 KiB.
_REMEDY = (
    "Set CONSOLE_PASSWORD, API_TOKEN or AUTH_USER_HEADER, "
    "or ALLOW_ANONYMOUS=true behind a login of your own."
)
_FROM_ELSEWHERE = (
    "A page of another origin may not write here, or call /-/mcp. If a proxy changes the Host "
    "header, set CONSOLE_PUBLIC_URL to the address that people open."
)
_ONLY_READS = (
    "API_TOKEN and ALLOW_ANONYMOUS only read. To write, log in, or send "
    "`Authorization: Bearer` with the API_WRITE_TOKEN."
)


def wrap(site: Site, app: App) -> App:
    _check(site.settings)
    log = AccessLog(site.settings)

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        request = with_visit(site, Request(scope, receive))
        send = asgi.on_start(send, partial(log.write, request))
        send = asgi.on_start(send, partial(_hardened, site.settings, request))
        if reply := await _turn_away(site, request) or malformed.reply_to(request):
            await reply.asgi_send(send)
        else:
            await app(_for_datasette(request), receive, send)

    return guarded


def may_write(settings: Settings, request: Request) -> bool:
    visitor = visit_of(request).visitor
    if visitor is ANONYMOUS:
        return _is_local_only(settings)
    return visitor.via != "token" or visitor == WRITE_TOKEN_USER


def author_of(settings: Settings, request: Request) -> str:
    """The name that a write is stored under. Every write asks, and may get a Refusal."""
    if not may_write(settings, request):
        raise Refusal(403, _ONLY_READS)
    return visit_of(request).visitor.name or _LOCAL_USER


def _check(settings: Settings) -> None:
    if _is_local_only(settings) and not _is_loopback(settings.server_host):
        raise UsageError(
            f"SERVER_HOST={settings.server_host} would show job payloads to the network. {_REMEDY}"
        )
    tokens = {"API_TOKEN": settings.api_token, "API_WRITE_TOKEN": settings.api_write_token}
    for name, token in tokens.items():
        if not re.fullmatch("[ -~]*", token):
            raise UsageError(f"{name} takes printable ASCII, since it travels in an HTTP header.")
    if settings.api_token and settings.api_token == settings.api_write_token:
        raise UsageError("API_WRITE_TOKEN must differ from API_TOKEN, which may only read.")


async def _turn_away(site: Site, request: Request) -> Response | None:
    """Learns who the visitor is, and gives the reply to one who may not pass."""
    settings, visit = site.settings, visit_of(request)
    is_public = request.path == LOGIN or bool(STATIC.match(request.path))
    try:
        visit.visitor = await _visitor(site, request, not is_public and request.path != LOGOUT)
    except Refusal as refusal:
        return await refuse(site, request.scope, refusal, retry_after="1")
    host = re.sub(r":\d*$", "", request.host).strip("[]")
    if _is_local_only(settings) and not _is_loopback(host):
        # Otherwise any web page could read the history by pointing its own name at 127.0.0.1.
        REJECTED.labels("host").inc()
        return asgi.json_error(403, f"Only localhost is served without a login. {_REMEDY}")
    if _needs_login(settings) and visit.visitor is ANONYMOUS and not is_public:
        return await _ask_for_credentials(site, request)
    # Logging in and out must work behind any proxy, so those forms rely on their token.
    may_change = request.method not in ("GET", "HEAD") and request.path not in (LOGIN, LOGOUT)
    if may_change and _is_from_elsewhere(settings, request):
        return await refuse(site, request.scope, Refusal(403, _FROM_ELSEWHERE))
    return None


def _needs_login(settings: Settings) -> bool:
    """A token for deploy scripts does not close a console that was meant to be open."""
    closing = (settings.console_password, settings.api_token, settings.auth_user_header)
    return any(closing) or (bool(settings.api_write_token) and not settings.allow_anonymous)


def _is_local_only(settings: Settings) -> bool:
    return not _needs_login(settings) and not settings.allow_anonymous


def _is_from_elsewhere(settings: Settings, request: Request) -> bool:
    """A browser names the Origin of every POST, and a script names none."""
    site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    if site:  # The browser's own verdict, which it gives over HTTPS and on localhost.
        return bool(site != "same-origin")
    hosts = (request.host, urlsplit(settings.console_public_url or "").netloc or request.host)
    return origin is not None and origin.partition("://")[2].lower() not in map(str.lower, hosts)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return f".{host.lower()}".removesuffix(".").endswith(".localhost")


async def _visitor(site: Site, request: Request, shows_history: bool) -> Visitor:
    if user := _named_by_proxy(site.settings, request):
        return user
    session = visit_of(request).session.value
    if shows_history and site.sessions.resume(session):  # Else it works while ClickHouse is away.
        await site.sessions.hear_of_logouts()
    if site.sessions.resume(session):
        return PASSWORD_USER
    # Plugins see only a bearer token, so that none can try Basic credentials past the login limit.
    scope = _for_datasette(request)
    if token := re.fullmatch("(?i:bearer) +([ -~]+)", request.headers.get("authorization", "")):
        scope["headers"].append((b"authorization", f"Bearer {token[1]}".encode()))
    actor = await actor_of(site, Request(scope, request.receive))
    return Visitor(str(actor.get("id", "")), "token") if actor else ANONYMOUS


def _named_by_proxy(settings: Settings, request: Request) -> Visitor | None:
    if not (settings.auth_user_header and is_from_proxy(request.scope)):
        return None
    wanted = settings.auth_user_header.lower().encode()
    names = [value.strip() for name, value in request.scope["headers"] if name == wanted]
    # Of two such headers, one came from the client, through a proxy that adds and never replaces.
    if len(names) != 1 or not names[0]:
        return None
    return Visitor(names[0].decode(errors="replace")[:_MAX_NAME_LENGTH], "sso")


def _for_datasette(request: Request) -> Scope:
    """Datasette is told who the visitor is, and sees no credentials.

    Without cookies it skips its own CSRF check, whose token would not work across a restart or on
    another replica. Our check of the origin covers every route instead.
    """
    kept = [pair for pair in request.scope["headers"] if pair[0] not in _CREDENTIALS]
    visitor = visit_of(request).visitor
    actor = None if visitor is ANONYMOUS else {"id": visitor.name}
    return {**request.scope, "headers": kept, "actor": actor}


async def _ask_for_credentials(site: Site, request: Request) -> Response:
    if asgi.is_from_browser(request.scope) and site.settings.console_password:
        return Response.redirect(_login_url(request))
    REJECTED.labels("unauthorized").inc()
    why = Refusal(401, _how_to_get_in(site.settings, request), "You are not logged in")
    return await refuse(site, request.scope, why, www_authenticate="Bearer")


def _how_to_get_in(settings: Settings, request: Request) -> str:
    if not (header := settings.auth_user_header):
        if not settings.console_password:
            token = "API_TOKEN" if settings.api_token else "API_WRITE_TOKEN"
            return (
                f"{token} is set, so every request needs a credential. Send the token as "
                "`Authorization: Bearer`. For a browser, set CONSOLE_PASSWORD and restart."
            )
        return "Send `Authorization: Bearer` with the API_TOKEN, or log in with CONSOLE_PASSWORD."
    if is_from_proxy(request.scope):
        cause = f"The sign-on proxy did not name one user in the header {header}."
    else:
        cause = "This request did not come through a sign-on proxy in TRUSTED_PROXIES."
    return f"{cause} Log in through the proxy, or send `Authorization: Bearer` with the API_TOKEN."


def _login_url(request: Request) -> str:
    """The login page, which leads back to this page if it can be asked for again."""
    is_repeatable = request.method == "GET" and request.path != LOGOUT
    url = f"{LOGIN}?{urlencode({'next': request.full_path if is_repeatable else '/'})}"
    return url if len(url) <= _MAX_LOGIN_URL_LENGTH else LOGIN


def _hardened(settings: Settings, request: Request, status: int, headers: Headers) -> Headers:
    """Give a page's forms their CSRF cookie, and hide cookies from scripts and other paths."""
    csrf = visit_of(request).csrf
    is_page = dict(headers).get(b"content-type", b"").startswith(b"text/html")
    if is_page and visit_of(request).is_csrf_new:
        headers = [*headers, (b"set-cookie", f"{csrf.name}={csrf.value}; SameSite=lax".encode())]
    flags = f"Path={settings.base_url}; HttpOnly" + "; Secure" * (request.scheme == "https")
    edited = [(b"x-content-type-options", b"nosniff")]
    for name, value in headers:
        if name == b"set-cookie":
            value = re.sub(rb"(?i); *path=[^;]*", b"", value) + f"; {flags}".encode()
        edited.append((name, value))
    return edited
