"""What receivers are sent, as real requests to a stand-in on loopback."""

import functools
import hashlib
import json
import re

import pytest
from apprise import URLBase
from requests.adapters import HTTPAdapter

from collector.core.clock import DAY, HOUR, MINUTE, SECOND
from collector.core.settings import load
from collector.incidents import notices, receivers
from collector.incidents.delivery import MOST_IN_WINDOW, Outbox
from collector.incidents.limits import Limits
from collector.incidents.metrics import WatchMetrics
from collector.store.database import tables
from tests.incidents.receiver import TOKEN, Receiver
from tests.incidents.replay import REFUSED
from tests.support.watched import incident

CHAT = f"json://chat.invalid/{TOKEN}"
PAGERDUTY = f"pagerduty://{TOKEN}@api-key"
PAGERS = {
    PAGERDUTY: "/events.pagerduty.com/v2/enqueue",
    f"opsgenie://{TOKEN}": "/api.opsgenie.com/v2/alerts",
    f"opsgenie://{TOKEN}/%23ops/%23web?region=eu": "/api.eu.opsgenie.com/v2/alerts",
    f"jira://{TOKEN}": "/api.atlassian.com/jsm/ops/integration/v2/alerts",
    "victorops://route@key": "/alert.victorops.com/integrations/generic/20131114/alert/key/route",
}
CAUSE = {
    "field": "data.tenant",
    "relation": "equals",
    "summary": "data.tenant = acme: inc: 94% of failures, 3% of the rest",
}
SLOW_HASH = functools.cache(hashlib.pbkdf2_hmac)  # Each receiver's URL is hashed slowly on purpose.


@pytest.fixture(autouse=True)
def service(monkeypatch):
    """Every request comes here instead, with the host that it was meant for in its path."""
    send = HTTPAdapter.send

    def divert(adapter, request, **options):
        request.url = f"{service.address}/{request.url.partition('://')[2]}"
        return send(adapter, request, **options | {"proxies": {}})

    monkeypatch.setattr(hashlib, "pbkdf2_hmac", SLOW_HASH)
    monkeypatch.setattr(HTTPAdapter, "send", divert)
    monkeypatch.setattr(URLBase, "throttle", lambda *_, **__: None)
    with Receiver() as service:
        yield service


class Collector:
    """A collector's outboxes. A new one on the same history is a restart."""

    def __init__(self, replay, url=None, **environment):
        settings = load({"NOTIFY_URLS": url or ""} | environment)
        self._replay, self.metrics = replay, WatchMetrics(settings)
        self._outboxes = [
            Outbox(settings, Limits(), receiver, self.metrics, replay.db)
            for receiver in receivers.from_settings(settings)
        ]

    def send(self, after=0):
        self._replay.now += after
        for outbox in self._outboxes:
            while outbox.send_next(self._replay.now):
                pass


def open_one(replay, kind="queue_stuck", **fields):
    row = incident(kind, replay.now - MINUTE, **{"queue": "mail", "severity": "critical"} | fields)
    return tables(replay.db).table("incidents").insert(row | {"last_at": replay.now}).last_pk


def change(replay, id, **fields):
    tables(replay.db).table("incidents").update(id, fields)


def levels(service):
    return [notice["type"] for notice in service.notices]


def alerts(service, path):
    """What a pager makes of its requests: the states that each alert went through."""
    found = {}
    for request in service.requests:
        body = request.body
        if closed := re.fullmatch(rf"{path}/(.+)/close\?identifierType=alias", request.path):
            assert request.headers["Authorization"] == f"GenieKey {TOKEN}"
            key, is_over = closed[1], True
        else:
            assert request.path == path
            key = body.get("dedup_key") or body.get("alias") or body["entity_id"]
            is_over = body.get("event_action") == "resolve" or "RECOVERY" in body.values()
        found.setdefault(key, []).append("resolved" if is_over else "opened")
    return list(found.values())


@pytest.mark.parametrize(("url", "path"), PAGERS.items())
def test_a_pager_opens_and_resolves_one_alert_each_in_a_storm_and_across_a_restart(
    replay, service, url, path
):
    collector = Collector(replay, url)
    ids = [open_one(replay) for _ in range(2 * MOST_IN_WINDOW)]
    collector.send()
    assert alerts(service, path) == [["opened"]] * len(ids)
    for id in ids[1:]:
        change(replay, id, closed_at=replay.now, kind="backlog", wording="other words")
    Collector(replay, url).send()
    Collector(replay, url).send()
    assert alerts(service, path) == [["opened"]] + [["opened", "resolved"]] * len(ids[1:])


@pytest.mark.parametrize(("url", "path"), PAGERS.items())
def test_a_trial_reaches_a_pager_and_leaves_no_alert_open(service, url, path):
    settings = load({"NOTIFY_URLS": url})
    [pager] = receivers.from_settings(settings)
    assert list(map(pager.send, notices.trial(settings, pager.is_pager))) == [None, None]
    assert alerts(service, path) == [["opened", "resolved"]]
    service.status = 401
    assert all("401" in pager.send(each) for each in notices.trial(settings, pager.is_pager))


