"""Who may come in. Every path is closed unless it is named here, so no route can forget to ask."""

import ipaddress
import re
from urllib.parse import urlencode, urlsplit

from datasette import Request, Response

from collector.core.errors import UsageError
from collector.core.settings import Settings
from datasette_plugins.error_pages import error_page, refuse_for_now
from datasette_plugins.internals import actor_of
from datasette_plugins.metrics import REJECTED
from datasette_plugins.refusal import Refusal
from datasette_plugins.sessions import ANONYMOUS, PASSWORD_USER, Visitor
from datasette_plugins.site import Site
from datasette_plugins.web import access_log, cookies
from datasette_plugins.web.asgi import (
    App,
    Headers,
    Receive,
    Scope,
    Send,
    is_from_browser,
    json_response,
    on_start,
    reject,
)
from datasette_plugins.web.proxy import is_from_proxy

LOGIN, LOGOUT = "/-/login", "/-/logout"
MCP = re.compile(r"^/-/mcp/?$")
MAX_BODY_BYTES = 65_536
_VISITOR = "hoofprint.visitor"
_MAX_NAME_LENGTH = 256
_MAX_LOGIN_URL_LENGTH = 7500  # By default, nginx refuses a request line of over 8 KiB.
_PUBLIC = re.compile(r"/-/login$|/favicon\.ico$|(/-)?/static/")
_REMEDY = (
    "Set CONSOLE_PASSWORD, API_TOKEN or AUTH_USER_HEADER, "
    "or ALLOW_ANONYMOUS=true behind a login of your own."
)


def wrap(site: Site, app: App) -> App:
    settings = site.settings
    needs_login, local_only = _needs_login(settings), is_local_only(settings)
    if local_only and not _is_loopback(settings.server_host):
        raise UsageError(
            f"SERVER_HOST={settings.server_host} would show job payloads to the network. {_REMEDY}"
        )
    tokens = {"API_TOKEN": settings.api_token, "API_WRITE_TOKEN": settings.api_write_token}
    for name, token in tokens.items():
        if not re.fullmatch("[ -~]*", token):
            raise UsageError(f"{name} takes printable ASCII, since it travels in an HTTP header.")
    if settings.api_token and settings.api_token == settings.api_write_token:
        raise UsageError("API_WRITE_TOKEN must differ from API_TOKEN, which may only read.")

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        try:
            request = await _identified(site, Request(scope, receive))
        except Refusal as refusal:
            await refuse_for_now(site, scope, send, refusal, 1)
            return
        visitor = visitor_of(request)
        access_log.note(request, visitor=visitor)
        if local_only and not _is_loopback(re.sub(r":\d*$", "", request.host).strip("[]")):
            # Otherwise any web page could read the history by pointing its own name at 127.0.0.1.
            await reject(send, "host", 403, f"Only localhost is served without a login. {_REMEDY}")
        elif _has_large_body(request):
            message = f"No request here takes a body over {MAX_BODY_BYTES} bytes, or in chunks."
            await json_response({"error": message}, 413).asgi_send(send)
        elif needs_login and visitor is ANONYMOUS and not _PUBLIC.match(request.path):
            await _ask_for_credentials(site, request, send)
        else:
            harden = on_start(send, lambda _, headers: _hardened(settings, request, headers))
            await app(request.scope, receive, harden)

    return guarded


def _needs_login(settings: Settings) -> bool:
    """A token for deploy scripts does not close a console that was meant to be open."""
    closing = (settings.console_password, settings.api_token, settings.auth_user_header)
    return any(closing) or (bool(settings.api_write_token) and not settings.allow_anonymous)


def is_local_only(settings: Settings) -> bool:
    return not _needs_login(settings) and not settings.allow_anonymous


def is_from_elsewhere(settings: Settings, request: Request) -> bool:
    """A browser names the Origin of every POST, and a script names none."""
    site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    if site:  # The browser's own verdict, which it gives over HTTPS and on localhost.
        return bool(site != "same-origin")
    hosts = (request.host, urlsplit(settings.console_public_url or "").netloc or request.host)
    return origin is not None and origin.partition("://")[2].lower() not in map(str.lower, hosts)


def visitor_of(request: Request) -> Visitor:
    visitor: Visitor = request.scope[_VISITOR]
    return visitor


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return f".{host.lower()}".removesuffix(".").endswith(".localhost")


