"""The dashboards, the Compose file and the provisioning, read without running anything."""

import re
from pathlib import PurePosixPath
from urllib.parse import urlsplit
from xml.etree import ElementTree

import pytest
import yaml

from collector.core.settings import load
from collector.fleet.schema import OLDEST_SERVER
from grafana.source import FOLDER, render
from tests.grafana.stand_in import DASHBOARDS, PANELS, columns_of
from tests.support import ROOT

SERVICES = yaml.safe_load((ROOT / "compose.yaml").read_text())["services"]


def test_the_committed_dashboards_are_current():
    committed = {path: path.read_text() for path in FOLDER.iterdir()}
    assert committed == render(), "Run `python -m grafana.source`."


def test_every_panel_has_a_description_units_and_legends():
    for title, panel in PANELS.items():
        assert panel["description"].endswith("."), title
        config = panel["fieldConfig"]
        if panel["type"] == "table":
            columns = columns_of(panel)
            assert all("unit" in column for column in columns.values()), title
            for order in panel["options"].get("sortBy", []):
                assert order["displayName"] in columns, title
        else:
            assert config["defaults"]["unit"], title
            assert all(t.get("legendFormat") or t["columns"] for t in panel["targets"]), title


@pytest.mark.parametrize("name", DASHBOARDS)
def test_panels_fit_the_grid_and_use_the_datasource_variable(name):
    board = DASHBOARDS[name]
    [source] = [v for v in board["templating"]["list"] if v["type"] == "datasource"]
    taken = []
    for panel in board["panels"]:
        x, y, w, h = (panel["gridPos"][key] for key in "xywh")
        taken += [(x + across, y + down) for across in range(w) for down in range(h)]
        for target in panel.get("targets", []):
            assert target["datasource"] == {
                "type": source["query"],
                "uid": f"${{{source['name']}}}",
            }
    assert sorted(taken) == [(x, y) for x in range(24) for y in range(len(taken) // 24)]


def mounted(service, path):
    """The file of this repository that a Compose service sees at a path."""
    for volume in SERVICES[service]["volumes"]:
        source, target, *_ = volume.split(":")
        if PurePosixPath(path).is_relative_to(target):
            return ROOT / source / PurePosixPath(path).relative_to(target)
    raise AssertionError(f"Nothing is mounted at {path}.")


def provisioned(path):
    text = mounted("grafana", f"/etc/grafana/provisioning/{path}").read_text()
    environment = SERVICES["grafana"]["environment"]
    return yaml.safe_load(re.sub(r"\$\{(\w+)\}", lambda use: environment[use[1]], text))


def test_compose_connects_grafana_prometheus_and_the_demo():
    settings = load(SERVICES["hoofprint"]["environment"])
    console, collector = (f"hoofprint:{p}" for p in (settings.server_port, settings.metrics_port))

    config = yaml.safe_load(mounted("prometheus", "/etc/prometheus/prometheus.yml").read_text())
    assert config["scrape_configs"][0]["static_configs"] == [{"targets": [console, collector]}]

    [history] = provisioned("datasources/history.yml")["datasources"]
    assert history["url"] == f"http://{console}"
    assert history["secureJsonData"]["bearerToken"] == settings.api_token
    [metrics] = provisioned("datasources/prometheus.yml")["datasources"]
    assert urlsplit(metrics["url"]).hostname in SERVICES
    assert metrics["jsonData"]["timeInterval"] == config["global"]["scrape_interval"]

    [provider] = provisioned("dashboards/hoofprint.yml")["providers"]
    assert mounted("grafana", provider["options"]["path"]) == FOLDER
    home = SERVICES["grafana"]["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"]
    assert mounted("grafana", home).is_file()


def test_the_clickhouse_profile_connects_a_shop_to_a_fleet_console():
    always = {name for name, service in SERVICES.items() if "profiles" not in service}
    assert always == {"hoofprint", "prometheus", "grafana"}
    version = SERVICES["clickhouse"]["image"].partition(":")[2]
    assert tuple(map(int, version.split("."))) >= OLDEST_SERVER

    collector, shipper, console = (
        load(SERVICES[name]["environment"]) for name in ("collector", "shipper", "fleet-console")
    )
    assert SERVICES["shop"]["entrypoint"][-1] == f"redis://{collector.redis_addr}"
    assert SERVICES["shipper"]["volumes"] == SERVICES["collector"]["volumes"]
    assert shipper.instance_name

    file = mounted("clickhouse", "/etc/clickhouse-server/users.d/hoofprint.xml")
    users = ElementTree.parse(file).find("users")
    for settings, may_write in ((shipper, True), (console, False)):
        url = urlsplit(settings.clickhouse_url)
        user = users.find(url.username)
        assert (url.hostname, url.password) == ("clickhouse", user.findtext("password"))
        grant = user.findtext("grants/query")
        assert grant.endswith(f" ON {url.path[1:]}.*")
        assert ("INSERT" in grant) == may_write


def test_compose_publishes_on_loopback_only():
    ports = [port for service in SERVICES.values() for port in service.get("ports", [])]
    assert {port.split(":")[0] for port in ports} == {"127.0.0.1"}
