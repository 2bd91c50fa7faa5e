"""What the chart renders, and what it refuses."""

import base64
import json
import shutil
import tomllib

import pytest
import yaml

from collector.core.settings import SPECS, load
from collector.incidents.notices import console_link
from helm import schema
from tests.helm.chart import (
    CHART,
    EXAMPLES,
    first_try,
    output,
    render,
    run,
    secrets_asked_for,
    template,
)
from tests.support import ROOT

CLICKHOUSE = {"CLICKHOUSE_URL": "https://shipper:secret@clickhouse:8443"}


@pytest.fixture(scope="module")
def everything():
    return render("everything")


def datasource(manifests):
    [text] = manifests.one("Secret", "shop.jobs-hoofprint.datasource")["data"].values()
    [source] = yaml.safe_load(base64.b64decode(text))["datasources"]
    return source


@pytest.mark.parametrize("example", EXAMPLES)
def test_lint(example):
    output(run("helm", "lint", "--strict", CHART, "--values", EXAMPLES[example]))


def test_postgresql_takes_the_place_of_redis():
    url = "postgres://hoofprint:hunter2@db/shop"
    settings = {"REDIS_ADDR": "", "POSTGRES_SLOT": "hoofprint"}
    manifests = render(settings=settings, secrets={"POSTGRES_URL": url})
    assert "POSTGRES_URL" in json.dumps(manifests.pod)
    assert "hunter2" not in json.dumps([each for each in manifests if each["kind"] != "Secret"])


def test_the_schema_and_the_versions_are_current():
    assert schema.PATH.read_text() == schema.render(), "Run `python -m helm.schema`."
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == version


def test_every_setting_reaches_every_container_and_secrets_stay_secret():
    texts = {name: spec.default or f"of-{name}" for name, spec in SPECS.items()}
    texts["STORE_DB_PATH"] = "/data/other.db"
    del texts["REDIS_PASSWORD_FILE"]  # It excludes REDIS_PASSWORD, and has a test of its own.
    secrets = {name: texts.pop(name) for name, spec in SPECS.items() if spec.secret}
    manifests = render(settings=texts, secrets=secrets)

    assert manifests.settings == texts
    stored = manifests.one("Secret")["data"]
    assert {name: base64.b64decode(text).decode() for name, text in stored.items()} == secrets
    for container in manifests.pod["containers"]:
        assert container["envFrom"] == [{"configMapRef": {"name": "jobs-hoofprint"}}]
        assert {variable["name"] for variable in container["env"]} == secrets.keys()
    for name in secrets:
        assert f"Move settings.{name} to secrets" in template(settings={name: "x"}).stderr


def test_yaml_values_arrive_as_the_program_reads_them():
    given = {
        "STORE_MAX_ROWS": 123_456_789,
        "STORE_MAX_BYTES": 0,
        "STORE_COMPLETED_TTL_HOURS": 0.5,
        "STORE_MAX_FIELD_BYTES": " 1.5 mib",
        "STORE_WRITE_BUFFER": "1e+04",
        "CONSOLE_SQL_ENABLED": False,
        "QUEUE_PREFIX": ["bull", "{bull}"],
        "WORKLOAD_METRICS_START_ID": "$",
        "SERVER_PORT": "",
        "LOG_LEVEL": None,
        "STORE_SWEEP_PAUSE_MILLIS": -1,
        "REDIS_TLS": True,
        "REDIS_TLS_VERIFY": False,
        "REDIS_TLS_SERVER_NAME": "cache.example.com",
    }
    settings = load(render(settings=given).settings)
    assert (settings.store_max_rows, settings.store_max_bytes) == (123_456_789, 0)
    assert (settings.store_max_field_bytes, settings.store_write_buffer) == (1.5 * 2**20, 10_000)
    assert (settings.store_completed_ttl_hours, settings.console_sql_enabled) == (0.5, False)
    assert (settings.queue_prefix, settings.workload_metrics_start_id) == (("bull", "{bull}"), "$")
    assert (settings.server_port, settings.log_level) == (8080, "info")
    assert (settings.store_sweep_pause_millis, settings.redis_tls_verify) == (0, False)
    assert settings.redis_tls_server_name == "cache.example.com"


