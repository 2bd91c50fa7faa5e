"""Notices: their rate, their settings, and `hoofprint check --notify`."""

import threading

import pytest

from collector.core.clock import MINUTE, SECOND
from collector.core.errors import UsageError
from collector.core.settings import load
from collector.incidents import notices, receivers
from collector.incidents.notices import MOST_IN_WINDOW, Notices, Outbox, console_link
from collector.store.database import tables
from tests.incidents.receiver import TOKEN
from tests.support import wait_for


def open_one(replay, **fields):
    row = {"kind": "queue_stuck", "queue": "mail", "subject": "", "wording": "stuck"}
    tables(replay.db).table("incidents").insert(row | {"selection": "{}", "opened_at": 1} | fields)


def test_a_flood_becomes_one_notice_a_minute_and_leaves_none_out(replay):
    sent = []
    sender = Notices(load({}), [sent.append])
    for step in range(60):
        open_one(replay)
        sender.send_due(replay.db, step * 5 * SECOND)
    sender.send_due(replay.db, 6 * MINUTE)
    assert len(sent) == MOST_IN_WINDOW + 5
    assert sum(notice.body.count("mail: stuck") for notice in sent) == 60
    assert sent[MOST_IN_WINDOW].title == "Hoofprint: 12 incidents opened and 0 closed"


def test_a_new_receiver_hears_of_open_incidents_and_not_of_past_ones(replay):
    sent = []
    open_one(replay, closed_at=2)
    open_one(replay, queue="a\nb")
    Notices(load({"INSTANCE_NAME": "eu"}), [sent.append]).send_due(replay.db, 0)
    assert [notice.title for notice in sent] == ["Hoofprint eu: incident 2 in a\\nb"]


def test_a_refused_notice_is_tried_again_and_then_counted(start_receiver, monkeypatch, caplog):
    monkeypatch.setattr(notices, "_RETRY_SECONDS", (0, 0))
    hook, lost = start_receiver(status=500), []
    settings = load({"NOTIFY_URLS": hook.url})
    [receiver] = receivers.from_settings(settings)
    Outbox(receiver, lambda: lost.append(1), threading.Event()).put(notices.trial(settings))
    wait_for(lambda: lost)
    assert len(hook.notices) == 3
    assert "500" in caplog.text
    assert TOKEN not in caplog.text


@pytest.mark.parametrize("between", [",", ", ", " ", "\n"])
def test_urls_are_split_only_where_another_begins(between):
    urls = ("slack://a/b/c/#ops", "mailtos://u:p@example.com?to=a@example.com,b@example.com")
    settings = load({"NOTIFY_URLS": between.join(urls) + ","})
    assert settings.notify_urls == urls
    assert "u:p" not in repr(settings)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"NOTIFY_URLS": f"hooks.example.com/{TOKEN}"}, "NOTIFY_URLS takes URLs"),
        ({"NOTIFY_URLS": f'"slack://{TOKEN}"'}, "without quotes"),
        ({"NOTIFY_URLS": f"json://127.0.0.1,slak://{TOKEN}"}, "cannot use URL 2 of NOTIFY_URLS"),
        ({"NOTIFY_URLS": "json://127.0.0.1", "STORE_ENABLED": "no"}, "needs STORE_ENABLED"),
        ({"INCIDENTS_SILENCE": "dead-letters"}, "where a kind is retry_storm"),
        ({"INCIDENTS_SILENCE": "new_error:"}, "INCIDENTS_SILENCE takes"),
        ({"CONSOLE_PUBLIC_URL": "jobs.example.com"}, "CONSOLE_PUBLIC_URL takes an http"),
    ],
)
def test_a_wrong_setting_is_named_and_no_url_is_shown(settings, message):
    with pytest.raises(UsageError, match=message) as refusal:
        receivers.from_settings(load(settings))
    assert TOKEN not in str(refusal.value)


@pytest.mark.parametrize("path", ["", "/", "/jobs", "/jobs/"])
def test_a_link_has_the_base_url_once(path):
    settings = load({"CONSOLE_PUBLIC_URL": f"https://ops.example.com{path}", "BASE_URL": "jobs"})
    assert (
        console_link(settings, "/flow?trace_id=1") == "https://ops.example.com/jobs/flow?trace_id=1"
    )


def test_check_sends_a_trial_notice_only_when_asked(make_hoofprint, redis_server, start_receiver):
    good, bad = start_receiver(), start_receiver(status=403)
    hoofprint = make_hoofprint(REDIS_URL=redis_server.url, NOTIFY_URLS=f"{good.url},{bad.url}")
    assert "Apprise accepts 2 URLs" in hoofprint.call("check").stdout
    assert good.notices == []

    result = hoofprint.call("check", "--notify")
    assert [notice["title"] for notice in good.notices] == ["Hoofprint: a trial notice"]
    assert "URL 1 of NOTIFY_URLS (json://) took it." in result.stdout
    assert "URL 2 of NOTIFY_URLS (json://) did not take it." in result.stdout
    assert "403" in result.stdout
    assert result.returncode == 1
    assert TOKEN not in result.stdout + result.stderr
