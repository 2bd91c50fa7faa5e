"""Settings as people type them give the right value, or a message that names the cause."""

import re

import pytest

from collector import misspellings
from collector.errors import UsageError
from collector.settings import Settings, glob_matcher, load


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
        ("LOG_LEVEL", "WARN", "warning"),
        ("STORE_REDACT_KEYS", "Card_Number, x-key", ("cardnumber", "xkey")),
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
        ("STORE_MAX_BYTES", "10", "such as 512KiB or 10GB"),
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
        ("REDIS_SENTINEL_ADDRS", "a:26379 b:26379", "separated by commas"),
        ("STORE_DB_PATH", "sqlite:///history.db", "plain file path"),
        ("STORE_DB_PATH", ":memory:", "plain file path"),
        ("STORE_DB_PATH", "$HOME/history.db", "$variable"),
        ("STORE_DB_PATH", "~history.db", "home folder"),
        ("REDIS_TLS_CA_FILE", "~ca.pem", "home folder"),
        ("SERVER_HOST", "0.0.0.0:8080", "without a port"),
        ("BASE_URL", "https://example.com/x", "without scheme"),
        ("CONSOLE_JOB_URL", "https://board/{job}", "{id}"),
    ],
)
def test_refused(name, text, remedy):
    with pytest.raises(UsageError) as caught:
        load({name: text})
    assert name in str(caught.value)
    assert remedy in str(caught.value)
    assert "hunter22" not in str(caught.value)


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
        ("BULLMQ_PREFIX", "QUEUE_PREFIX"),
    ],
)
def test_a_misspelt_name_gets_a_warning_unless_the_setting_is_there_too(name, meant):
    [warning] = misspellings.warnings({name: "hunter22"})
    assert warning.endswith(f"Did you mean {meant}?") and "hunter22" not in warning
    assert list(misspellings.warnings({name: "hunter22", meant: "x"})) == []


def test_the_variables_of_other_programs_get_no_warning():
    names = (
        "PATH HOME HOST PORT LANG LOGNAME DATABASE_URL NPM_LOG_LEVEL HF_API_TOKEN REDIS_VERSION "
        "REDIS_SERVICE_HOST METRICS_SERVICE_PORT HOOFPRINT_SERVICE_HOST HOOFPRINT_URL _"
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
