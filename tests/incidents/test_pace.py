"""The rules of pace, on the benchmark's model of a queue."""

import json

import pytest
from click.testing import CliRunner

from benchmarks.incidents.__main__ import main
from benchmarks.incidents.queue import Queue
from benchmarks.incidents.watch import LIMITS, Rules
from collector.core.clock import DAY, HOUR, MINUTE
from collector.core.errors import UsageError
from collector.core.settings import load

START = 20_003 * DAY  # A Monday.


class Play:
    """Workers that can do 600 jobs a step, of 200 ms each."""

    def __init__(self, **targets):
        self.now, self.rules = START, Rules(START, targets)
        self.queue = Queue(1, capacity=20, run_ms=200, spread=0.5, has_mishaps=False)

    def run(self, duration, added=300, *slower, change=lambda step: step):
        """Returns the kinds that opened meanwhile."""
        before = len(self.rules.all)
        for _ in range(duration // LIMITS.step):
            jobs = added(self.now) if callable(added) else added
            step = self.queue.step(self.now, self.now + LIMITS.step, jobs, *slower)
            self.rules.see(change(step))
            self.now = step.end
        return [alarm.kind for alarm in self.rules.all[before:]]


@pytest.fixture
def play():
    play = Play()
    assert play.run(3 * MINUTE) == []
    return play


@pytest.mark.parametrize(
    ("trouble", "kind"),
    [((900,), "backlog"), ((30, 10), "slowdown"), ((100, 10, 0.25), "slowdown")],
)
def test_three_healthy_minutes_are_enough_and_it_ends_with_its_trouble(play, trouble, kind):
    assert play.run(4 * MINUTE, *trouble) == [kind]
    assert play.run(90 * MINUTE, *trouble) == [] and play.rules.open
    assert play.run(3 * HOUR, 100) == [] and not play.rules.open


def test_a_slowdown_and_the_backlog_that_it_brings_are_one_incident(play):
    assert play.run(10 * MINUTE, 300, 10) == ["slowdown"]
    text = play.rules.all[0].text
    assert "runs of" in text and "jobs are waiting" in text and "growing" in text


def test_a_backlog_says_how_long_it_needs_to_drain(play):
    assert play.run(10 * MINUTE, 1200) == ["backlog"]
    play.run(2 * MINUTE, 300)
    assert "(usually up to 1 s), and the backlog needs about 18 min" in play.rules.all[0].text


def test_a_draining_batch_a_pause_and_a_blip_are_healthy(play):
    assert play.run(LIMITS.step, 50_000) + play.run(2 * HOUR) == []
    assert play.run(LIMITS.step, 30, 10) + play.run(10 * MINUTE) == []
    assert play.run(10 * MINUTE, 900, change=lambda step: step._replace(is_paused=True)) == []


def test_a_batch_that_takes_three_minutes_to_add_is_healthy_the_first_time(play):
    assert play.run(3 * MINUTE, 6000) + play.run(2 * HOUR) == []


def test_a_flood_is_told_in_two_minutes_where_a_week_has_had_no_rush(play):
    assert play.run(7 * DAY + HOUR, 10) == []
    assert play.run(2 * MINUTE, 1500) == ["backlog"]


def test_a_rush_of_a_name_that_is_always_slow_is_healthy(play):
    def reports_only(step):
        return step._replace(runs={"report": step.runs["report"] * 20})

    assert play.run(10 * MINUTE, change=reports_only) == []


def test_names_that_hold_ids_are_judged_together():
    def with_ids(step):
        runs = enumerate(step.runs["send"])
        return step._replace(runs={f"order {step.end}-{n}": bytes([run]) for n, run in runs})

    play = Play()
    assert play.run(3 * MINUTE, 30, change=with_ids) == []
    assert play.run(4 * MINUTE, 30, 10, change=with_ids) == ["slowdown"]


def test_a_nightly_backlog_is_usual_from_the_second_night_and_only_at_night():
    def nightly(now):
        return 1500 if 2 * HOUR <= now % DAY < 2 * HOUR + 10 * MINUTE else 100

    play = Play()
    assert play.run(DAY, nightly) == ["backlog"]
    assert play.run(DAY + 12 * HOUR, nightly) == []
    assert play.run(4 * MINUTE, 1500) == ["backlog"]


def test_silence_counts_only_when_jobs_usually_come():
    def office(now):
        return 30 * (8 * HOUR <= now % DAY < 18 * HOUR and (now - START) // DAY % 7 < 5)

    play = Play()
    assert play.run(9 * DAY + 12 * HOUR, office) == []
    assert play.run(3 * MINUTE, 0) == ["traffic_stopped"]
    assert play.run(12 * HOUR, 0) == [] and play.rules.open
    assert play.run(DAY, office) == [] and not play.rules.open
    assert play.run(14 * HOUR, 0) == ["traffic_stopped"], "A morning on which nothing comes."


@pytest.mark.parametrize(
    ("kind", "target", "traffic"),
    [("backlog", 20_000, (700,)), ("slowdown", 150, (30,)), ("traffic_stopped", MINUTE, (0,))],
)
def test_a_stated_limit_needs_no_past(kind, target, traffic):
    assert Play(**{kind: target}).run(4 * MINUTE, *traffic) == [kind]
    assert Play(**{kind: 100 * target}).run(4 * MINUTE, *traffic) == []


def test_the_benchmark_reads_a_file_of_arrivals(tmp_path):
    times = [f"2027-01-{4 + n // 288:02} {n % 288 // 12:02}:{n % 12 * 5:02}:00" for n in range(900)]
    rows = [f"{time},{0 if n > 880 else 500}" for n, time in enumerate(times)]
    (path := tmp_path / "arrivals.csv").write_text("\r\n".join(["\ufefftimestamp,value", *rows]))
    printed = CliRunner().invoke(main, ["--arrivals", str(path)]).stdout
    assert [json.loads(line)["kind"] for line in printed.splitlines()] == ["traffic_stopped"]
    path.write_text("timestamp,value\n04/01/2027,5")
    assert "Line 2 " in CliRunner().invoke(main, ["--arrivals", str(path)]).stderr


def test_targets_are_read_as_typed_and_one_that_could_never_match_is_refused():
    typed = " Backlog:emails = 1.5min, traffic-stopped:app:orders=10m,slowdown:*=250ms"
    assert load({"INCIDENTS_TARGETS": typed}).incidents_targets == (
        ("backlog", "emails", 90_000),
        ("traffic_stopped", "app:orders", 600_000),
        ("slowdown", "*", 250),
    )
    for wrong in ("backlog:a=30", "all:a=1s", "backlog:a=0", "backlog:*=1s,backlog:a=2s"):
        with pytest.raises(UsageError, match="INCIDENTS_TARGETS"):
            load({"INCIDENTS_TARGETS": wrong})
