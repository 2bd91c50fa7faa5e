"""Who a visitor is, and the sessions of those who logged in with the password."""

import hmac
import secrets
from collections import OrderedDict
from typing import Literal, NamedTuple

from collector.core.clock import HOUR, now_ms
from collector.core.errors import UsageError
from collector.core.settings import Settings

_MAX_SESSIONS = 10_000
_SIGNED_SESSION_MS = 12 * HOUR


class Visitor(NamedTuple):
    name: str
    via: Literal["sso", "password", "token", "none"]


ANONYMOUS = Visitor("", "none")
PASSWORD_USER = Visitor("console", "password")


class Sessions:
    """They are kept here rather than in a signed cookie, so that logging out ends every copy."""

    def __init__(self) -> None:
        self._open: OrderedDict[str, None] = OrderedDict()

    def begin(self) -> str:
        session = secrets.token_urlsafe(32)
        self._open[session] = None
        if len(self._open) > _MAX_SESSIONS:
            self._open.popitem(last=False)
        return session

    def resume(self, session: str) -> bool:
        """Whether the session is open. If so, it becomes the last to be dropped for a new one."""
        if session in self._open:
            self._open.move_to_end(session)
        return session in self._open

    def end(self, session: str) -> None:
        self._open.pop(session, None)


class SignedSessions:
    """The sessions of a fleet's console, whose replicas share nothing but their settings.

    A session is its own end time, signed. The key depends on the password, so that changing it
    ends every session. With the password alone as the key, a cookie would let its holder test
    guesses offline.
    """

    def __init__(self, settings: Settings) -> None:
        secret, password = settings.console_session_secret, settings.console_password
        if password and not secret:
            raise UsageError(
                "With CONSOLE_PASSWORD, `serve --fleet` needs CONSOLE_SESSION_SECRET, so that a "
                "login works on every replica. Give them all one from `openssl rand -hex 32`."
            )
        # Without a password nobody logs in, so no session may be valid.
        self._key = ascii((secret, password)).encode() if password else secrets.token_bytes()

    def begin(self) -> str:
        return self._signed(str(now_ms() + _SIGNED_SESSION_MS))

    def resume(self, session: str) -> bool:
        ends_at = session.partition(".")[0]
        return secrets.compare_digest(session, self._signed(ends_at)) and int(ends_at) > now_ms()

    def end(self, session: str) -> None:
        """No other replica could be told, so a copy of the cookie lasts until its end time."""

    def _signed(self, text: str) -> str:
        return f"{text}.{hmac.new(self._key, text.encode(), 'sha256').hexdigest()}"
