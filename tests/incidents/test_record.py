"""An incident is a record: its peak, its relapse, its cause, and what a purge takes from it."""

import json
import subprocess
import sys
from datetime import timedelta, timezone
from pathlib import Path

import pytest

from collector.core.clock import MINUTE, SECOND
from collector.incidents import incidents
from collector.incidents.causes import Causes
from collector.incidents.limits import Limits
from collector.model.incident_wording import description, period, quoted, quotes
from collector.query.erasure import Erasure
from collector.query.filters import Filters
from collector.store.database import tables
from collector.store.purge.erase import Matches, erase
from tests.incidents.replay import MIDNIGHT, REFUSED
from tests.support import ROOT
from tests.support.watched import incident

TENANTS = ("acme", "bolt", "cork", "dune", "echo", "fern")


def traffic(replay, per_step=10, fails=None, slow=None):
    def step():
        for _ in range(per_step):
            tenant = replay.chance.choice(TENANTS)
            error = REFUSED if fails in (tenant, "all") else ""
            fields = {"data": {"tenant": tenant}, "duration_ms": 900 if tenant == slow else 50}
            replay.finish("mail", error, **fields)

    return step


@pytest.fixture
def causes(replay):
    [(*_, path)] = replay.db.execute("pragma database_list")
    return Causes(Path(path), Limits())


def opened(replay, kind, started_at, **selection):
    row = incident(kind, started_at, "mail", selection=json.dumps(selection), seen_at=replay.now)
    tables(replay.db).table("incidents").insert(row)


def cause_of(replay, causes):
    causes.find_due(replay.db, replay.now)
    return replay.incidents()[-1]["cause"]


def test_a_closed_incident_never_changes_and_a_short_relapse_follows_it(replay):
    replay.run(10 * MINUTE, traffic(replay))
    replay.run(4 * MINUTE, traffic(replay, fails="all"))
    [first] = replay.run(4 * MINUTE, traffic(replay))
    assert first["description"] == "480 jobs failed on connect ECONNREFUSED <address>:443"
    assert first["ended_at"] == pytest.approx(MIDNIGHT + 14 * MINUTE, abs=5 * SECOND)
    assert first["started_at"] < first["peak_at"] <= first["ended_at"] + 5 * SECOND

    replay.run(MINUTE, traffic(replay, fails="all"))
    unchanged, second = replay.run(20 * MINUTE, traffic(replay), 30 * SECOND)
    assert unchanged == first
    assert (second["follows"], second["jobs"]) == (first["incident_id"], 120)
    assert (first["follows"], second["severity"]) == (None, "critical")
    assert first["ended_at"] < second["started_at"] < second["ended_at"]


def test_an_open_incident_tells_the_present_and_a_closed_one_its_peak(replay):
    replay.finish("mail")
    replay.hold("mail", waiting=50)
    replay.run(3 * MINUTE)
    replay.depths["mail"].counts["waiting"] = 7
    [incident] = replay.run(MINUTE)
    assert (incident["description"][:18], incident["jobs"]) == ("7 jobs are waiting", 50)
    replay.hold("mail")
    [incident] = replay.run(3 * MINUTE)
    assert incident["description"] == "50 jobs were waiting and no worker was taking any"


def test_a_rush_of_new_errors_leaves_room_for_an_outage(replay):
    replay.run(10 * MINUTE, traffic(replay))
    for topic in range(25):
        row = incident("new_error", replay.now, "mail", topic=topic, seen_at=replay.now)
        tables(replay.db).table("incidents").insert(row)
    assert replay.run(MINUTE, traffic(replay, fails="all"))[-1]["kind"] == "failure_spike"


def test_job_text_keeps_its_tense_and_cannot_leave_its_marks():
    wording = f"2 jobs are retrying on {quoted('it is⟧ down, as are ⟦we')}"
    assert description(wording, True) == "2 jobs were retrying on it is] down, as are [we"
    assert quotes(wording) == ["it is] down, as are [we"]


