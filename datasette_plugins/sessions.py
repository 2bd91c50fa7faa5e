"""Who a visitor is, and the sessions of those who logged in with the password."""

import asyncio
import hashlib
import secrets
import time
from collections import OrderedDict
from typing import Literal, NamedTuple

from itsdangerous import BadSignature, TimestampSigner

from collector.core.clock import HOUR, SECOND, now_ms
from collector.core.errors import UsageError
from collector.core.settings import Settings
from collector.model.action import LOGOUT, Action
from datasette_plugins.history.fleet import FleetHistory

_MAX_SESSIONS = 10_000
_SIGNED_SESSION_MS = 12 * HOUR
_LOGOUT_CHECK_SECONDS = 2


class Visitor(NamedTuple):
    name: str
    via: Literal["sso", "password", "token", "none"]


ANONYMOUS = Visitor("", "none")
PASSWORD_USER = Visitor("console", "password")
WRITE_TOKEN_USER = Visitor("api-write", "token")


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

    async def end(self, session: str) -> None:
        self._open.pop(session, None)

    async def hear_of_logouts(self) -> None:
        """They all happen in this process."""


class SignedSessions:
    """The sessions of a fleet's console, whose replicas share only settings and ClickHouse.

    A session is a random id with its time, signed, and a logout is an action that names the id.
    The key depends on the password, so that changing it ends every session. With the password
    alone as the key, a cookie would let its holder test guesses offline.
    """

    def __init__(self, settings: Settings, history: FleetHistory) -> None:
        secret, password = settings.console_session_secret, settings.console_password
        if password and not secret:
            raise UsageError(
                "With CONSOLE_PASSWORD, `serve --fleet` needs CONSOLE_SESSION_SECRET, so that a "
                "login works on every replica. Give them all one from `openssl rand -hex 32`."
            )
        # Without a password nobody logs in, so no session may be valid.
        key = ascii((secret, password)).encode() if password else secrets.token_bytes()
        self._signer = TimestampSigner(key, salt="session", digest_method=hashlib.sha256)
        self._history = history
        self._logouts: dict[str, int] = {}  # The time of each, by the session's id.
        self._check: asyncio.Task[None] | None = None
        self._checked_at = 0.0

    def begin(self) -> str:
        return self._signer.sign(secrets.token_hex(16)).decode()

    def resume(self, session: str) -> bool:
        return self._open_id(session) is not None

    async def end(self, session: str) -> None:
        """Raises a Refusal if the other replicas cannot be told."""
        if id := self._open_id(session):
            self._logouts[id] = now_ms()
            await self._history.record(Action(LOGOUT, PASSWORD_USER.name, id))

    async def hear_of_logouts(self) -> None:
        """Raises a Refusal if they cannot be read. Requests that come together share one query."""
        check, age = self._check, time.monotonic() - self._checked_at
        if not check or age > _LOGOUT_CHECK_SECONDS or (check.done() and check.exception()):
            self._check = check = asyncio.create_task(self._read_logouts())
            self._checked_at = time.monotonic()
        await asyncio.shield(check)

    async def _read_logouts(self) -> None:
        since = now_ms() - _SIGNED_SESSION_MS - HOUR  # The replicas' clocks may differ.
        stored = {
            action.subject: action.at for action in await self._history.actions(LOGOUT, since)
        }
        self._logouts = {id: at for id, at in (self._logouts | stored).items() if at >= since}

    def _open_id(self, session: str) -> str | None:
        # Not `max_age`, which also refuses a session from a replica whose clock is a second ahead.
        try:
            id, began = self._signer.unsign(session, return_timestamp=True)
        except BadSignature:
            return None
        has_expired = began.timestamp() * SECOND + _SIGNED_SESSION_MS <= now_ms()
        return None if has_expired or id.decode() in self._logouts else id.decode()
