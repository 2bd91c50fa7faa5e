"""From a collector to a pager's stand-in, through the shipped rules and a real Alertmanager."""

import re
from pathlib import Path

import yaml

from collector.incidents.limits import SPEED_VARIABLE
from tests.incidents.receiver import Receiver
from tests.support import ROOT, Process, free_port, program, wait_for

SHIPPED = ROOT / "grafana/prometheus"


def start_alertmanager(cleanup, folder, pager):
    documented = re.search(r"```yaml\n(.*?)```", (ROOT / "docs/notices.md").read_text(), re.DOTALL)
    config = yaml.safe_load(documented[1])
    config["route"] |= {"group_wait": "0s", "group_interval": "200ms"}
    [receiver] = config["receivers"]
    [pagerduty] = receiver["pagerduty_configs"]
    receiver |= {"pagerduty_configs": [pagerduty | {"url": pager.address}]}
    assert receiver.keys() == {"name", "pagerduty_configs"}, "Only the stand-in may be contacted."
    (folder / "alertmanager.yml").write_text(yaml.safe_dump(config))
    address = f"127.0.0.1:{free_port()}"
    options = "--config.file=alertmanager.yml", "--storage.path=alerts", "--cluster.listen-address="
    binary = Path(program("prometheus-alertmanager")).resolve()
    # Debian's build reads its templates only from /usr/share, so it gets a view of its own.
    command = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c"]
    command += ['mount --bind "$0" /usr/share && exec "$@"', str(binary.parents[1] / "share")]
    command += [str(binary), *options, f"--web.listen-address={address}"]
    server = cleanup.enter_context(Process(command, folder))
    server.wait_until(lambda: "Listening on" in server.log)
    return address


def start_prometheus(cleanup, folder, target, alertmanager):
    """With the shipped files, in which a minute lasts 300 ms."""
    rules = (SHIPPED / "alerts.yml").read_text()
    sped_up = re.sub(r"\b(\d+)m\b", lambda minutes: f"{300 * int(minutes[1])}ms", rules)
    (folder / "alerts.yml").write_text(sped_up)
    config = yaml.safe_load((SHIPPED / "prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "500ms", "evaluation_interval": "500ms"}
    config["alerting"] = {"alertmanagers": [{"static_configs": [{"targets": [alertmanager]}]}]}
    [job] = config["scrape_configs"]
    job["static_configs"] = [{"targets": [target]}]
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    options = "--config.file=prometheus.yml", "--storage.tsdb.path=series"
    options += "--rules.alert.resend-delay=1s", f"--web.listen-address=127.0.0.1:{free_port()}"
    cleanup.enter_context(Process([program("prometheus"), *options], folder))


def test_an_incident_pages_and_resolves_and_a_dead_collector_pages(
    cleanup, tmp_path_factory, make_hoofprint, redis_server, bullmq
):
    def event(action, **fields):
        events = (each for each in pager.notices if each["event_action"] == action)
        return next((each for each in events if fields.items() <= each["payload"].items()), None)

    folder, pager = tmp_path_factory.mktemp("alerting"), cleanup.enter_context(Receiver(status=202))
    hoofprint = make_hoofprint("collect", REDIS_URL=redis_server.url, **{SPEED_VARIABLE: 100})
    target = hoofprint.metrics_url.removeprefix("http://")
    start_prometheus(cleanup, folder, target, start_alertmanager(cleanup, folder, pager))
    hoofprint.start()
    wait_for(lambda: hoofprint.rows("select 1 from meta where key = 'watched_at'"))
    bullmq.add("c&d")

    stuck = "No worker is taking the waiting jobs of c&d."
    page = wait_for(lambda: event("trigger", summary=stuck))
    [incident] = hoofprint.rows("select severity from incidents where queue = 'c&d'")
    assert page["payload"]["severity"] == incident["severity"]
    assert page["client_url"].startswith("http://localhost:8080/queue/jobs?queue=c%26d")
    bullmq.work("c&d")
    assert wait_for(lambda: event("resolve", summary=stuck))["dedup_key"] == page["dedup_key"]

    hoofprint.kill()
    dead = "hoofprint has stopped reporting. If it is down, no history is recorded."
    assert "/d/hoofprint-self" in wait_for(lambda: event("trigger", summary=dead))["client_url"]
