"""Settings as people type them give the right value, or a message that names the cause."""

import re

import pytest

from collector.core import misspellings
from collector.core.errors import UsageError
from collector.core.redis_url import RedisUrl, parse
from collector.core.settings import Settings, glob_matcher, load
from collector.sources.redis.io.login import target


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("STORE_ENABLED", " No ", False),
        ("REDIS_TLS", "ON", True),
        ("SERVER_PORT", " 9000\r", 9000),
        ("SERVER_PORT", "", 8080),
        ("METRICS_PORT", "tcp://10.0.0.1:8081", 8081),
        ("QUEUE_PREFIX", " bull , {a}:b,,bull", ("bull", "{a}:b")),
        ("STORE_MAX_BYTES", "10GiB", 10 * 2**30),
        ("STORE_MAX_BYTES", "1.5 gb", 1_500_000_000),
        ("STORE_MAX_BYTES", "8Gi", 8 * 2**30),
        ("STORE_MAX_ROWS", "1e+06", 1_000_000),
        ("STORE_COMPLETED_TTL_HOURS", "0.5", 0.5),
        ("REDIS_ADDR", "redis", ("redis", 6379)),
        ("REDIS_ADDR", "[::1]:7000", ("::1", 7000)),
        ("REDIS_PASSWORD", '"quoted"', '"quoted"'),
        ("BASE_URL", "tools/hoofprint", "/tools/hoofprint/"),
        ("STORE_SWEEP_PAUSE_MILLIS", "-1", 0),
        ("LOG_LEVEL", "WARN", "warning"),
        ("STORE_REDACT_KEYS", "Card_Number, x-key", ("cardnumber", "xkey")),
        ("INSTANCE_NAME", " Zürich (prod) ", "Zürich (prod)"),
        ("LOG_ACCESS", "All", "all"),
    ],
)
def test_accepted(name, text, expected):
    assert getattr(load({name: text}), name.lower()) == expected


@pytest.mark.parametrize(
    ("name", "text", "remedy"),
    [
        ("SERVER_PORT", "80800", "from 1 to 65535"),
        ("STORE_ENABLED", "maybe", "true or false"),
        ("STORE_MAX_ROWS", "1,000", "digits only"),
        ("STORE_MAX_BYTES", "10", "such as 2MiB or 4MB"),
        ("STORE_COMPLETED_TTL_HOURS", "24h", "without a unit"),
        ("STORE_COMPLETED_TTL_HOURS", "nan", "a number"),
        ("QUEUE_PREFIX", '"bull"', "without quotes"),
        ("QUEUE_PREFIX", "“bull”", "without quotes"),
        ("QUEUE_INCLUDE", '["a","b"]', "without quotes or brackets"),
        ("QUEUE_EXCLUDE", "a;b", "commas"),
        ("STORE_SKIP_PAYLOAD_QUEUES", "medical # private", "# comment"),
        ("STORE_REDACT_KEYS", "password iban", "commas"),
        ("STORE_REDACT_KEYS", "true", "or none"),
        ("STORE_MAX_ROWS", "1.000", "digits only"),
        ("STORE_FAILED_TTL_HOURS", "1.000", "1 or 1000"),
        ("REDIS_ADDR", "redis://user:hunter22@host", "REDIS_URL"),
        ("REDIS_URL", "localhost:6379", "redis://"),
        ("REDIS_URL", "redis://:hunter22#x@host", "%-encoded"),
        ("REDIS_SENTINEL_MASTER", "main", "REDIS_SENTINEL_ADDRS"),
        ("REDIS_TLS_CA_FILE", "missing.pem", "file that exists"),
        ("REDIS_URL", "redis://host?ssl=true", "rediss://"),
        ("REDIS_URL", "redis://host?keyPrefix=shop", "QUEUE_PREFIX"),
        ("REDIS_URL", "redis://host?colour=red", "without the option 'colour'"),
        ("REDIS_URL", "redis://user:1?hunter22@host", "%-encoded"),
        ("REDIS_URL", "redis://user:1/hunter22@host", "%-encoded"),
        ("REDIS_URL", "redis://host/one", "redis://user:password@host:6379/0"),
        ("REDIS_URL", "redis://host?db=one", "'db'"),
        ("REDIS_URL", "redis://host?db=-1", "0 or more"),
        ("REDIS_URL", "redis://host?family=5", "0, 4 or 6"),
        ("REDIS_URL", "redis://host?ssl_cert_reqs=none", "starts with rediss://"),
        ("REDIS_URL", "rediss://host?ssl_cert_reqs=off", "none, optional or required"),
        ("REDIS_URL", "unix://run/redis.sock", "unix:///run/redis.sock"),
        ("REDIS_URL", "redis+sentinel://:hunter22@a:26379,b:26379/main/0", "REDIS_SENTINEL_ADDRS"),
        ("REDIS_URL", "sentinel://a:26379", "REDIS_SENTINEL_MASTER"),
        ("REDIS_URL", "https://eu1-calm-owl.upstash.io", "REST API"),
        ("REDIS_URL", "postgres://user:hunter22@host/db", "goes in POSTGRES_URL"),
        ("REDIS_URL", "a.redis.cache.windows.net:6380,password=hunter22,ssl=True", "Azure"),
        ("REDIS_TLS_VERIFY", "false", "TLS is off"),
        ("REDIS_TLS_SERVER_NAME", "cache.example.com", "TLS is off"),
        ("REDIS_TLS_SERVER_NAME", "cache.example.com:6380", "without a port"),
        ("REDIS_PASSWORD_FILE", "missing.txt", "file that exists"),
        ("STORE_SWEEP_PAUSE_MILLIS", "-2", "from 0 to 60000"),
        ("REDIS_SENTINEL_ADDRS", "a:26379 b:26379", "separated by commas"),
        ("STORE_DB_PATH", "sqlite:///history.db", "plain file path"),
        ("STORE_DB_PATH", ":memory:", "plain file path"),
        ("STORE_DB_PATH", "$HOME/history.db", "$variable"),
        ("STORE_DB_PATH", "~history.db", "home folder"),
        ("REDIS_TLS_CA_FILE", "~ca.pem", "home folder"),
        ("SERVER_HOST", "0.0.0.0:8080", "without a port"),
        ("BASE_URL", "https://example.com/x", "without scheme"),
        ("CONSOLE_JOB_URL", "https://board/{job}", "{id}"),
        ("AUTH_USER_HEADER", "X-Forwarded-Email", "needs TRUSTED_PROXIES"),
        ("AUTH_USER_HEADER", "HTTP_X_FORWARDED_USER", "such as X-Forwarded-Email"),
        ("AUTH_USER_HEADER", "X-User: ann", "one HTTP header"),
        ("AUTH_USER_HEADER", "Cf-Access-Jwt-Assertion", "rather than a credential"),
        ("INSTANCE_NAME", "x" * 61, "60 characters"),
        ("INSTANCE_NAME", "a\nb", "one line"),
    ],
)
def test_refused(name, text, remedy):
    with pytest.raises(UsageError) as caught:
        load({name: text})
    assert name in str(caught.value)
    assert remedy in str(caught.value)
    assert "hunter22" not in str(caught.value)