def test_a_rotating_password_is_mounted_whole_in_both_containers():
    file = {"existingSecret": "rotated", "key": "token"}
    manifests = render(redisPasswordFile=file)
    assert manifests.settings["REDIS_PASSWORD_FILE"] == "/etc/redis-password/token"
    volume = {"name": "redis-password", "secret": {"secretName": "rotated"}}
    assert volume in manifests.pod["volumes"]
    mount = {"name": "redis-password", "mountPath": "/etc/redis-password", "readOnly": True}
    assert [mount in each["volumeMounts"] for each in manifests.pod["containers"]] == [True, True]
    assert "not both" in template(redisPasswordFile=file, secrets={"REDIS_PASSWORD": "x"}).stderr
    assert "REDIS_PASSWORD_FILE" not in render(redisPasswordFile=None).settings


@pytest.mark.parametrize(("size", "total"), [("1.5Ti", 1.5 * 2**40), ("500M", 5e8)])
def test_the_byte_cap_is_70_percent_of_the_claim(size, total):
    cap = load(render(persistence={"size": size}).settings).store_max_bytes
    assert cap == pytest.approx(0.7 * total, abs=1)


def test_without_a_store_there_is_no_claim_and_without_a_login_no_secret():
    manifests = render("stateless", settings={"STORE_ENABLED": " No"})
    assert manifests.kinds == {"ConfigMap", "Service", "Deployment"}
    assert [volume["name"] for volume in manifests.pod["volumes"]] == ["tmp"]


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"image": {"repository": ""}}, "No image is published"),
        ({"image": {"repository": "example.com/hoofprint:1.0"}}, "repository"),
        ({"image": {"tag": 1.10}}, "tag"),
        ({"image": {"pullPolicy": None}}, "pullPolicy"),
        ({"ingress": None}, "ingress"),
        ({"replicaCount": 2}, "replicaCount"),
        ({"settings": {"REDIS_ADDR": ""}}, "Say where Redis is"),
        ({"settings": {"REDIS_ADDR": "redis://redis"}}, "secrets.REDIS_URL"),
        ({"settings": {"STORE_FAILED_TTL_DAYS": 3}}, "STORE_FAILED_TTL_DAYS"),
        ({"settings": {"STORE_FAILED_TTL_HOURS": "7d"}}, "STORE_FAILED_TTL_HOURS"),
        ({"settings": {"STORE_MAX_ROWS": "1,000,000"}}, "STORE_MAX_ROWS"),
        ({"settings": {"STORE_MAX_ROWS": -1}}, "STORE_MAX_ROWS"),
        ({"settings": {"STORE_MAX_BYTES": "70%"}}, "STORE_MAX_BYTES"),
        ({"settings": {"STORE_ENABLED": "maybe"}}, "STORE_ENABLED takes true or false"),
        ({"settings": {"STORE_DB_PATH": "/data/../history.db"}}, "under /data/"),
        ({"settings": {"AUTH_USER_HEADER": "X-User"}}, "needs settings.TRUSTED_PROXIES"),
        ({"settings": {"SERVER_PORT": 8081}}, "are the same"),
        ({"settings": {"QUEUE_INCLUDE": ["mail", False]}}, "QUEUE_INCLUDE"),
        ({"settings": {"QUEUE_PREFIX": {"bull": None}}}, "QUEUE_PREFIX"),
        ({"secrets": {"REDIS_PASSWORD": 123456}}, "REDIS_PASSWORD"),
        (
            {"secrets": {"NOTIFY_URLS": "json://127.0.0.1"}, "settings": {"STORE_ENABLED": False}},
            "NOTIFY_URLS needs",
        ),
        (
            {"secrets": {"NOTIFY_ROUTES": "all=json://a"}, "settings": {"STORE_ENABLED": False}},
            "NOTIFY_ROUTES needs",
        ),
        ({"settings": {"NOTIFY_ROUTES": "all=json://a"}}, "to secrets.NOTIFY_ROUTES"),
        ({"settings": {"NOTIFY_HEARTBEAT_URL": "http://a"}}, "to secrets.NOTIFY_HEARTBEAT_URL"),
        ({"secrets": CLICKHOUSE}, "needs settings.INSTANCE_NAME"),
        ({"secrets": CLICKHOUSE, "settings": {"STORE_ENABLED": False}}, "shipper's buffer"),
        ({"secrets": {"CLICKHOUSE_URL": " chdb:///data/fleet"}}, "no embedded engine"),
        ({"fleetConsole": {"enabled": True}}, "needs secrets.CLICKHOUSE_URL"),
        ({"fleetConsole": {"enabled": True}, "secrets": CLICKHOUSE}, "a release of its own"),
        ({"example": "fleet-console", "prometheusRule": {"enabled": True}}, "watch collectors"),
        ({"example": "fleet-console", "fleetConsole": {"replicas": -1}}, "replicas"),
        ({"persistence": {"size": "10GB"}}, "size"),
        ({"ingress": {"enabled": True}}, "Set ingress.host"),
        ({"prometheusRule": {"enabled": True, "disabled": ["Typo"]}}, "names Typo"),
    ],
)
def test_a_mistake_is_named(values, cause):
    done = template(**values)
    assert done.returncode != 0
    assert cause in done.stderr.partition("Error:")[2]
    assert "nil pointer" not in done.stderr


