"""The console's own two cookies: the session, and the CSRF token of its forms."""

import hashlib
import re
import secrets
from typing import NamedTuple

from datasette import Request

from datasette_plugins.site import Site

SCOPE_KEY = "hoofprint.cookies"


class Cookie(NamedTuple):
    name: str
    value: str  # A session's is empty if the browser did not send it.


class Cookies(NamedTuple):
    session: Cookie
    csrf: Cookie
    is_csrf_new: bool

    def vouches_for(self, token: str) -> bool:
        """A form's CSRF token repeats the cookie, which another site cannot read."""
        return secrets.compare_digest(token.encode(), self.csrf.value.encode())


def read(site: Site, request: Request) -> Cookies:
    """A browser shares cookies between the ports of a host, so each console names its own."""
    settings = site.settings
    port = None if site.is_fleet else settings.server_port  # Replicas may listen on different ones.
    console = (request.host, settings.base_url, port, settings.instance_name)
    suffix = hashlib.sha256(ascii(console).encode()).hexdigest()[:8]
    sent = sent_by(request)
    session, csrf = f"hoofprint_session_{suffix}", f"hoofprint_csrf_{suffix}"
    token = sent.get(csrf) or secrets.token_urlsafe(24)
    return Cookies(Cookie(session, sent.get(session, "")), Cookie(csrf, token), not sent.get(csrf))


def of(request: Request) -> Cookies:
    """Those that the access layer read, since it passes on no cookie of ours."""
    found: Cookies = request.scope[SCOPE_KEY]
    return found


def sent_by(request: Request) -> dict[str, str]:
    """Python's own parser would drop every cookie for one odd one of another application."""
    jar = b";".join(value for name, value in request.scope["headers"] if name == b"cookie")
    return dict(re.findall(r"(?:^|;) *(\w+)=([\w.-]*)", jar.decode("latin-1"), re.ASCII))