@pytest.mark.parametrize(
    ("url", "stated"),
    [
        ("redis://host?family=0", {}),
        ("VALKEY://host:6379/", {}),
        ("redis://host?maxRetriesPerRequest=null&socket_timeout=1&protocol=3", {}),
        ("valkeys://host/2", {"tls": True, "db": 2}),
        ("redis://host/2?db=3&family=6", {"db": 3, "ip_version": 6}),
        ("redis://host?username=u&password=p%40", {"username": "u", "password": "p@"}),
        ("redis://u:p@ss@host", {"username": "u", "password": "p@ss"}),
        ("redis://[::1]:7000", {"address": ("::1", 7000)}),
        ("rediss://host?ssl_cert_reqs=none", {"tls": True, "verify": False}),
        ("rediss://host?ssl_cert_reqs=CERT_REQUIRED", {"tls": True, "verify": True}),
        ("rediss://host?ssl_check_hostname=false", {"tls": True, "check_hostname": False}),
        ("unix://:p@/run/r.sock?db=1", {"address": ("/run/r.sock", 0), "password": "p", "db": 1}),
        ("/run/r.sock", {"address": ("/run/r.sock", 0)}),
    ],
)
def test_a_url_is_read_as_ioredis_and_redis_py_read_it(url, stated):
    assert parse(url) == RedisUrl(**{"address": ("host", 6379)} | stated)


