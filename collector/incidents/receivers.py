"""The receivers of NOTIFY_URLS, reached through Apprise, which is imported only if there is one."""

import logging
from typing import TYPE_CHECKING, NamedTuple

from collector.core import extras
from collector.core.errors import UsageError
from collector.core.settings import Settings

if TYPE_CHECKING:
    from apprise import Apprise

_TIMEOUT_SECONDS = 20


class Notice(NamedTuple):
    title: str
    body: str
    level: str  # Apprise's `failure`, `success` or `info`.


class Receiver:
    def __init__(self, name: str, apprise: "Apprise") -> None:
        self.name = name  # Never its URL, which is a secret.
        self._apprise = apprise

    def send(self, notice: Notice) -> str | None:
        """Why the notice did not arrive, or None if it did."""
        # Declared as text, so that Apprise escapes it for services that read HTML or Markdown.
        result = self._apprise.notify(
            notice.body, notice.title, notice.level, body_format="text", timeout=_TIMEOUT_SECONDS
        )
        if result:
            return None
        return " ".join(entry.message for entry in result.logs()) or "It did not answer."


def from_settings(settings: Settings) -> list[Receiver]:
    if not settings.notify_urls:
        return []
    extras.require("NOTIFY_URLS", "notify")
    from apprise import Apprise, AppriseAsset

    # These libraries log URLs, and with them tokens.
    for library in ("apprise", "urllib3", "requests_oauthlib", "oauthlib"):
        logging.getLogger(library).propagate = False
        logging.getLogger(library).addHandler(logging.NullHandler())
    found = []
    for number, url in enumerate(settings.notify_urls, 1):
        name = f"URL {number} of NOTIFY_URLS ({url.partition('://')[0]}://)"
        apprise = Apprise(asset=AppriseAsset(app_id="Hoofprint", app_desc="Hoofprint"))
        if not apprise.add(url):
            raise UsageError(
                f"Apprise cannot use {name}. Check its scheme and its parts against Apprise's "
                "page for that service. A plain webhook is json://host/path, or jsons:// for TLS."
            )
        found.append(Receiver(name, apprise))
    return found
