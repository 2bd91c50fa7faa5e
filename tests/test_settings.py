"""Settings as people type them give the right value, or a message that names the cause."""

import pytest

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