def test_what_a_url_states_wins_and_the_rest_comes_from_other_settings():
    others = {"REDIS_DB": "3", "REDIS_USERNAME": "u", "REDIS_PASSWORD": "old"}
    _, login = target(load(others | {"REDIS_URL": "redis://:new@host/0"}))
    assert (login.username, login.password, login.db) == ("u", "new", 0)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"REDIS_PASSWORD_FILE": __file__, "REDIS_PASSWORD": "p"}, "and REDIS_PASSWORD give"),
        ({"REDIS_PASSWORD_FILE": __file__, "REDIS_URL": "redis://:p@host"}, "and REDIS_URL give"),
        ({"REDIS_URL": "unix:///run/r.sock", "REDIS_TLS": "true"}, "has no TLS"),
        ({"AUTH_USER_HEADER": "X-User", "TRUSTED_PROXIES": "::1,0.0.0.0/0"}, "own addresses"),
    ],
)
def test_settings_that_contradict_each_other(given, cause):
    with pytest.raises(UsageError, match=cause):
        load(given)


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        ("STORE_MAX_BYTE", "STORE_MAX_BYTES"),
        ("STORE_FAILED_TTL", "STORE_FAILED_TTL_HOURS"),
        ("STORE_FAILED_TTL_DAYS", "STORE_FAILED_TTL_HOURS"),
        ("STORE_REDACT_KEY", "STORE_REDACT_KEYS"),
        ("store_enabled", "STORE_ENABLED"),
        ("queue-prefix", "QUEUE_PREFIX"),
        ("HOOFPRINT_API_TOKEN", "API_TOKEN"),
        ("\ufeffREDIS_URL", "REDIS_URL"),
        ("REDIS_URI", "REDIS_URL"),
        ("REDIS_PASS", "REDIS_PASSWORD"),
        ("REDIS_HOST", "REDIS_ADDR"),
        ("REDIS_USER", "REDIS_USERNAME"),
        ("REDIS_AUTH", "REDIS_PASSWORD"),
        ("REDIS_CONNECTION_STRING", "REDIS_URL"),
        ("REDIS_TLS_URL", "REDIS_URL"),
        ("REDISPASSWORD", "REDIS_PASSWORD"),
        ("REDIS_TLS_SERVERNAME", "REDIS_TLS_SERVER_NAME"),
        ("REDIS_TLS_REJECT_UNAUTHORIZED", "REDIS_TLS_VERIFY"),
        ("BULLMQ_PREFIX", "QUEUE_PREFIX"),
        ("HISTORY_START_ID", "WORKLOAD_METRICS_START_ID"),
        ("HISTORY_READ_BATCH", "WORKLOAD_METRICS_BATCH_SIZE"),
    ],
)
def test_a_misspelt_name_gets_a_warning_unless_the_setting_is_there_too(name, meant):
    [warning] = misspellings.warnings({name: "hunter22"})
    assert warning.endswith(f"Did you mean {meant}?") and "hunter22" not in warning
    assert list(misspellings.warnings({name: "hunter22", meant: "x"})) == []


def test_a_setting_that_only_bull_der_dash_needs_is_not_taken_for_a_similar_one():
    [warning] = misspellings.warnings({"STORE_SWEEP_TIMEOUT_SECONDS": "30"})
    assert "only bull-der-dash reads" in warning and "STORE_SWEEP_SECONDS" not in warning


def test_the_variables_of_other_programs_get_no_warning():
    names = (
        "PATH HOME HOST PORT LANG LOGNAME DATABASE_URL NPM_LOG_LEVEL HF_API_TOKEN REDIS_VERSION "
        "REDIS_SERVICE_HOST METRICS_SERVICE_PORT HOOFPRINT_SERVICE_HOST HOOFPRINT_URL _ "
        "INSTANCE_ID INSTANCE_TYPE INSTANCE_CONNECTION_NAME AUTH_USER"
    )
    link = {"REDIS_PORT": "tcp://10.0.0.1:6379"}
    assert list(misspellings.warnings(dict.fromkeys(names.split(), "1") | link)) == []
    assert list(misspellings.warnings({"REDIS_HOST": "a", "REDIS_URL": "redis://a"})) == []


def test_run_warns_once_of_each_ignored_variable(start_hoofprint):
    hoofprint = start_hoofprint(STORE_MAX_BYTE="1GB", QUEUE_EXLUDE="x", LOG_LEVEL="error")
    assert re.findall(r"Did you mean (\w+)", hoofprint.log) == ["QUEUE_EXCLUDE", "STORE_MAX_BYTES"]


def test_a_port_that_kubernetes_injects_gets_a_warning():
    [warning] = misspellings.warnings({"METRICS_PORT": "tcp://10.0.0.1:8081"})
    assert "METRICS_PORT" in warning and "Kubernetes" in warning


def test_no_environment_gives_the_defaults_and_repr_hides_secrets():
    assert load({}) == Settings()
    assert "hunter22" not in repr(load({"API_TOKEN": "hunter22", "REDIS_PASSWORD": "hunter22"}))


def test_only_star_and_question_mark_are_special_in_globs():
    matches = glob_matcher(("mail-*", "a[1]", "q?"))
    names = ["mail-eu", "mail", "a[1]", "a1", "q7", "q77"]
    assert list(filter(matches, names)) == ["mail-eu", "a[1]", "q7"]


def test_a_flag_wins_over_its_variable_and_a_bad_value_exits_2(make_hoofprint):
    failed = make_hoofprint().call("collect", "--metrics-port", "abc")
    assert failed.returncode == 2
    assert failed.stderr == (
        "Error: METRICS_PORT (--metrics-port) takes a whole number from 1 to 65535, "
        "in digits only, not 'abc'.\n"
    )
