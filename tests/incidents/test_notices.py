"""The settings of notices, `hoofprint check --notify`, and a collector's heartbeat and restarts."""

import time

import pytest

from collector.core.errors import UsageError
from collector.core.settings import load
from collector.incidents import heartbeat, receivers
from collector.incidents.limits import SPEED_VARIABLE
from collector.incidents.notices import console_link
from tests.incidents.receiver import TOKEN
from tests.support import free_port, wait_for


@pytest.mark.parametrize("between", [",", ", ", " ", "\n"])
def test_urls_are_split_only_where_another_begins(between):
    urls = ("slack://a/b/c/#ops", "mailtos://u:p@example.com?to=a@example.com,b@example.com")
    settings = load({"NOTIFY_URLS": between.join(urls) + ","})
    assert settings.notify_urls == urls
    assert "u:p" not in repr(settings)


@pytest.mark.parametrize("between", [",", ", ", " ", "\n", ";"])
def test_routes_are_split_only_where_another_begins(between):
    mail = "mailtos://u:p@example.com?to=a@example.com,b@example.com&click=https://example.com"
    items = (f"all:my queue={mail}", "Retry-Storm : eu:* = slack://a/#b", "json://c", "*=json://d")
    settings = load({"NOTIFY_ROUTES": between.join(items) + ","})
    assert settings.notify_routes == (
        ("all", "my queue", mail),
        ("retry_storm", "eu:*", "slack://a/#b"),
        ("retry_storm", "eu:*", "json://c"),
        ("all", "*", "json://d"),
    )
    assert "u:p" not in repr(settings)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"NOTIFY_ROUTES": f"slack://{TOKEN}"}, "goes in NOTIFY_URLS"),
        ({"NOTIFY_ROUTES": f"billing=slack://{TOKEN}"}, "Item 1 must start with one of all, "),
        ({"NOTIFY_ROUTES": f"all:a=json://a,all:b,c=json://{TOKEN}"}, "the next has no URL"),
        ({"NOTIFY_ROUTES": f"all:a=json://a,critical:*=hooks/{TOKEN}"}, "the next has no URL"),
        ({"NOTIFY_ROUTES": f"all:=json://{TOKEN}"}, "needs a queue after its colon"),
        ({"NOTIFY_ROUTES": f"all:a=slak://{TOKEN}"}, "cannot use URL 1 of NOTIFY_ROUTES"),
        ({"NOTIFY_ROUTES": "all=json://a", "STORE_ENABLED": "no"}, "needs STORE_ENABLED"),
        ({"NOTIFY_HEARTBEAT_URL": f"ping.example.com/{TOKEN}"}, "takes one http"),
        ({"NOTIFY_HEARTBEAT_URL": f"https://me:{TOKEN}@example.com"}, "without a login"),
        ({"NOTIFY_HEARTBEAT_URL": "http://a", "STORE_ENABLED": "no"}, "needs STORE_ENABLED"),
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
    switch = start_receiver()
    redis_server.client.hset("bull:mail:meta", "opts.maxLenEvents", 10_000)
    redis_server.client.xadd("bull:mail:events", {"event": "drained"})
    hoofprint = make_hoofprint(
        REDIS_URL=redis_server.url,
        NOTIFY_URLS=good.url,
        NOTIFY_ROUTES=f"all:mail={bad.url},all:mial={bad.url}",
        NOTIFY_HEARTBEAT_URL=f"{switch.address}/{TOKEN}",
    )
    report = hoofprint.call("check").stdout
    assert "Apprise accepts 2 URLs" in report
    assert report.count("matches no queue") == report.count("names mial, which matches no") == 1
    assert good.requests == switch.requests == []

    result = hoofprint.call("check", "--notify")
    assert [notice["title"] for notice in good.notices] == ["Hoofprint: a trial notice"]
    assert "URL 1 of NOTIFY_URLS (json://) took it." in result.stdout
    assert "URL 1 of NOTIFY_ROUTES (json://) did not take it." in result.stdout
    assert "NOTIFY_HEARTBEAT_URL took it." in result.stdout
    assert "403" in result.stdout
    assert result.returncode == 1
    assert TOKEN not in result.stdout + result.stderr


def test_a_heartbeat_that_fails_says_why_and_hides_its_url(start_receiver):
    gone, closed = start_receiver(status=404).address, f"http://127.0.0.1:{free_port()}"
    assert heartbeat.fetch(f"{gone}/{TOKEN}") == "It answered with status 404."
    assert "refused" in (reason := heartbeat.fetch(f"{closed}/{TOKEN}"))
    assert TOKEN not in reason


def test_a_killed_collector_loses_no_notice_and_a_blind_one_has_no_heartbeat(
    start_hoofprint, redis_server, bullmq, start_receiver
):
    hook, switch = start_receiver(status=503), start_receiver()
    hoofprint = start_hoofprint(
        "collect",
        NOTIFY_ROUTES=f"queue_stuck:orphans={hook.url},source_down={hook.url}",
        NOTIFY_HEARTBEAT_URL=f"{switch.address}/{TOKEN}?status=up",
        **{SPEED_VARIABLE: 100},
    )
    wait_for(lambda: switch.requests)
    bullmq.add("orphans")
    wait_for(lambda: hoofprint.metric("hoofprint_notice_errors_total") and switch.requests[1:])
    assert {request.path for request in switch.requests} == {f"/{TOKEN}?status=up"}
    hoofprint.kill()
    hook.status = 200
    hook.clear()
    hoofprint.start()
    [notice] = wait_for(lambda: hook.notices)
    assert notice["title"] == "Hoofprint: queue stuck in orphans (incident 1)"

    redis_server.stop()
    [notice] = wait_for(lambda: hook.notices[1:])
    assert notice["title"] == "Hoofprint: source down (incident 2)"
    beats, until = len(switch.requests), time.monotonic() + 2  # Three minutes at this speed.
    wait_for(lambda: time.monotonic() > until)
    assert len(switch.requests) <= beats + 1
    assert TOKEN not in hoofprint.log
