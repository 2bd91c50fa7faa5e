"""What a notice says: enough to act on from a phone, and nothing that pings anybody."""

import hashlib
import re
import sqlite3
from urllib.parse import urlencode, urlsplit

from collector.core.clock import SECOND, now_ms
from collector.core.logs import printable
from collector.core.settings import Settings
from collector.core.wording import counted, show_duration
from collector.history.incidents import IncidentRow
from collector.history.suspects import SuspectRow
from collector.incidents.facts import timeline
from collector.incidents.receivers import Notice

_MOST_LINES = 20
# PagerDuty takes 1,024 characters in all, and the link comes last.
_LONGEST_FACT = 160
# What starts a mention, a tag or a disguised link in some chat. `<number>` in a pattern is none.
_MARKUP = re.compile(r"@|\](?=\()|<(?![a-z]+>)")


def title(settings: Settings, row: IncidentRow) -> str:
    """An incident's later notices repeat it, so that a mail thread or a program can pair them."""
    place = f" in {row['queue']}" if row["queue"] else ""
    what = row["kind"].replace("_", " ")
    return _titled(settings, f"{what}{place} (incident {row['incident_id']})")


def opening(settings: Settings, row: IncidentRow, usual: str, first_title: str = "") -> Notice:
    """With a `first_title`, the receiver has heard of it as a warning."""
    again = "Back again: " if row["follows"] else ""
    facts = (
        usual,
        f"Cause: {_cause(row['cause'], settings.notify_values)}" if row["cause"] else "",
        f"Began after the deploy {row['deploy']}" if row["deploy"] else "",
    )
    lines = [("Now critical: " if first_title else again) + row["summary"], *map(_short, facts)]
    level = "failure" if row["severity"] == "critical" else "warning"
    return _about(settings, row, first_title or title(settings, row), lines, level)


def closing(settings: Settings, row: IncidentRow, first_title: str) -> Notice:
    return _about(settings, row, first_title, [_sentence(row)], "success")


def digest(settings: Settings, rows: list[IncidentRow]) -> Notice:
    opened = sum(not row["closed_at"] for row in rows)
    # The link comes first, because a chat cuts a long message at its end.
    lines = [console_link(settings, "/incidents"), *map(_inert, map(_sentence, rows[:_MOST_LINES]))]
    if rest := rows[_MOST_LINES:]:
        lines.append(f"And {len(rest):,} more.")
    text = f"{counted(opened, 'incident')} opened and {len(rows) - opened:,} closed"
    level = "failure" if opened else "success"
    return Notice(_titled(settings, text), "\n".join(filter(None, lines)), level)


def trial(settings: Settings, is_pager: bool) -> list[Notice]:
    """A pager has no mere messages, so it gets an alert that is resolved at once."""
    link, alert = console_link(settings, "/"), f"hoofprint-trial-{now_ms()}"
    body = f"`hoofprint check` sent this. Nothing is wrong.\n{link}".rstrip()
    levels = ("warning", "success") if is_pager else ("info",)
    return [Notice(_titled(settings, "a trial notice"), body, each, alert, link) for each in levels]


def usual(db: sqlite3.Connection, row: IncidentRow) -> str:
    """The usual level of failures. The sentences of the other kinds state their own."""
    if not row["error_group"]:
        return ""
    slices = timeline.read(db, [row["queue"]], row["started_at"] - 1, SECOND)[row["queue"]]
    if not (finishes := sum(part.finishes for part in slices)):
        return ""
    failed = sum(sum(part.failed.values()) for part in slices)
    retried = sum(sum(part.retried.values()) for part in slices)
    retries = f", and {counted(retried, 'run was', 'runs were')} retried" if retried else ""
    share = f" ({100 * failed / finishes:.3g}%)" if failed else ""
    return f"Usual: before this, {failed:,} of {counted(finishes, 'job')} failed{share}{retries}"


def console_link(settings: Settings, url: str) -> str:
    """An incident's address for a browser, or nothing if the console's is not known."""
    if not (address := settings.console_public_url):
        return ""
    return address + ("" if urlsplit(address).path else settings.base_url.rstrip("/")) + url


def _about(
    settings: Settings, row: IncidentRow, title: str, lines: list[str], level: str
) -> Notice:
    # The address may be that of a fleet's console, where ids repeat.
    instance = {"instance": settings.instance_name} if settings.instance_name else {}
    link = console_link(settings, f"/incident?{urlencode({'id': row['incident_id'], **instance})}")
    # Collectors may share a pager, and a new history file starts its ids again.
    origin = hashlib.sha256(f"{settings.instance_name} {row['queue']}".encode()).hexdigest()[:8]
    alert = f"hoofprint-{origin}-{row['opened_at']}-{row['incident_id']}"
    return Notice(title, "\n".join(filter(None, [*map(_inert, lines), link])), level, alert, link)


def _sentence(row: IncidentRow) -> str:
    if row["ended_at"] is None:
        return row["summary"]
    return f"Closed after {show_duration(row['ended_at'] - row['started_at'])}: {row['summary']}"


def _cause(cause: SuspectRow, may_quote: bool) -> str:
    trait, _, shares = cause["summary"].rpartition(": ")
    is_value = cause["relation"] in ("equals", "starts_with")
    if is_value and not may_quote and cause["field"] not in ("worker", "name"):
        trait = f"one {'value' if cause['relation'] == 'equals' else 'prefix'} of {cause['field']}"
    return f"{_short(trait, _LONGEST_FACT // 2)}: {shares}"


def _short(text: str, longest: int = _LONGEST_FACT) -> str:
    return text if len(text) <= longest else f"{text[: longest - 1]}…"


def _titled(settings: Settings, text: str) -> str:
    return _inert(f"{' '.join(filter(None, ['Hoofprint', settings.instance_name]))}: {text}")


def _inert(text: str) -> str:
    """Each chat has its own escapes, or none. A space of no width breaks the markup of all."""
    return _MARKUP.sub("\\g<0>\N{ZERO WIDTH SPACE}", printable(text))
