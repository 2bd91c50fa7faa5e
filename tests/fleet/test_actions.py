"""Actions travel both ways between a fleet's console and its collectors."""

from contextlib import closing

from collector.core.clock import DAY, HOUR, now_ms
from collector.fleet import actions as in_fleet
from collector.fleet.purge.erase import carry_out
from collector.fleet.purge.scan import Purge
from collector.fleet.read.actions import ClickHouseActions
from collector.fleet.shipping.shipper import Shipper, connect
from collector.model.action import MUTE, NOTE, REGRESS, UNMUTE, Action
from collector.query.filters import Filters
from collector.store.actions import SqliteActions
from collector.store.database import open_for_writing
from collector.store.write import actions
from tests.fleet.test_purge import ANN, tables_holding
from tests.support.history import finish, seed
from tests.support.watched import incident, seed_watched


class Collector:
    def __init__(self, fleet, folder, name, cleanup):
        path, settings = folder / f"{name}.db", fleet.settings(INSTANCE_NAME=name)
        seed(path, [finish(name, state="Failed", last_error="Mailbox full")])
        seed_watched(path, [incident("queue_stuck", 1_700_000_000_000)])
        self.db = cleanup.enter_context(closing(open_for_writing(path)))
        self.store = cleanup.enter_context(closing(connect(settings)))
        self.ship, self.actions = (
            Shipper(settings, self.db, self.store).ship,
            SqliteActions(self.db),
        )
        self.ship()

    def reasons(self):
        return sorted(mute["reason"] for mute in self.actions.mutes(Filters()))


def mute(reason, **fields):
    return Action(MUTE, "ann", "", {"queue": "emails", "text": reason}, **fields)


def test_the_consoles_actions_reach_the_collectors_that_they_concern(
    fleet, tmp_path, cleanup, start_console
):
    eu, us = (Collector(fleet, tmp_path, name, cleanup) for name in ("eu", "us"))
    console = start_console("--fleet", CLICKHOUSE_URL=fleet.url)
    [error], [stuck] = console.json("/v1/errors"), console.json("/v1/incidents", instance="eu")
    group = error["error_group"]
    for path, body in (
        ("mutes", {"queue": "*", "for": "1h", "reason": "all"}),
        ("mutes", {"queue": "*", "for": "1h", "reason": "us only", "instance": "us"}),
        ("deploys", {"name": "late", "at": now_ms() - DAY}),
        (f"errors/{group}/resolve", {}),
        (f"incidents/{stuck['incident_id']}/acknowledge", {}),
    ):
        assert (reply := console.http.post(f"/v1/{path}", json=body)).is_success, path
    assert reply.json()["acknowledged_by"] == "localhost"  # Not what it read before it wrote.
    assert (
        console.http.post("/v1/deploys", json={"name": "a", "instance": "eu1"}).status_code == 400
    )
    answered = {row["instance"]: row["acknowledged_by"] for row in console.json("/v1/incidents")}
    assert answered == {"eu": "localhost", "us": None}

    eu.ship(), us.ship()

    assert (eu.reasons(), us.reasons()) == (["all"], ["all", "us only"])
    assert [row["name"] for row in us.actions.deploys(Filters())] == ["late"]
    assert us.actions.error_statuses(Filters()) == {group: "resolved"}
    here = [{"incident_id": "1", "opened_at": stuck["opened_at"]}]
    assert [len(each.actions.on_incidents(here)[0]) for each in (eu, us)] == [1, 0]

    actions.add(eu.db, Action(REGRESS, "", group, {"queue": "emails", "since": now_ms()}))
    eu.ship()
    assert [row["error_group"] for row in console.json("/v1/errors", status="regressed")] == [group]
    assert console.json("/v1/errors", instance="us")[0]["status"] == "resolved"
    for page in ("/", "/errors", f"/error?error_group={group}", "/incidents"):
        assert console.http.get(page).status_code == 200, page


def test_a_files_own_actions_stay_its_own_and_are_sent_once(fleet, tmp_path, cleanup):
    eu, us = (Collector(fleet, tmp_path, name, cleanup) for name in ("eu", "us"))
    in_fleet.add(eu.store, shared := mute("all"))
    actions.add(eu.db, mute("own", at=now_ms() - 2 * HOUR))
    for each in (eu, us, eu):
        each.ship()
    assert (eu.reasons(), us.reasons()) == (["all", "own"], ["all"])
    assert fleet.rows("select instance from actions order by 1") == [("",), ("eu",)]

    actions.add(eu.db, Action(UNMUTE, "ann", shared.id))
    eu.ship(), us.ship()
    assert (eu.reasons(), us.reasons()) == (["own"], [])

    in_fleet.add(eu.store, mute("left behind", instance="retired"))
    assert [row["reason"] for row in ClickHouseActions(eu.store).mutes(Filters())] == ["own"]


def test_a_purge_reaches_notes_and_reasons_and_their_copies(fleet, tmp_path, cleanup):
    eu = Collector(fleet, tmp_path, "eu", cleanup)
    in_fleet.add(eu.store, mute(f"{ANN} asked"), mute("harmless"))
    actions.add(eu.db, Action(NOTE, "bob", "1@1", {"queue": "emails", "text": f"Told {ANN}"}))
    eu.ship()

    carry_out(fleet.settings(), Purge(Filters(query=ANN), substring=False))
    eu.ship()

    assert tables_holding(fleet, ANN) == []
    assert eu.reasons() == ["(purged)", "harmless"]
    assert [note.details["text"] for note in eu.actions.find(NOTE)] == ["(purged)"]