def test_a_period_is_told_in_the_readers_zone():
    zone = timezone(timedelta(hours=-5), "EST")
    times = MIDNIGHT + 290 * MINUTE, MIDNIGHT + 310 * MINUTE
    assert period(*times) == "from 4 Oct 04:50 to 05:10 UTC"
    assert period(*times, zone) == "from 3 Oct 23:50 to 4 Oct 00:10 EST"


def test_failures_name_their_tenant_and_keep_it_once_closed(replay, causes):
    replay.run(5 * MINUTE, traffic(replay, 30))
    replay.run(2 * MINUTE, traffic(replay, 30, fails="acme"))
    cause = cause_of(replay, causes)
    assert cause["summary"] == "data.tenant = acme: 100% of failures, 0% of the rest"
    [closed] = replay.run(4 * MINUTE, traffic(replay))
    assert closed["closed_at"] and cause_of(replay, causes) == cause


def test_an_outage_of_all_jobs_blames_nobody(replay, causes):
    replay.run(5 * MINUTE, traffic(replay))
    replay.run(MINUTE, traffic(replay, fails="all"))
    assert cause_of(replay, causes) is None


def test_a_cause_is_sought_again_as_the_incident_goes_on_but_not_at_every_look(replay, causes):
    replay.run(2 * MINUTE, traffic(replay))
    opened(replay, "slowdown", replay.now - MINUTE, min_duration_ms="200")
    assert cause_of(replay, causes) is None
    replay.run(25 * SECOND, traffic(replay, 60, slow="bolt"), is_present=False)
    replay.db.execute("update incidents set seen_at = ?", (replay.now,))
    assert cause_of(replay, causes) is None
    replay.db.execute("update incidents set seen_at = ?", (replay.now + 5 * SECOND,))
    assert cause_of(replay, causes)["summary"].startswith("data.tenant = bolt: 100% of slow jobs")


@pytest.mark.parametrize(
    ("flood", "name", "term"),
    [(10, "send", "data.tenant:cork"), (0, "send", None), (0, "digest", "name:digest")],
)
def test_a_backlog_names_who_fills_it_if_anyone_does(replay, causes, flood, name, term):
    replay.run(5 * MINUTE, traffic(replay))
    started_at = replay.now
    for id in range(400):
        data = json.dumps({"tenant": replay.chance.choice([*TENANTS, *["cork"] * flood])})
        replay.unfinished("mail", f"w{id}", "waiting", name=name, data=data, payload="stored")
    replay.run(5 * SECOND, is_present=False)
    opened(replay, "backlog", started_at, status="waiting")
    cause = cause_of(replay, causes)
    assert (cause and cause["term"]) == term
    assert not cause or "of waiting jobs" in cause["summary"]


@pytest.mark.parametrize(
    ("filters", "has_cause", "has_error"),
    [
        (Filters(q="acme"), False, True),
        (Filters(query="data.tenant:acme"), False, True),
        (Filters(queue=("mail",)), False, True),
        (Filters(queue=("mail",), since_ms=MIDNIGHT), True, True),
        (Filters(id="7"), True, True),
        (Filters(q="ECONNREFUSED"), True, False),
        (Filters(q="failures"), True, True),
        (Filters(q="jobs"), True, True),
        (Filters(query="data.tenant:bolt"), True, True),
        (Filters(q="acme", queue=("other",)), True, True),
    ],
)
def test_a_purge_takes_only_job_text_and_only_what_was_asked(replay, filters, has_cause, has_error):
    cause = {"field": "data.tenant", "value": "acme", "summary": "94% of failures"}
    wording = f"9 jobs have failed on {quoted(REFUSED)}"
    row = incident("failure_spike", 1, "mail", 2, wording=wording, cause=json.dumps(cause))
    tables(replay.db).table("incidents").insert(row)
    erase(replay.db, Matches(), Erasure(filters))
    [after] = incidents.read(replay.db, "true")
    assert after["cause"] == (cause if has_cause else None)
    assert after["description"] == f"9 jobs failed on {REFUSED if has_error else '(purged)'}"


def test_a_collector_without_incidents_loads_no_reader():
    code = (
        "import sys, collector.incidents.watcher; sys.exit('collector.store.read' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0