def _has_large_body(request: Request) -> bool:
    """The login form is open to all, and Datasette reads a body whole."""
    length = int(request.headers.get("content-length", 0))
    # Some MCP clients send chunks. That route applies the limit itself, as it reads.
    is_unbounded = "transfer-encoding" in request.headers and not MCP.match(request.path)
    return length > MAX_BODY_BYTES or is_unbounded


async def _identified(site: Site, request: Request) -> Request:
    """The request with its visitor, and with no credentials but those that Datasette needs."""
    ours = cookies.read(site, request)
    user = _named_by_proxy(site.settings, request)
    if not user and await _has_session(site, request, ours.session.value):
        user = PASSWORD_USER
    scope = {**request.scope, "headers": _for_datasette(site, request, user)}
    if not user and (actor := await actor_of(site, Request(scope, request.receive))):
        user = Visitor(str(actor.get("id", "")), "token")
    scope |= {_VISITOR: user or ANONYMOUS, cookies.SCOPE_KEY: ours}
    return Request(scope, request.receive)


async def _has_session(site: Site, request: Request, session: str) -> bool:
    """Logging in and out shows no history, so it works while logouts cannot be read."""
    if site.sessions.resume(session) and not (
        _PUBLIC.match(request.path) or request.path == LOGOUT
    ):
        await site.sessions.hear_of_logouts()
    return site.sessions.resume(session)


def _named_by_proxy(settings: Settings, request: Request) -> Visitor | None:
    if not (settings.auth_user_header and is_from_proxy(request.scope)):
        return None
    wanted = settings.auth_user_header.lower().encode()
    names = [value.strip() for name, value in request.scope["headers"] if name == wanted]
    # Of two such headers, one came from the client, through a proxy that adds and never replaces.
    if len(names) != 1 or not names[0]:
        return None
    return Visitor(names[0].decode(errors="replace")[:_MAX_NAME_LENGTH], "sso")


def _for_datasette(site: Site, request: Request, user: Visitor | None) -> Headers:
    """Datasette learns of a user from its own login cookie, which never leaves this process.

    Of Authorization only a bearer token is kept, so that no plugin can try Basic credentials
    past the login limit.
    """
    headers = request.scope["headers"]
    kept = [header for header in headers if header[0] not in (b"authorization", b"cookie")]
    sent = cookies.sent_by(request)
    jar: dict[str, str] = {
        name: sent[name] for name in ("ds_csrftoken", "ds_messages") if name in sent
    }
    if user:
        jar["ds_actor"] = site.sign({"a": {"id": user.name}}, "actor")
    elif token := re.fullmatch(rb"(?i:bearer) +([ -~]+)", dict(headers).get(b"authorization", b"")):
        kept.append((b"authorization", b"Bearer " + token[1]))
    if jar:
        kept.append((b"cookie", "; ".join(map("=".join, jar.items())).encode()))
    return kept


async def _ask_for_credentials(site: Site, request: Request, send: Send) -> None:
    message = _how_to_get_in(site.settings, request)
    if not is_from_browser(request.scope):
        await reject(send, "unauthorized", 401, message, www_authenticate="Bearer")
    elif site.settings.console_password:
        await Response.redirect(_login_url(request)).asgi_send(send)
    else:
        REJECTED.labels("unauthorized").inc()
        page = await error_page(site, 401, message, "You are not logged in")
        page.headers["www-authenticate"] = "Bearer"
        await page.asgi_send(send)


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


def _hardened(settings: Settings, request: Request, headers: Headers) -> Headers:
    """Give a page's forms their CSRF cookie, and hide cookies from scripts and other paths."""
    csrf = cookies.of(request).csrf
    is_page = dict(headers).get(b"content-type", b"").startswith(b"text/html")
    if is_page and cookies.of(request).is_csrf_new:
        headers = [*headers, (b"set-cookie", f"{csrf.name}={csrf.value}; SameSite=lax".encode())]
    flags = f"Path={settings.base_url}; HttpOnly" + "; Secure" * (request.scheme == "https")
    edited = [(b"x-content-type-options", b"nosniff")]
    for name, value in headers:
        if name == b"set-cookie":
            value = re.sub(rb"(?i); *path=[^;]*", b"", value) + f"; {flags}".encode()
        edited.append((name, value))
    return edited
