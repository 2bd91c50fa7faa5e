"""The alert rules: when each fires and stays quiet, and where each leads."""

import re
import subprocess

import pytest
import yaml

from collector.core.values import INCIDENT_KINDS
from tests.grafana.stand_in import DASHBOARDS
from tests.support import ROOT, program

FILE = ROOT / "grafana/prometheus/alerts.yml"
RULES = [rule for group in yaml.safe_load(FILE.read_text())["groups"] for rule in group["rules"]]

UP = "hoofprint_redis_up{}"
LAG = 'bullmq_workload_event_lag_seconds{queue="mail"}'
GAPS = 'hoofprint_history_gaps_total{queue="mail", reason="trimmed"}'
GAPS_OF_NEW_POD = GAPS.replace("{", '{instance="new", ')
RETAINED, SLOT_LIMIT = (f"hoofprint_postgres_slot_{x}_bytes{{}}" for x in ("retained", "limit"))
DROPPED = "bullderdash_store_writes_dropped_total{}"
ERRORS = "bullderdash_store_write_errors_total{}"
NOTICE_ERRORS = "hoofprint_notice_errors_total{}"
OVERDUE = "hoofprint_store_retention_lag_seconds{}"
USED, CAP = "hoofprint_store_used_bytes{}", "hoofprint_store_max_bytes{}"
SHORTAGE = 'hoofprint_store_shortage{cause="%s"}'
SHIP_LAG, LOST = "hoofprint_ship_lag_seconds{}", "hoofprint_ship_lost_rows{}"
LOST_OF_NEW_POD = LOST.replace("{", '{instance="new"')
AGE = 'bullmq_queue_oldest_waiting_age_seconds{queue="mail"}'
PAUSED = 'bullmq_queue_is_paused{queue="mail"}'
COMPLETED = 'bullmq_jobs_finished_total{queue="mail", name="send", result="completed"}'
FAILED = COMPLETED.replace("completed", "failed")
INCIDENT = 'hoofprint_incidents{queue="mail", kind="%s"}'


def alert_of(kind):
    return "BullMQ" + kind.title().replace("_", "")


# A situation's series, a sample a minute, and the one alert that fires at minute 30, if any.
CASES = {
    "the collector is gone": ({UP: "1x20 stale"}, "HoofprintCollectorDown"),
    "a new pod took over": ({UP: "1x20 stale", 'hoofprint_redis_up{pod="b"}': "_x22 1x9"}, None),
    "Redis is down": ({UP: "1x20 0x10"}, "HoofprintRedisUnreachable"),
    "Redis is down, and that is an incident": (
        {UP: "1x20 0x10", INCIDENT % "source_down": "_x22 1x9"},
        "BullMQSourceDown",
    ),
    "Redis blinks": ({UP: "1x28 0x1"}, None),
    "a slot fills": ({RETAINED: "0+20x30", SLOT_LIMIT: "1000x30"}, "HoofprintSlotFilling"),
    "a slot has room": ({RETAINED: "0+10x30", SLOT_LIMIT: "1000x30"}, None),
    "a slot is unlimited": ({RETAINED: "10x30", SLOT_LIMIT: "-1x30"}, "HoofprintSlotFilling"),
    "lag persists": ({LAG: "0x20 40x10"}, "HoofprintCollectorBehind"),
    "a backlog is being read": ({LAG: "0x27 90 60 30"}, None),
    "a gap": ({GAPS: "0x24 1x6"}, "HoofprintHistoryGap"),
    "a gap before the first scrape": (
        {GAPS: "0x20 stale", GAPS_OF_NEW_POD: "_x25 1x5"},
        "HoofprintHistoryGap",
    ),
    "an old gap": ({GAPS: "0x4 1x26"}, None),
    "an old gap and missed scrapes": ({GAPS: "0x4 1x4 stale _x9 1x11"}, None),
    "drops": ({DROPPED: "0x25 70x5"}, "HoofprintWritesDropped"),
    "old drops, then a restart": ({DROPPED: "70x25 0x5"}, None),
    "failed writes": ({ERRORS: "0x25 1+1x5"}, "HoofprintWritesFailing"),
    "old failed writes": ({ERRORS: "0x5 3x25"}, None),
    "a start on a full disk": ({SHORTAGE % "full": "1x30"}, "HoofprintWritesFailing"),
    "the disk is too small": ({SHORTAGE % "disk": "0x20 1x10"}, "HoofprintRowsEndEarly"),
    "the disk is too small, and that is an incident": (
        {SHORTAGE % "disk": "0x20 1x10", INCIDENT % "history_full": "_x22 1x9"},
        "BullMQHistoryFull",
    ),
    "a receiver is away": ({NOTICE_ERRORS: "0x20 1+1x10"}, "HoofprintNoticesFailing"),
    "a receiver blinks": ({NOTICE_ERRORS: "0x24 2x6"}, None),
    "the cap was raised": ({SHORTAGE % "max_bytes": "1x25 0x5"}, None),
    "a sweep never ends": ({OVERDUE: "1200+60x30"}, "HoofprintRetentionBehind"),
    "a long sweep": ({OVERDUE: "0+60x30"}, None),
    "far over the cap": ({USED: "130x30", CAP: "100x30"}, "HoofprintRetentionBehind"),
    "at the cap": ({USED: "105x30", CAP: "100x30"}, None),
    "no cap": ({USED: "130x30", CAP: "0x30"}, None),
    "ClickHouse is away": ({SHIP_LAG: "0x15 60+60x15"}, "HoofprintShippingBehind"),
    "ClickHouse restarts": ({SHIP_LAG: "0x24 60+60x5"}, None),
    "unshipped rows are deleted": ({LOST: "0x24 500x6"}, "HoofprintUnshippedRowsLost"),
    "an old loss": ({LOST: "0x4 500x26"}, None),
    "one of two old losses expires": ({LOST: "500x24 200x6"}, None),
    "a loss after an expiry": ({LOST: "500x19 0x4 20x6"}, "HoofprintUnshippedRowsLost"),
    "an old loss in a new pod": ({LOST: "500x20 stale", LOST_OF_NEW_POD: "_x25 500x5"}, None),
    "a loss before a new pod's first scrape": (
        {LOST: "0x5 stale", LOST_OF_NEW_POD: "_x25 500x5"},
        "HoofprintUnshippedRowsLost",
    ),
    "old jobs": ({AGE: "0+60x30", PAUSED: "0x30"}, "BullMQOldWaitingJobs"),
    "old jobs in a paused queue": ({AGE: "0+60x30", PAUSED: "1x30"}, None),
    "young jobs": ({AGE: "600x30", PAUSED: "0x30"}, None),
    "a fifth fails": ({COMPLETED: "0+80x30", FAILED: "0+20x30"}, "BullMQHighFailureRatio"),
    "a twentieth fails": ({COMPLETED: "0+95x30", FAILED: "0+5x30"}, None),
    "the only job fails": ({COMPLETED: "0x30", FAILED: "0x22 1x8"}, None),
    "an idle queue": ({COMPLETED: "9x30", FAILED: "9x30"}, None),
    **{kind: ({INCIDENT % kind: "_x29 1x1"}, alert_of(kind)) for kind in INCIDENT_KINDS},
    "an incident has closed": ({INCIDENT % "job_stuck": "1x20 stale"}, None),
    "a restart in an incident": ({INCIDENT % "job_stuck": "1x28 stale"}, "BullMQJobStuck"),
}


