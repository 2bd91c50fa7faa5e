"""Format 3: an incident keeps its wording and its filters, in place of a summary and a URL."""

import json
import re
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from sqlite_utils import Database

_COLUMNS = """
-- A queue has one open incident per topic. It holds no job text.
alter table incidents rename cause to topic;
-- What was wrong at its peak, as model/incident_wording.py describes. `jobs` is the peak's size.
alter table incidents rename summary to wording;
-- The filters that find its jobs within its queue, as a JSON object.
alter table incidents rename url to selection;
alter table incidents drop reopenings;
alter table incidents drop notified; -- `meta` now has what each receiver has heard.
alter table incidents add latest_wording text not null default ''; -- Empty once it is closed.
alter table incidents add severity text not null default 'warning'; -- Or critical.
alter table incidents add peak_at integer not null default 0;
-- When the trouble last showed, which may be before `seen_at`. Once closed, that is its end.
alter table incidents add last_at integer not null default 0;
alter table incidents add follows integer; -- The incident that it repeats.
alter table incidents add cause text; -- A row of /v1/suspects, as JSON. It is job text.
alter table incidents add deploy text;
alter table incidents add acknowledged_by text;
alter table incidents add muted integer not null default 0;
"""
_CRITICAL_KINDS = ("retry_storm", "failure_spike", "queue_stuck")
_MARKS = (
    (r", since (\d+ \w+ )?\d\d:\d\d UTC$", ""),
    (r"^((?:at least )?[\d,]+ jobs? .*?(?: on |new error, ))(.*)$", r"\1⟦\2⟧"),
    ("⟦various errors⟧$", "various errors"),
    (r"^job (.*?) \((.*)\)( .*still running)", r"job ⟦\1⟧ (⟦\2⟧)\3"),
    (r"^scheduler (.*?)( (is overdue$|has lost its next |and [\d,]+ other))", r"scheduler ⟦\1⟧\2"),
    (
        r"^([^⟦]*?)( (?:waits|and [\d,]+ other parents? wait) for a child that .*?\()(.*)\)$",
        r"⟦\1⟧\2⟦\3⟧)",
    ),
)
_SELECTING = ("error_group", "errored", "id", "trace_id")


def migrate(db: Database) -> None:
    db.executescript(_COLUMNS)
    for row in list(db.table("incidents").rows):
        db.table("incidents").update(row["id"], reworded(row))


def reworded(row: dict[str, Any]) -> dict[str, Any]:
    """The new values of a row whose renamed columns still hold a summary and a URL. Fleets too."""
    wording = row["wording"].removeprefix(f"{row['queue']}: ")
    for pattern, marked in _MARKS:
        wording = re.sub(pattern, marked, wording, count=1)
    parameters = parse_qsl(urlsplit(row["selection"]).query)
    return {
        "wording": wording,
        "selection": json.dumps({name: text for name, text in parameters if name in _SELECTING}),
        "severity": "critical" if row["kind"] in _CRITICAL_KINDS else "warning",
        "last_at": row["seen_at"],
    }
