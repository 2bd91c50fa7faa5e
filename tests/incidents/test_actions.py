"""What mutes, resolves, deploys and closing by hand do to the incidents."""

import itertools
import json

import pytest

from collector.core.clock import DAY, HOUR, MINUTE, SECOND, now_ms
from collector.core.errors import UsageError
from collector.core.settings import load
from collector.core.values import RISE_KINDS
from collector.incidents import incidents
from collector.incidents.limits import SPEED_VARIABLE
from collector.model import action as kinds
from collector.model.action import Action
from collector.query.filters import Filters
from collector.store.actions import SqliteActions
from collector.store.write import actions
from tests.incidents.receiver import Receiver
from tests.incidents.replay import REFUSED, Replay
from tests.support import wait_for

BUG = "Cannot read properties of undefined"


class Mail(Replay):
    @property
    def stored(self):
        return SqliteActions(self.db)

    def go(self, duration, shares=None, step=5 * SECOND, **options):
        """Of 50 jobs a step, each error fails its share. Gives the kinds and states of all."""

        def traffic():
            errors = [
                error for error, share in (shares or {}).items() for _ in range(int(50 * share))
            ]
            for number in range(50):
                self.fail(errors[number]) if number < len(errors) else self.finish("mail")

        rows = self.run(duration, traffic, step, **options)
        return [
            (r["kind"], "closed" if r["closed_at"] else "muted" if r["muted"] else "open")
            for r in rows
        ]

    def fail(self, error, **fields):
        error, _, frames = error.partition("\n")
        stacks = json.dumps([f"Error: {error}\n{frames}"] if frames else [])
        self.finish("mail", error, stacktrace=stacks, **fields)

    def act(self, kind, subject="", /, **details):
        actions.add(self.db, action := Action(kind, "ann", subject, details, self.now))
        return action

    def group(self, error):
        return self.db.execute("select id from error_groups where sample = ?", (error,)).fetchone()[
            0
        ]

    def status(self, error):
        return self.stored.error_statuses(Filters()).get(self.group(error), "open")


@pytest.fixture(scope="module")
def warm(tmp_path_factory):
    warm = Mail(tmp_path_factory.mktemp("warm") / "history.db")
    warm.go(10 * MINUTE, step=30 * SECOND)
    yield warm
    warm.db.close()


@pytest.fixture
def mail(tmp_path, warm):
    """One queue, healthy for the first ten minutes."""
    mail = Mail(tmp_path / "history.db").become(warm)
    yield mail
    mail.db.close()


def test_a_mute_keeps_an_incident_open_and_ends_without_a_restart(mail):
    assert mail.go(MINUTE, {BUG: 0.8}) == [("failure_spike", "open")]
    mute = mail.act(kinds.MUTE, queue="m*", kind="failure_spike")
    assert mail.go(3 * MINUTE, {BUG: 0.8}) == [("failure_spike", "muted")]
    mail.act(kinds.UNMUTE, mute.id)
    assert mail.go(5 * SECOND, {BUG: 0.8}) == [("failure_spike", "open")]


def test_a_muted_queue_opens_its_incidents_muted(mail):
    mail.act(kinds.MUTE, queue="mail")
    assert mail.go(MINUTE, {BUG: 0.8}) == [("failure_spike", "muted")]


def test_a_muted_kind_does_not_hide_a_new_error(mail):
    mail.act(kinds.MUTE, queue="mail", kind="failure_spike")
    assert mail.go(4 * MINUTE, {BUG: 0.8}) == [("failure_spike", "muted"), ("new_error", "open")]


def test_a_silenced_kind_does_not_hide_a_new_error_and_is_listed(mail):
    mail.silence(INCIDENTS_SILENCE="failure_spike:mail,all:test-*")
    assert mail.go(4 * MINUTE, {BUG: 0.8}) == [("new_error", "open")]
    listed = {(m["kind"], m["queue"], m["by"]) for m in mail.stored.mutes(Filters())}
    assert listed == {
        ("failure_spike", "mail", "INCIDENTS_SILENCE"),
        (None, "test-*", "INCIDENTS_SILENCE"),
    }

    mail.silence()
    mail.go(5 * SECOND)
    assert mail.stored.mutes(Filters()) == []