def promtool(*arguments):
    done = subprocess.run([program("promtool"), *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def run_rule_tests(folder, tests):
    path = folder / "tests.yml"
    timed = [test | {"interval": "1m"} for test in tests]
    path.write_text(yaml.safe_dump({"rule_files": [str(FILE)], "tests": timed}))
    promtool("test", "rules", path)


def inputs(series):
    return [{"series": s.replace("{", '{job="shop", '), "values": v} for s, v in series.items()]


def test_each_situation_fires_its_alert_and_no_other(tmp_path):
    def case(name, series, alert):
        firing = [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if alert else []
        query = 'count by (alertname) (ALERTS{alertstate="firing"})'
        check = {"expr": query, "eval_time": "30m", "exp_samples": firing}
        return {"name": name, "input_series": inputs(series), "promql_expr_test": [check]}

    run_rule_tests(tmp_path, [case(name, *details) for name, details in CASES.items()])
    assert {alert for _, alert in CASES.values()} - {None} == {rule["alert"] for rule in RULES}


def test_an_alert_links_to_the_failures_of_its_queue(tmp_path):
    series = {s.replace("mail", "a&b"): v for s, v in CASES["a fifth fails"][0].items()}
    alert = {
        "exp_labels": {"job": "shop", "queue": "a&b", "severity": "warning"},
        "exp_annotations": {
            "summary": "Many jobs are failing.",
            "description": "20% of the jobs in a&b failed in 10 minutes.",
            "dashboard_url": "http://localhost:3000/d/hoofprint-history?var-queue=a%26b",
        },
    }
    check = {"alertname": "BullMQHighFailureRatio", "eval_time": "30m", "exp_alerts": [alert]}
    run_rule_tests(tmp_path, [{"input_series": inputs(series), "alert_rule_test": [check]}])


def test_an_incidents_alert_links_to_its_queue_in_the_console(tmp_path):
    def case(kind):
        [rule] = [rule for rule in RULES if rule["alert"] == alert_of(kind)]
        queue = "" if kind in ("source_down", "history_full") else "a&b"
        values = {"queue": "a&b", "queue | urlquery": "a%26b", "job": "shop"}
        values["job | urlquery"] = "shop"
        annotations = {
            name: re.sub(r"\{\{ \$labels\.(.*?) }}", lambda found: values[found[1]], text)
            for name, text in rule["annotations"].items()
        }
        chosen = "queue=a%26b" if queue else f"kind={kind}"
        assert re.match(rf"http://localhost:8080/[a-z/]+\?{chosen}", annotations["console_url"])
        severity = rule["labels"]["severity"]
        severity = "the collector's" if "$labels" in severity else severity
        labels = {"job": "shop", "severity": severity} | ({"queue": queue} if queue else {})
        alert = {"exp_labels": labels, "exp_annotations": annotations}
        check = {"alertname": rule["alert"], "eval_time": "1m", "exp_alerts": [alert]}
        series = {INCIDENT.replace('mail"', f'{queue}", severity="the collector\'s"') % kind: "1x1"}
        return {"input_series": inputs(series), "alert_rule_test": [check]}

    run_rule_tests(tmp_path, list(map(case, INCIDENT_KINDS)))


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule["alert"])
def test_an_alert_has_a_dashboard_and_a_troubleshooting_section(rule):
    name, variable = re.search(
        r"/d/hoofprint-(\w+)\?var-(\w+)=", rule["annotations"]["dashboard_url"]
    ).groups()
    assert variable in [each["name"] for each in DASHBOARDS[name]["templating"]["list"]]
    assert f"# {rule['alert']}\n" in (ROOT / "docs/troubleshooting.md").read_text()


def test_prometheus_accepts_its_configuration():
    promtool("check", "config", FILE.with_name("prometheus.yml"))