def test_a_changed_setting_or_secret_restarts_the_pod_and_nothing_else_does():
    def pod(**values):
        return render(**values).one("Deployment")["spec"]["template"]

    before = pod()
    assert pod() == before
    assert pod(settings={"LOG_LEVEL": "debug"}) != before
    assert pod(secrets={"API_TOKEN": "new"}) != before


def test_the_packaged_chart_holds_the_dashboards_and_rules_of_grafana(tmp_path):
    output(run("helm", "package", CHART, "--destination", tmp_path))
    [package] = tmp_path.iterdir()
    enabled = {"enabled": True}
    manifests = render(chart=package, prometheusRule=enabled, grafana={"dashboards": enabled})

    rules = yaml.safe_load((ROOT / "grafana/prometheus/alerts.yml").read_text())
    shipped = json.dumps(manifests.one("PrometheusRule")["spec"])
    assert json.loads(shipped.replace("var-console=http%3A%2F%2Flocalhost%3A8080&", "")) == rules
    for path in (ROOT / "grafana/dashboards").iterdir():
        config_map = manifests.one("ConfigMap", f"jobs-hoofprint-dashboard-{path.stem}")
        assert config_map["data"] == {f"hoofprint-{path.name}": path.read_text()}
        assert config_map["metadata"]["labels"]["grafana_dashboard"] == "1"


def test_a_checkout_without_symbolic_links_is_explained(tmp_path):
    chart = shutil.copytree(CHART, tmp_path / "chart")
    (chart / "files/alerts.yml").write_text(str((CHART / "files/alerts.yml").readlink()))
    assert "core.symlinks" in template(chart=chart, prometheusRule={"enabled": True}).stderr


def test_a_release_alerts_on_its_own_series_and_links_to_its_own_history(everything, tmp_path):
    spec = everything.one("PrometheusRule")["spec"]
    (tmp_path / "rules.yml").write_text(yaml.safe_dump(spec))
    output(run("promtool", "check", "rules", tmp_path / "rules.yml"))
    rules = {rule["alert"]: rule for group in spec["groups"] for rule in group["rules"]}

    endpoints = everything.one("ServiceMonitor")["spec"]["endpoints"]
    ports = everything.one("Service")["spec"]["ports"]
    assert {endpoint["port"] for endpoint in endpoints} == {port["name"] for port in ports}
    [job] = {endpoint["relabelings"][0]["replacement"] for endpoint in endpoints}
    for rule in rules.values():
        assert rule["expr"].count("{") == rule["expr"].count(f'{{job="{job}"')

    assert "HoofprintCollectorBehind" not in rules
    assert rules["BullMQOldWaitingJobs"]["for"] == "1h"
    assert rules["BullMQOldWaitingJobs"]["labels"] == {"severity": "warning", "team": "shop"}
    assert rules["BullMQHighFailureRatio"]["annotations"]["dashboard_url"].startswith(
        "https://grafana.example.com/d/hoofprint-history"
        f"?var-history={datasource(everything)['uid']}"
        "&var-console=https%3A%2F%2Fops.example.com%2Fjobs&var-queue="
    )
    [board] = everything.one("ConfigMap", "jobs-hoofprint-dashboard-history")["data"].values()
    console = json.loads(board)["templating"]["list"][-1]
    assert console["current"]["value"] == "https://ops.example.com/jobs"


@pytest.mark.parametrize(
    ("values", "console"),
    [
        ({"ingress": {"enabled": True, "host": "a.example.com"}}, "http://a.example.com/jobs"),
        ({"grafana": {"consoleUrl": "https://b.example.com/x/"}}, "https://b.example.com/x"),
        (
            {"settings": {"CONSOLE_PUBLIC_URL": "https://c.example.com"}},
            "https://c.example.com/jobs",
        ),
    ],
)
def test_notices_and_alerts_link_to_the_same_console(values, console):
    settings = values.get("settings", {}) | {"BASE_URL": "/jobs/"}
    manifests = render(**values | {"settings": settings}, prometheusRule={"enabled": True})
    assert console_link(load(manifests.settings), "/flow") == f"{console}/flow"
    storm = manifests.one("PrometheusRule")["spec"]["groups"][-1]["rules"][0]
    assert storm["annotations"]["console_url"].startswith(f"{console}/console?queue=")


