"""The receivers of NOTIFY_URLS and NOTIFY_ROUTES, reached through Apprise.

Apprise is imported only if there is a receiver.
"""

import hashlib
import logging
from typing import Any, NamedTuple

from collector.core import extras
from collector.core.errors import UsageError
from collector.core.queue_lists import Route
from collector.core.settings import Settings, glob_matcher

_TIMEOUT_SECONDS = 20


class Notice(NamedTuple):
    title: str
    body: str
    level: str  # Apprise's `failure`, `warning`, `success` or `info`.
    alert: str = ""  # Names its incident's alert at a pager.
    link: str = ""


class Receiver:
    """A chat, a mailbox or a webhook."""

    is_pager = False

    def __init__(self, name: str, apprise: Any, routes: list[Route]) -> None:
        self.name = name  # Never its URL, which is a secret.
        # This names it in the history file. The hash is slow because a URL may hold a password.
        self.id = hashlib.pbkdf2_hmac("sha256", routes[0].url.encode(), b"", 100_000, 8).hex()
        self._apprise = apprise
        self._routes = [(route.what, glob_matcher((route.queues,))) for route in routes]

    def hears(self, kind: str, severity: str, queue: str) -> bool:
        whats = "all", kind, severity
        return any(what in whats and matches(queue) for what, matches in self._routes)

    def send(self, notice: Notice) -> str | None:
        """Why the notice did not arrive, or None if it did."""
        # Declared as text, so that Apprise escapes it for services that read HTML or Markdown.
        result = self._apprise.notify(
            notice.body, notice.title, notice.level, body_format="text", timeout=_TIMEOUT_SECONDS
        )
        if result:
            return None
        return " ".join(entry.message for entry in result.logs()) or "It did not answer."


class _PagerDuty(Receiver):
    is_pager = True

    def send(self, notice: Notice) -> str | None:
        service = self._apprise[0]
        service.action, service.dedup = "map", notice.alert
        service.click = notice.link or service.click
        return super().send(notice)


class _SplunkOnCall(Receiver):
    is_pager = True

    def send(self, notice: Notice) -> str | None:
        self._apprise[0].entity_id = notice.alert
        return super().send(notice)


class _Opsgenie(Receiver):
    """Also Jira Service Management, which has the same API."""

    is_pager = True

    def send(self, notice: Notice) -> str | None:
        service = self._apprise[0]
        if notice.level != "success":
            # Without a batch, each responder gets a request, and all but the first are duplicates.
            service.alias, service.batch_size = notice.alert, service.default_batch_size
            return super().send(notice)

        # Apprise closes only alerts whose ids it still remembers, so this closes by the alias.
        import requests
        from apprise.plugins import jira, opsgenie

        is_jira = service.secure_protocol == "jira"
        alerts = jira.JIRA_API_LOOKUP if is_jira else opsgenie.OPSGENIE_API_LOOKUP
        service.throttle()
        try:
            reply = requests.post(
                f"{alerts[service.region_name]}/{notice.alert}/close",
                params={"identifierType": "alias"},
                headers={"Authorization": f"GenieKey {service.apikey}"},
                json={"source": "Hoofprint", "note": notice.body},
                verify=service.verify_certificate,
                timeout=_TIMEOUT_SECONDS,
            )
        except requests.RequestException:
            return "It did not answer."
        return None if reply.ok else f"It answered with status {reply.status_code}."


# By the name of Apprise's class for the service.
_PAGERS = {
    "NotifyPagerDuty": _PagerDuty,
    "NotifySplunk": _SplunkOnCall,
    "NotifyOpsgenie": _Opsgenie,
    "NotifyJira": _Opsgenie,
}


def from_settings(settings: Settings) -> list[Receiver]:
    """One for each URL, however many routes lead to it."""
    lists = {
        "NOTIFY_URLS": [Route("all", "*", url) for url in settings.notify_urls or ()],
        "NOTIFY_ROUTES": list(settings.notify_routes or ()),
    }
    found: dict[str, Receiver] = {}
    for setting, routes in lists.items():
        for number, (_, _, url) in enumerate(routes, 1):
            if url not in found:
                extras.require(setting, "notify")
                name = f"URL {number} of {setting} ({url.partition('://')[0]}://)"
                own = [route for each in lists.values() for route in each if route.url == url]
                found[url] = _receiver(name, own)
    return list(found.values())


def _receiver(name: str, routes: list[Route]) -> Receiver:
    from apprise import Apprise, AppriseAsset

    # These libraries log URLs, and with them tokens.
    for library in ("apprise", "urllib3", "requests_oauthlib", "oauthlib"):
        logging.getLogger(library).propagate = False
        logging.getLogger(library).addHandler(logging.NullHandler())
    apprise = Apprise(asset=AppriseAsset(app_id="Hoofprint", app_desc="Hoofprint"))
    if not apprise.add(routes[0].url):
        raise UsageError(
            f"Apprise cannot use {name}. Check its scheme and its parts against Apprise's "
            "page for that service. A plain webhook is json://host/path, or jsons:// for TLS."
        )
    return _PAGERS.get(type(apprise[0]).__name__, Receiver)(name, apprise, routes)