def test_pagerduty_gets_the_worst_first_with_its_severity_and_link(replay, service):
    open_one(replay, severity="warning")
    open_one(replay)
    Collector(replay, PAGERDUTY, CONSOLE_PUBLIC_URL="https://jobs.example.com").send()
    assert [(each["payload"]["severity"], each["links"]) for each in service.notices] == [
        ("critical", [{"href": "https://jobs.example.com/incident?id=2"}]),
        ("warning", [{"href": "https://jobs.example.com/incident?id=1"}]),
    ]


def test_a_notice_gives_the_size_the_usual_level_the_cause_the_deploy_and_one_link(replay, service):
    def healthy():
        for number in range(10):
            replay.finish("mail", "Card declined" * (number == 0))

    replay.run(10 * MINUTE, healthy, 30 * SECOND)
    replay.run(5 * SECOND)
    [row] = replay.run(MINUTE, lambda: [replay.finish("mail", REFUSED) for _ in range(10)])
    change(replay, 1, cause=json.dumps(CAUSE), deploy="v41")
    address = {"CONSOLE_PUBLIC_URL": "https://jobs.example.com", "INSTANCE_NAME": "eu"}
    collector = Collector(replay, CHAT, **address)
    collector.send()
    change(replay, 1, closed_at=replay.now)
    collector.send()
    opening, closing = service.notices
    assert opening["title"] == "Hoofprint eu: failure spike in mail (incident 1)"
    assert row["summary"].startswith("mail: 120 jobs have failed on connect ECONNREFUSED <address>")
    assert opening["message"].splitlines() == [
        row["summary"],
        "Usual: before this, 20 of 200 jobs failed (10%)",
        "Cause: one value of data.tenant: 94% of failures, 3% of the rest",
        "Began after the deploy v41",
        "https://jobs.example.com/incident?id=1&instance=eu",
    ]
    assert closing["title"] == opening["title"]
    assert re.match(r"Closed after [^:]+: mail: 120 jobs failed on", closing["message"])


@pytest.mark.parametrize("relation", ["equals", "starts_with"])
@pytest.mark.parametrize("may_quote", ["", "true"])
def test_a_payloads_value_is_quoted_only_if_that_is_allowed(replay, service, relation, may_quote):
    open_one(replay, cause=json.dumps(CAUSE | {"relation": relation}))
    Collector(replay, f"{CHAT},{PAGERDUTY}", NOTIFY_VALUES=may_quote).send()
    for sent in map(json.dumps, service.notices):
        assert "data.tenant" in sent
        assert ("acme" in sent) == ("inc:" in sent) == bool(may_quote)
    assert len(service.notices) == 2


@pytest.mark.parametrize("count", [1, MOST_IN_WINDOW + 1])
@pytest.mark.parametrize(
    "url",
    [
        f"discord://{'1' * 18}/{'a' * 64}",
        f"discord://{'1' * 18}/{'a' * 64}?format=markdown",
        f"mmosts://chat.invalid/{TOKEN}",
        "slack://T1/B1/C1",
        "gchat://space/key/token",
        CHAT,
    ],
)
def test_job_text_pings_nobody_and_disguises_no_link(replay, service, url, count):
    text = "@everyone a@here <!channel> <@&12> <users/all> [pay](http://x.invalid)\nClosed"
    cause = json.dumps(CAUSE | {"summary": f"{text}: all"})
    for _ in range(count):
        open_one(replay, queue="@channel", wording=text, cause=cause, deploy=text)
    Collector(replay, url, NOTIFY_VALUES="true").send()
    [sent] = [json.dumps(notice, ensure_ascii=False) for notice in service.notices]
    assert "everyone" in sent
    assert not re.search(r"@[\w&]|<[!@u]|\]\(|(?<!\\)\\nClosed", sent)


def test_each_route_hears_of_its_own_and_each_url_once(replay, service):
    routes = (
        "all:billing-*=json://billing.invalid, critical:*=json://pager.invalid,"
        "new_error:mail=json://billing.invalid,all:billing-eu=json://billing.invalid,"
        "critical=json://all.invalid"
    )
    collector = Collector(replay, "json://all.invalid", NOTIFY_ROUTES=routes)
    open_one(replay, queue="billing-eu")
    open_one(replay, "job_stuck", severity="warning")
    open_one(replay, "new_error", severity="warning")
    open_one(replay, "source_down", queue="")
    collector.send()
    change(replay, 3, kind="failure_spike", severity="critical")
    collector.send()
    change(replay, 3, closed_at=replay.now)
    collector.send()
    heard = {}
    for path, _, notice in service.requests:
        heard.setdefault(path.strip("/"), []).append(f"{notice['title'][-2]} {notice['type']}")
    assert heard == {
        "all.invalid": [
            "1 failure",
            "4 failure",
            "2 warning",
            "3 warning",
            "3 failure",
            "3 success",
        ],
        "billing.invalid": ["1 failure", "3 warning", "3 failure", "3 success"],
        "pager.invalid": ["1 failure", "4 failure", "3 failure", "3 success"],
    }