def test_the_datasource_has_the_address_and_the_token(everything):
    source = datasource(everything)
    assert source["name"] == "Hoofprint shop.jobs-hoofprint"
    assert source["url"] == "http://jobs-hoofprint.shop.svc:8080/jobs"
    assert source["jsonData"]["allowedHosts"] == [source["url"]]
    generated = base64.b64decode(everything.one("Secret")["data"]["API_TOKEN"]).decode()
    assert source["secureJsonData"] == {"bearerToken": generated}

    def token(**secrets):
        manifests = render(secrets=secrets, grafana={"datasource": {"enabled": True}})
        return datasource(manifests)["secureJsonData"]["bearerToken"]

    assert token(API_TOKEN="a$b") == "a$$b"
    assert token(API_TOKEN={"existingSecret": "ours"}) == "${HOOFPRINT_API_TOKEN}"


def test_single_sign_on_takes_the_place_of_the_password_but_grafana_still_needs_a_token():
    sign_on = {"AUTH_USER_HEADER": "X-Forwarded-Email", "TRUSTED_PROXIES": ["10.1.0.0/16"]}
    manifests = render(settings=sign_on)
    assert load(manifests.settings).auth_user_header == "X-Forwarded-Email"
    assert manifests.one("Secret")["data"].keys() == {"API_TOKEN"}

    grafana = {"datasource": {"enabled": True}}
    refused = template(settings=sign_on | {"ALLOW_ANONYMOUS": True}, grafana=grafana)
    assert "Set secrets.API_TOKEN" in refused.stderr


def test_only_a_clickhouse_url_adds_the_shipper():
    def names(manifests):
        return [container["name"] for container in manifests.pod["containers"]]

    assert names(render("shipper")) == ["collector", "console", "shipper"]
    assert names(render("shipper", secrets={"CLICKHOUSE_URL": None})) == ["collector", "console"]
    # As `helm upgrade --reuse-values` from 0.1.0 leaves them.
    released = {"fleetConsole": None, "resources": {"shipper": None}}
    assert names(render("shipper", **released)) == ["collector", "console", "shipper"]


def test_a_fleet_console_has_replicas_one_port_and_no_claim():
    manifests = render("fleet-console")
    assert "PersistentVolumeClaim" not in manifests.kinds
    assert [volume["name"] for volume in manifests.pod["volumes"]] == ["tmp"]
    deployment = manifests.one("Deployment")["spec"]
    assert (deployment["replicas"], deployment["strategy"]["type"]) == (3, "RollingUpdate")

    service = manifests.one("Service")["spec"]
    assert "publishNotReadyAddresses" not in service
    [container] = manifests.pod["containers"]
    rules = manifests.one("NetworkPolicy")["spec"]["ingress"]
    ports = [port["name"] for port in container["ports"]]
    ports += [port["targetPort"] for port in service["ports"]]
    ports += [port["port"] for rule in rules for port in rule["ports"]]
    ports += [each["port"] for each in manifests.one("ServiceMonitor")["spec"]["endpoints"]]
    assert ports == ["http"] * 5
    assert datasource(manifests)["url"] == "http://jobs-hoofprint.shop.svc:8080"


def test_a_fleet_console_gets_a_session_secret_only_with_a_password():
    def generated(**values):
        return render("fleet-console", **values).one("Secret")["data"].keys()

    assert generated() == {"API_TOKEN", "CONSOLE_PASSWORD", "CONSOLE_SESSION_SECRET"}
    assert generated(secrets={"CONSOLE_SESSION_SECRET": {"existingSecret": "ours"}}) == {
        "API_TOKEN",
        "CONSOLE_PASSWORD",
    }
    sign_on = {"AUTH_USER_HEADER": "X-Forwarded-Email", "TRUSTED_PROXIES": ["10.1.0.0/16"]}
    assert generated(settings=sign_on) == {"API_TOKEN"}


def test_without_a_cluster_the_chart_asks_for_secrets_and_renders_the_same_each_time():
    asked = secrets_asked_for(first_try("fleet-console", CHART, {}))
    assert asked == ["API_TOKEN", "CONSOLE_PASSWORD", "CONSOLE_SESSION_SECRET"]
    values = {"secrets": dict.fromkeys(asked, "x" * 32)}
    assert len({output(first_try("fleet-console", CHART, values)) for _ in range(2)}) == 1


def test_a_network_policy_without_peers_admits_nobody():
    policy = render(networkPolicy={"enabled": True, "console": [], "metrics": []})
    assert not policy.one("NetworkPolicy")["spec"]["ingress"]
