"""Format 3: an incident keeps its wording and its filters, in place of a summary and a URL."""

import json
import re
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
# These serve the migration of a fleet too, so each must mean the same to Python and to RE2.
CRITICAL_KINDS = ("retry_storm", "failure_spike", "queue_stuck")
SINCE = r", since (\d+ \w+ )?\d\d:\d\d UTC$"
MARKS = (
    (r"^((?:at least )?[\d,]+ jobs? .*?(?: on |new error, ))(.*)$", r"\1⟦\2⟧"),
    ("⟦various errors⟧$", "various errors"),
    (r"^job (.*?) \((.*)\)( .*still running)", r"job ⟦\1⟧ (⟦\2⟧)\3"),
    (r"^scheduler (.*?)( (is overdue$|has lost its next |and [\d,]+ other))", r"scheduler ⟦\1⟧\2"),
    (
        r"^([^⟦]*?)( (?:waits|and [\d,]+ other parents? wait) for a child that .*?\()(.*)\)$",
        r"⟦\1⟧\2⟦\3⟧)",
    ),
)
SELECTING = ("error_group", "errored", "id", "trace_id")


def migrate(db: Database) -> None:
    db.executescript(_COLUMNS)
    rows = db.execute("select id, kind, queue, wording, selection from incidents").fetchall()
    for id, kind, queue, summary, url in rows:
        wording = re.sub(SINCE, "", summary.removeprefix(f"{queue}: "))
        for pattern, marked in MARKS:
            wording = re.sub(pattern, marked, wording, count=1)
        selection = {name: v for name, v in parse_qsl(urlsplit(url).query) if name in SELECTING}
        severity = "critical" if kind in CRITICAL_KINDS else "warning"
        db.execute(
            """update incidents set wording = ?, selection = ?, severity = ?, last_at = seen_at
            where id = ?""",
            (wording, json.dumps(selection), severity, id),
        )
