"""/v1/incidents and /v1/schedulers, on the rows that conftest.py seeds."""

import pytest

from collector.core.clock import HOUR


@pytest.mark.parametrize(
    ("filters", "kinds"),
    [
        ({}, ["queue_stuck", "new_error", "retry_storm"]),
        ({"open": "true"}, ["queue_stuck"]),
        ({"open": "false"}, ["new_error", "retry_storm"]),
        ({"queue": "{emails,other}", "kind": "$__all"}, ["new_error", "retry_storm"]),
        ({"kind": "{retry_storm,queue_stuck}"}, ["queue_stuck", "retry_storm"]),
        ({"kind": "new_error, queue_stuck"}, ["queue_stuck", "new_error"]),
        ({"since_ms": 5 * HOUR}, ["queue_stuck"]),
        ({"since_ms": HOUR // 2, "until_ms": 2 * HOUR}, ["retry_storm"]),
        ({"until_ms": 2 * HOUR + 1}, ["queue_stuck", "retry_storm"]),
        ({"since_ms": 6 * HOUR, "until_ms": 5 * HOUR}, []),
    ],
)
def test_incidents_are_filtered_and_open_ones_come_first(api, history, filters, kinds):
    times = {name: history.start + ms for name, ms in filters.items() if name.endswith("_ms")}
    assert [row["kind"] for row in api.json("/v1/incidents", **filters | times)] == kinds


def test_one_incident_is_its_row_with_a_timeline(api):
    [row] = api.json("/v1/incidents", kind="retry_storm")
    one = api.json(f"/v1/incidents/{row['incident_id']}")
    events = [(entry["event"], entry["at"]) for entry in one.pop("timeline")]
    assert one == row
    names = {"started": "started_at", "opened": "opened_at", "ended": "ended_at"}
    assert events == [(e, row[name]) for e, name in (names | {"closed": "closed_at"}).items()]


@pytest.mark.parametrize(("id", "status"), [("999", 404), ("9" * 25, 404), ("seven", 400)])
def test_an_unknown_incident_is_explained(api, id, status):
    reply = api.get(f"/v1/incidents/{id}")
    assert reply.status_code == status
    assert "incident" in reply.json()["error"]


@pytest.mark.parametrize(
    ("filters", "ids"),
    [
        ({}, ["monthly", "hourly", "gone"]),
        ({"queue": "emails"}, ["hourly", "gone"]),
        ({"name": "sync"}, ["hourly"]),
        ({"status": "overdue,removed"}, ["monthly", "gone"]),
    ],
)
def test_schedulers_are_filtered_and_overdue_ones_come_first(api, filters, ids):
    assert [row["scheduler_id"] for row in api.json("/v1/schedulers", **filters)] == ids


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("/v1/incidents?open=maybe", "open takes"),
        ("/v1/incidents?kind=storm", "kind takes retry_storm"),
        ("/v1/schedulers?status=waiting", "status takes ok"),
    ],
)
def test_an_unknown_value_is_refused(api, path, message):
    reply = api.get(path)
    assert reply.status_code == 400
    assert message in reply.json()["error"]