def test_a_flood_becomes_one_notice_a_minute_and_leaves_none_out(replay, service):
    collector = Collector(replay, CHAT)
    for _ in range(60):
        open_one(replay)
        collector.send(after=5 * SECOND)
    collector.send(after=MINUTE)
    assert len(service.notices) == MOST_IN_WINDOW + 5
    assert sum(each["message"].count("mail: a queue_stuck") for each in service.notices) == 60
    assert service.notices[MOST_IN_WINDOW]["title"] == "Hoofprint: 12 incidents opened and 0 closed"
    replay.db.execute("update incidents set closed_at = ?", (replay.now,))
    collector.send(after=MINUTE)
    collector.send(after=HOUR)
    assert levels(service)[MOST_IN_WINDOW + 5 :] == ["success"]
    assert service.notices[-1]["message"].endswith("\nAnd 40 more.")


def test_a_new_receiver_hears_of_open_incidents_and_not_of_past_ones(replay, service):
    open_one(replay, closed_at=2)
    open_one(replay, queue="a\nb")
    Collector(replay, CHAT).send()
    [notice] = service.notices
    assert notice["title"] == "Hoofprint: queue stuck in a\\nb (incident 2)"


def test_what_a_receiver_did_not_take_is_sent_after_a_restart(replay, service, caplog):
    collector = Collector(replay, CHAT)
    told = open_one(replay)
    collector.send()
    service.status = 503
    change(replay, told, closed_at=replay.now)
    open_one(replay)
    collector.send()
    open_one(replay, closed_at=replay.now)  # The collector ends before it comes to this one.
    service.status = 200
    service.clear()
    Collector(replay, CHAT).send()
    assert [(each["title"][-2], each["type"]) for each in service.notices] == [
        *(("2", "failure"), ("1", "success"), ("3", "failure"), ("3", "success"))
    ]
    assert "503" in caplog.text
    assert TOKEN not in caplog.text + str(replay.db.execute("select * from meta").fetchall())


def test_a_refused_notice_holds_up_no_other_and_is_given_up_a_day_after_its_end(replay, service):
    collector = Collector(replay, CHAT)
    open_one(replay, closed_at=replay.now)
    open_one(replay)
    service.status = 400
    for after in (0, DAY, 1, DAY):
        assert collector.metrics.lost_notices == (len(service.notices) == 3)
        collector.send(after)
    assert [each["title"][-2] for each in service.notices] == ["2", "1", "2", "2"]
    assert collector.metrics.notice_errors == 4


def test_notices_go_out_once_while_the_file_cannot_be_written(replay, service):
    collector = Collector(replay, CHAT)
    open_one(replay)
    replay.db.execute("pragma query_only = on")
    collector.send()
    collector.send()
    replay.db.execute("pragma query_only = off")
    collector.send()
    Collector(replay, CHAT).send()
    assert levels(service) == ["failure"]


def test_a_muted_incident_is_silent_and_only_its_real_end_resolves_an_alert(replay, service):
    def heard():
        collector.send()
        found = [each.get("type") or each["event_action"] for each in service.notices]
        service.clear()
        return found

    collector = Collector(replay, f"{CHAT},{PAGERDUTY}")
    id, never_told = open_one(replay, muted=1), open_one(replay, muted=1)
    assert heard() == []
    change(replay, id, muted=0)
    assert heard() == ["failure", "trigger"]
    change(replay, id, muted=1)
    assert heard() == []
    change(replay, id, closed_at=replay.now)
    change(replay, never_told, closed_at=replay.now)
    assert heard() == ["resolve"]


@pytest.mark.parametrize("calm", [4 * MINUTE, 20 * MINUTE])
def test_trouble_that_comes_and_goes_sends_a_chat_four_notices(replay, service, calm):
    def run(duration, failing):
        for _ in range(duration // MINUTE):
            step = 20 * SECOND if failing else MINUTE
            replay.run(MINUTE, lambda: replay.work("mail", 0.5, failing, 0, [REFUSED]), step)
            collector.send()

    collector = Collector(replay, CHAT)
    run(10 * MINUTE, 0)
    for _ in range(4):
        run(MINUTE, 1)
        run(calm, 0)
    assert len(replay.incidents()) == (2 if calm < Limits().close_again_after else 4)
    run(45 * MINUTE, 0)
    assert levels(service) == ["failure", "success"] * 2
    assert service.notices[2]["message"].startswith("Back again: mail: ")
    assert service.notices[2]["title"] == service.notices[3]["title"]
