"""LOG_ACCESS: one line for each request, which says who looked at what."""

import json
import logging
from dataclasses import replace
from urllib.parse import parse_qsl

from datasette import Request

from collector.core.settings import Settings
from collector.redaction.privacy import Privacy
from datasette_plugins.web.asgi import STATIC, Headers
from datasette_plugins.web.proxy import client_address
from datasette_plugins.web.visit import visit_of

log = logging.getLogger(__name__)
log.setLevel(logging.INFO)  # LOG_ACCESS alone decides, whatever LOG_LEVEL is.

# Together they stay within the length at which collector.core.logs cuts a message without a mark.
_MAX_NAME, _MAX_CLIENT, _MAX_PATH, _MAX_PARAMETERS = 100, 50, 150, 550
_MOST_PARAMETERS = _MAX_PARAMETERS // 3  # More than can fit, so that a cut is always marked.


class AccessLog:
    """Hides our own credentials, and what would be redacted in a job even if that is turned off."""

    def __init__(self, settings: Settings) -> None:
        self._whom = settings.log_access
        keys = tuple(key for key in settings.store_redact_keys if key != "none" and key[0] != "!")
        self._privacy = Privacy(replace(Settings(), store_redact_keys=keys))
        tokens = (settings.api_token, settings.api_write_token)
        own = (*tokens, settings.console_password, settings.redis_password)
        self._credentials = tuple(filter(None, own))

    def write(self, request: Request, status: int, headers: Headers) -> Headers:
        """Called as the reply starts, when the inner layers have added what they have learnt."""
        visit = visit_of(request)
        is_user = visit.event or visit.visitor.via in ("sso", "password")
        is_wanted = self._whom == "all" or (is_user and self._whom != "none")
        if is_wanted and not STATIC.match(request.path):
            log.info("Access: %s", self._line(request, status))
        return headers

    def _line(self, request: Request, status: int) -> str:
        visit = visit_of(request)
        parameters = self._parameters(visit.call or request.query_string)
        fields = {
            "user": _quoted(visit.visitor.name, _MAX_NAME),
            "via": visit.visitor.via,
            "client": _quoted(client_address(request.scope), _MAX_CLIENT),
            "event": _quoted(visit.event, _MAX_NAME),
            "status": status,
            "method": request.method[:20],
            "path": _quoted(self._text(request.scope["path"]), _MAX_PATH),
            "parameters": _quoted(parameters, _MAX_PARAMETERS),
        }
        return " ".join(f"{name}={value}" for name, value in fields.items() if value != '""')

    def _text(self, text: str) -> str:
        return self._privacy.error(text.encode(), self._credentials)

    def _parameters(self, query: str) -> str:
        """As JSON members, so that a parameter named like a secret loses its whole value."""
        pairs = (json.dumps({name: value}) for name, value in parse_qsl(query)[:_MOST_PARAMETERS])
        cleaned = (json.loads(self._privacy.json(pair.encode()).text) for pair in pairs)
        return "&".join(self._text(f"{k}={v}") for pair in cleaned for k, v in pair.items())


def _quoted(text: str, limit: int) -> str:
    """A JSON string, so that the text can add neither a field nor a line."""
    quoted = json.dumps(text, ensure_ascii=False)
    while len(quoted) > limit:
        text = text[: len(text) * limit // len(quoted) - 1]
        quoted = json.dumps(text + "…", ensure_ascii=False)
    return quoted
