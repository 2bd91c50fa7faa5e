"""Who may write, and from where. Every write passes `author_of`."""

from datasette import Request

from collector.core.settings import Settings
from datasette_plugins.refusal import Refusal
from datasette_plugins.sessions import ANONYMOUS, WRITE_TOKEN_USER
from datasette_plugins.web.access import is_from_elsewhere, is_local_only, visitor_of

_LOCAL_USER = "localhost"


def may_write(settings: Settings, request: Request) -> bool:
    visitor = visitor_of(request)
    if visitor is ANONYMOUS:
        return is_local_only(settings)
    return visitor.via != "token" or visitor == WRITE_TOKEN_USER


def author_of(settings: Settings, request: Request) -> str:
    """The name that the request's action is stored under. Raises a Refusal if it may not write."""
    if not may_write(settings, request):
        raise Refusal(
            403,
            "API_TOKEN and ALLOW_ANONYMOUS only read. To write, log in, or send "
            "`Authorization: Bearer` with the API_WRITE_TOKEN.",
        )
    if is_from_elsewhere(settings, request):
        raise Refusal(
            403,
            "A page of another origin may not write here. If a proxy changes the Host header, "
            "set CONSOLE_PUBLIC_URL to the address that people open.",
        )
    return visitor_of(request).name or _LOCAL_USER