@pytest.mark.parametrize("item", ["all:reports:2h", "backlog:reports=30m", "source_down:mail"])
def test_a_silence_that_matches_nothing_is_refused(item):
    with pytest.raises(UsageError, match=r"INCIDENTS_SILENCE takes .* without a"):
        load({"INCIDENTS_SILENCE": item})


def test_a_muted_error_hides_no_other(mail):
    mail.go(MINUTE, {BUG: 0.5})
    mail.act(kinds.MUTE, error_group=mail.group(BUG))
    found = mail.go(MINUTE, {BUG: 0.5, REFUSED: 0.4})
    assert found == [("failure_spike", "muted"), ("failure_spike", "open")]


def test_a_muted_error_does_not_hide_the_same_words_from_another_place(mail):
    here, there = (f"{BUG}\n    at {name} (/app/{name}.js:1:1)" for name in ("render", "charge"))
    mail.go(MINUTE, {here: 0.6})
    mail.act(kinds.MUTE, error_group=(muted := mail.group(BUG)))
    assert mail.go(MINUTE, {here: 0.6}) == [("failure_spike", "muted")]

    muted_spike, other = mail.go(4 * MINUTE, {here: 0.6, there: 0.3})
    assert (muted_spike[1], other[1]) == ("muted", "open")
    assert mail.incidents()[-1]["error_group"] != muted


def test_a_resolved_error_regresses_at_one_throw_after_its_grace(mail):
    mail.go(5 * SECOND, {BUG: 0.02})
    resolved = mail.act(kinds.RESOLVE, mail.group(BUG))
    mail.go(4 * MINUTE, step=MINUTE)
    mail.go(5 * SECOND, {BUG: 0.02})  # An old worker, during the rollout.
    mail.go(2 * MINUTE, step=MINUTE)
    mail.fail(BUG, created_at=resolved.at - MINUTE, attempts=4)
    assert (mail.go(MINUTE), mail.status(BUG)) == ([], "resolved")

    mail.act(kinds.DEPLOY, "v7")
    assert mail.go(5 * SECOND, {BUG: 0.02}) == [("error_regressed", "open")]
    [back] = mail.incidents()
    assert back["description"] == f"1 job has thrown a resolved error, {BUG}"
    assert (mail.status(BUG), back["deploy"], back["severity"]) == ("regressed", "v7", "warning")

    assert mail.go(MINUTE, {BUG: 0.8}) == [("error_regressed", "open")]
    assert mail.incidents()[0]["severity"] == "critical"
    mail.act(kinds.RESOLVE, mail.group(BUG))
    assert mail.go(10 * MINUTE, step=30 * SECOND) == [("error_regressed", "closed")]
    assert mail.status(BUG) == "resolved"


@pytest.mark.parametrize(("days", "expected"), [(9, [("error_regressed", "open")]), (6, [])])
def test_an_error_that_was_gone_for_a_week_regresses(mail, days, expected):
    mail.go(5 * SECOND, {BUG: 0.02})
    mail.go(days * DAY, step=6 * HOUR, is_present=False)
    mail.go(5 * MINUTE, step=30 * SECOND)

    assert mail.go(MINUTE, {BUG: 0.06}) == expected
    assert mail.status(BUG) == ("regressed" if expected else "open")
    assert len(mail.stored.find(kinds.REGRESS)) == len(expected)


def test_an_incident_takes_its_deploy_and_acknowledgement(mail):
    mail.act(kinds.DEPLOY, "v1", queue="mail")
    mail.go(10 * SECOND)
    mail.act(kinds.DEPLOY, "elsewhere", queue="orders")
    mail.go(MINUTE, {BUG: 0.8})
    mail.act(kinds.DEPLOY, "the rollback")
    mail.act(kinds.ACKNOWLEDGE, mail.stored.subject_of(mail.incidents()[0]))
    mail.go(5 * SECOND, {BUG: 0.8})

    assert [(row["deploy"], row["acknowledged_by"]) for row in mail.incidents()] == [("v1", "ann")]


def test_trouble_that_is_closed_by_hand_is_told_again_only_after_a_while(mail):
    mail.go(MINUTE, {BUG: 0.8})
    closing = mail.act(kinds.CLOSE, mail.stored.subject_of(mail.incidents()[0]))

    assert mail.go(14 * MINUTE, {BUG: 0.8}, 30 * SECOND) == [("failure_spike", "closed")]
    assert mail.incidents()[0]["closed_at"] == closing.at
    assert mail.go(2 * MINUTE, {BUG: 0.8}, 30 * SECOND)[1:] == [("failure_spike", "open")]


