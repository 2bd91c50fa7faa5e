"""LOG_ACCESS: one line for each request, which says who looked at what."""

import json
import logging
import re
from dataclasses import dataclass, replace
from urllib.parse import parse_qsl, urlencode

from datasette import Request

from collector.core.settings import Settings
from collector.redaction.privacy import Privacy
from datasette_plugins.sessions import ANONYMOUS, Visitor
from datasette_plugins.site import Site
from datasette_plugins.web.asgi import App, Headers, Receive, Scope, Send, on_start
from datasette_plugins.web.proxy import client_address

log = logging.getLogger(__name__)

_ENTRY = "hoofprint.log_entry"
_STATIC = re.compile(r"/favicon\.ico$|(/-)?/static/")
# Together they stay within the length at which collector.core.logs cuts a message without a mark.
_MAX_NAME, _MAX_CLIENT, _MAX_PATH, _MAX_PARAMETERS = 100, 50, 150, 550
_MOST_PARAMETERS = _MAX_PARAMETERS // 3  # More than can fit, so that a cut is always marked.


@dataclass
class _Entry:
    """What the inner layers have learnt about a request by the time it is answered."""

    visitor: Visitor = ANONYMOUS
    event: str = ""
    call: str = ""  # An assistant's tool and arguments, as a query string.


def wrap(site: Site, app: App) -> App:
    settings = site.settings
    log.setLevel(logging.INFO)  # LOG_ACCESS alone decides, whatever LOG_LEVEL is.
    redactor = _Redactor(settings)

    async def logged(scope: Scope, receive: Receive, send: Send) -> None:
        entry = _Entry()
        request = Request({**scope, _ENTRY: entry}, receive)

        def write(status: int, headers: Headers) -> Headers:
            is_user = entry.event or entry.visitor.via in ("sso", "password")
            if (is_user or settings.log_access == "all") and not _STATIC.match(request.path):
                log.info("%s", _line(redactor, request, entry, status))
            return headers

        await app(request.scope, receive, on_start(send, write))

    return app if settings.log_access == "none" else logged


def note(request: Request, event: str = "", visitor: Visitor | None = None) -> None:
    """Add to the line that this request will get."""
    if entry := request.scope.get(_ENTRY):
        entry.event, entry.visitor = event, visitor or entry.visitor


def note_call(request: Request, tool: str, arguments: dict[str, object]) -> None:
    """Log what an assistant asked as the request's parameters, since its URL does not tell."""
    if entry := request.scope.get(_ENTRY):
        entry.call = urlencode([("tool", tool), *arguments.items()], errors="replace")


class _Redactor:
    """Hides our own credentials, and what would be redacted in a job even if that is turned off."""

    def __init__(self, settings: Settings) -> None:
        keys = tuple(key for key in settings.store_redact_keys if key != "none" and key[0] != "!")
        self._privacy = Privacy(replace(Settings(), store_redact_keys=keys))
        tokens = (settings.api_token, settings.api_write_token)
        own = (*tokens, settings.console_password, settings.redis_password)
        self._credentials = tuple(filter(None, own))

    def text(self, text: str) -> str:
        return self._privacy.error(text.encode(), self._credentials)

    def parameters(self, query: str) -> str:
        """As JSON members, so that a parameter named like a secret loses its whole value."""
        pairs = (json.dumps({name: value}) for name, value in parse_qsl(query)[:_MOST_PARAMETERS])
        cleaned = (json.loads(self._privacy.json(pair.encode()).text) for pair in pairs)
        return "&".join(self.text(f"{k}={v}") for pair in cleaned for k, v in pair.items())


def _line(redactor: _Redactor, request: Request, entry: _Entry, status: int) -> str:
    parameters = redactor.parameters(entry.call or request.query_string)
    fields = {
        "user": _quoted(entry.visitor.name, _MAX_NAME),
        "via": entry.visitor.via,
        "client": _quoted(client_address(request.scope), _MAX_CLIENT),
        "event": entry.event and _quoted(entry.event, _MAX_NAME),
        "status": status,
        "method": request.method[:20],
        "path": _quoted(redactor.text(request.scope["path"]), _MAX_PATH),
        "parameters": _quoted(parameters, _MAX_PARAMETERS),
    }
    return "Access: " + " ".join(f"{k}={v}" for k, v in fields.items() if v not in ("", '""'))


def _quoted(text: str, limit: int) -> str:
    """A JSON string, so that the text can add neither a field nor a line."""
    quoted = json.dumps(text, ensure_ascii=False)
    while len(quoted) > limit:
        text = text[: len(text) * limit // len(quoted) - 1]
        quoted = json.dumps(text + "…", ensure_ascii=False)
    return quoted
