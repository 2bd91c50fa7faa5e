"""What we know of a request and Datasette does not: who sent it, and with which of our cookies."""

import hashlib
import re
import secrets
from dataclasses import dataclass
from typing import NamedTuple

from datasette import Request

from datasette_plugins.sessions import ANONYMOUS, Visitor
from datasette_plugins.site import Site

_SCOPE_KEY = "hoofprint.visit"


class Cookie(NamedTuple):
    name: str
    value: str  # A session's is empty if the browser did not send it.


@dataclass
class Visit:
    session: Cookie
    csrf: Cookie
    is_csrf_new: bool
    visitor: Visitor = ANONYMOUS
    # For the access log: what the request did, and an assistant's call, which no URL tells.
    event: str = ""
    call: str = ""

    def vouches_for(self, token: str) -> bool:
        """A form's CSRF token repeats the cookie, which another site cannot read."""
        return secrets.compare_digest(token.encode(), self.csrf.value.encode())


def with_visit(site: Site, request: Request) -> Request:
    """A browser shares cookies between the ports of a host, so each console names its own."""
    settings = site.settings
    port = None if site.is_fleet else settings.server_port  # Replicas may listen on different ones.
    console = (request.host, settings.base_url, port, settings.instance_name)
    suffix = hashlib.sha256(ascii(console).encode()).hexdigest()[:8]
    # Python's own parser would drop every cookie for one odd one of another application.
    jar = b";".join(value for name, value in request.scope["headers"] if name == b"cookie")
    sent = dict(re.findall(r"(?:^|;) *(\w+)=([\w.-]*)", jar.decode("latin-1"), re.ASCII))
    session, csrf = f"hoofprint_session_{suffix}", f"hoofprint_csrf_{suffix}"
    token = sent.get(csrf) or secrets.token_urlsafe(24)
    visit = Visit(Cookie(session, sent.get(session, "")), Cookie(csrf, token), not sent.get(csrf))
    return Request({**request.scope, _SCOPE_KEY: visit}, request.receive)


def visit_of(request: Request) -> Visit:
    visit: Visit = request.scope[_SCOPE_KEY]
    return visit