def test_old_actions_expire_but_for_mutes_in_force(mail):
    standing, ended = (mail.act(kinds.MUTE, error_group="a") for _ in range(2))
    mail.act(kinds.UNMUTE, ended.id), mail.act(kinds.NOTE, "1@1", text="old")
    actions.add(mail.db, recent := Action(kinds.DEPLOY, "ci", "v1"))

    incidents.expire(mail.db, now_ms() - DAY)

    assert {id for (id,) in mail.db.execute("select id from actions")} == {standing.id, recent.id}


def test_a_mute_reaches_the_gauge_and_the_notices_of_a_running_collector(
    redis_server, bullmq, start_hoofprint, cleanup
):
    receiver = cleanup.enter_context(Receiver())
    settings = {"REDIS_URL": redis_server.url, "NOTIFY_URLS": receiver.url, SPEED_VARIABLE: 100}
    hoofprint = start_hoofprint("run", **settings)
    mute = hoofprint.http.post("/v1/mutes", json={"queue": "quiet", "for": "1h"}).json()
    # Jobs that waited before the first look, in a queue that has never run one, are no incident.
    wait_for(lambda: hoofprint.rows("select 1 from meta where key = 'first_watched_at'"))
    for queue in ("quiet", "loud"):
        bullmq.add(queue, count=5)

    def gauges():
        return [hoofprint.metric("hoofprint_incidents", queue=q) or 0 for q in ("quiet", "loud")]

    wait_for(lambda: len(hoofprint.json("/v1/incidents")) == 2 and receiver.notices)
    wait_for(lambda: gauges() == [0, 1])

    hoofprint.http.post("/v1/mutes", json={"queue": "loud", "for": "1h"})
    wait_for(lambda: gauges() == [0, 0])
    assert [("loud" in each["title"], each["type"]) for each in receiver.notices] == [
        (True, "warning")
    ]

    hoofprint.http.delete(f"/v1/mutes/{mute['mute_id']}")
    wait_for(lambda: gauges() == [1, 0] and receiver.notices[1:])
    assert [("quiet" in each["title"], each["type"]) for each in receiver.notices[1:]] == [
        (True, "warning")
    ]


@pytest.mark.parametrize("muted", ["failure_spike", "retry_storm"])
def test_a_rise_that_is_muted_as_one_kind_stays_open_as_the_other(mail, muted):
    ids = itertools.count()

    def outage():
        for _ in range(30):
            mail.throw("mail", REFUSED, f"job-{next(ids)}")
        for _ in range(20):
            mail.fail(REFUSED)

    mail.act(kinds.MUTE, queue="mail", kind=muted)
    rows = mail.run(4 * MINUTE, outage, 10 * SECOND)
    heard = [(row["kind"], row["closed_at"]) for row in rows if not row["muted"]]
    assert heard == [(other, None) for other in RISE_KINDS if other != muted]


@pytest.mark.parametrize("is_spike_muted", [False, True])
def test_a_muted_kind_of_storm_does_not_hide_the_failures_that_follow(mail, is_spike_muted):
    ids = itertools.count()
    for kind in ["retry_storm"] + ["failure_spike"] * is_spike_muted:
        mail.act(kinds.MUTE, queue="mail", kind=kind)
    mail.run(MINUTE, lambda: [mail.throw("mail", REFUSED, f"job-{next(ids)}") for _ in range(20)])

    rises = [each for each in mail.go(4 * MINUTE, {REFUSED: 0.8}) if each[0] in RISE_KINDS]

    told = [("retry_storm", "closed"), ("failure_spike", "open")]
    assert rises == ([("retry_storm", "muted")] if is_spike_muted else told)


def test_a_rise_that_opened_muted_is_told_once_when_the_mute_ends(mail):
    mute = mail.act(kinds.MUTE, queue="mail", kind="failure_spike")
    assert mail.go(MINUTE, {BUG: 0.8})[0] == ("failure_spike", "muted")
    mail.act(kinds.UNMUTE, mute.id)
    found = mail.go(10 * SECOND, {BUG: 0.8})
    assert [each for each in found if each[0] in RISE_KINDS] == [("failure_spike", "open")]
