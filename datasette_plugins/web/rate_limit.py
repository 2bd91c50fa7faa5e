"""Limits per client on requests and on login attempts."""

import ipaddress
import math
import time
from collections import OrderedDict

from collector.core.wording import counted
from datasette_plugins.error_pages import refuse
from datasette_plugins.metrics import REJECTED
from datasette_plugins.refusal import Refusal
from datasette_plugins.site import Site
from datasette_plugins.web.asgi import LOGIN, App, Receive, Scope, Send, json_error
from datasette_plugins.web.proxy import client_address

_BURST_SECONDS = 4
_LOGINS_PER_MINUTE = 10
_MAX_CLIENTS = 10_000


class Buckets:
    """A token bucket per client. The client that has been quiet longest is forgotten first."""

    def __init__(self, per_second: float, burst: float) -> None:
        self._per_second = per_second
        self._burst = max(burst, 1)
        self._levels: OrderedDict[str, tuple[float, float]] = OrderedDict()

    def take(self, client: str, now: float) -> int:
        """Take a token and return 0, or return the seconds until there is one."""
        tokens, then = self._levels.pop(client, (self._burst, now))
        tokens = min(self._burst, tokens + (now - then) * self._per_second)
        self._levels[client] = (tokens - (tokens >= 1), now)
        if len(self._levels) > _MAX_CLIENTS:
            self._levels.popitem(last=False)
        return 0 if tokens >= 1 else math.ceil((1 - tokens) / self._per_second)


def wrap(site: Site, app: App) -> App:
    rate = site.settings.rate_limit_per_second
    requests = Buckets(rate, rate * _BURST_SECONDS)
    logins = Buckets(_LOGINS_PER_MINUTE / 60, _LOGINS_PER_MINUTE)

    async def limited(scope: Scope, receive: Receive, send: Send) -> None:
        client, now = _client(scope), time.monotonic()
        is_login = scope["method"] == "POST" and scope["path"] == LOGIN
        if rate and (wait := requests.take(client, now)):
            REJECTED.labels("rate_limit").inc()
            message = f"Over {rate:g} requests a second. Slow down, or raise RATE_LIMIT_PER_SECOND."
            await json_error(429, message, retry_after=str(wait)).asgi_send(send)
        elif is_login and (wait := logins.take(client, now)):
            REJECTED.labels("login_limit").inc()
            why = Refusal(429, f"Too many login attempts. Try again in {counted(wait, 'second')}.")
            await (await refuse(site, scope, why, retry_after=str(wait))).asgi_send(send)
        else:
            await app(scope, receive, send)

    return limited


def _client(scope: Scope) -> str:
    host = client_address(scope)
    try:
        address = ipaddress.IPv6Address(host)
    except ValueError:
        return host
    # One IPv6 client can choose among all the addresses of a /64.
    return str(address.ipv4_mapped or address.packed[:8].hex())
