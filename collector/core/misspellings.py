"""Variables that look meant for Hoofprint, but that it does not read.

They get a warning and not an error, since the environment is shared with other programs.
"""

import difflib
import re
from collections.abc import Iterator, Mapping

from collector.core.settings import SPECS, is_service_link

_LEAST_LIKENESS = 0.8
# What other tools call our settings, where the spelling is no guide.
_SYNONYMS = {
    "REDIS_HOST": "REDIS_ADDR",
    "REDIS_HOSTNAME": "REDIS_ADDR",
    "REDIS_PORT": "REDIS_ADDR",
    "REDISHOST": "REDIS_ADDR",
    "REDISPORT": "REDIS_ADDR",
    "REDIS_ENDPOINT": "REDIS_ADDR",
    "REDIS_CONNECTION_STRING": "REDIS_URL",
    "REDIS_CONNECTION_URL": "REDIS_URL",
    "REDIS_DSN": "REDIS_URL",
    "REDIS_SOCKET": "REDIS_URL",
    "REDIS_TLS_URL": "REDIS_URL",
    "REDISCLOUD_URL": "REDIS_URL",
    "VALKEY_URL": "REDIS_URL",
    "REDIS_USER": "REDIS_USERNAME",
    "REDISUSER": "REDIS_USERNAME",
    "REDIS_AUTH": "REDIS_PASSWORD",
    "REDIS_AUTH_STRING": "REDIS_PASSWORD",
    "REDIS_AUTH_TOKEN": "REDIS_PASSWORD",
    "REDIS_ACCESS_KEY": "REDIS_PASSWORD",
    "REDIS_PWD": "REDIS_PASSWORD",
    "REDIS_PASSWORD_PATH": "REDIS_PASSWORD_FILE",
    "REDIS_DATABASE": "REDIS_DB",
    "REDIS_SSL": "REDIS_TLS",
    "REDIS_TLS_ENABLED": "REDIS_TLS",
    "REDIS_CA_CERT": "REDIS_TLS_CA_FILE",
    "REDIS_TLS_CA": "REDIS_TLS_CA_FILE",
    "REDIS_TLS_SNI": "REDIS_TLS_SERVER_NAME",
    "REDIS_TLS_INSECURE": "REDIS_TLS_VERIFY",
    "REDIS_TLS_REJECT_UNAUTHORIZED": "REDIS_TLS_VERIFY",
    "REDIS_SENTINELS": "REDIS_SENTINEL_ADDRS",
    "REDIS_SENTINEL_NAME": "REDIS_SENTINEL_MASTER",
    "REDIS_PREFIX": "QUEUE_PREFIX",
    "BULL_PREFIX": "QUEUE_PREFIX",
    "BULLMQ_PREFIX": "QUEUE_PREFIX",
    "APPRISE_URL": "NOTIFY_URLS",
    "APPRISE_URLS": "NOTIFY_URLS",
    "NOTIFICATION_URLS": "NOTIFY_URLS",
    "CONSOLE_URL": "CONSOLE_PUBLIC_URL",
    "HISTORY_START_ID": "WORKLOAD_METRICS_START_ID",
    "HISTORY_READ_BATCH": "WORKLOAD_METRICS_BATCH_SIZE",
}
# Settings of bull-der-dash that have no counterpart, and why none is needed.
_NOT_NEEDED = {
    "STORE_SWEEP_TIMEOUT_SECONDS": "A sweep runs in batches until it is done.",
    "HISTORY_GAP_CHECK_SECONDS": "Gaps are found while the streams are read.",
    "DASHBOARD_REFRESH_TIMEOUT_SECONDS": "The live pages have a fixed time limit.",
}
# Common in environments whose queues are in Redis, and only spelt like our own.
_OF_AN_APPLICATION = ("POSTGRES_HOST", "POSTGRES_PORT", "POSTGRES_SSL", "POSTGRES_USER")
_SAY_WHERE_REDIS_IS = {"REDIS_URL", "REDIS_ADDR", "REDIS_SENTINEL_ADDRS", "POSTGRES_URL"}


def warnings(environment: Mapping[str, str]) -> Iterator[str]:
    """Never with the value, which may be a secret."""
    given = {name: text.strip() for name, text in environment.items() if text.strip()}
    in_force = given.keys() & SPECS
    if in_force & _SAY_WHERE_REDIS_IS:
        in_force.add("REDIS_ADDR")
    if "REDIS_PASSWORD_FILE" in in_force:
        in_force.add("REDIS_PASSWORD")
    for name, text in sorted(given.items()):
        if is_service_link(name, text):
            if name in SPECS:
                yield f"Ignoring {name}={text}, which Kubernetes sets for a Service."
        elif name in _NOT_NEEDED:
            yield f"Ignoring {name}, which only bull-der-dash reads. {_NOT_NEEDED[name]}"
        elif name not in SPECS and (meant := _meant(name)) and meant not in in_force:
            yield f"Ignoring {name!a}, which is no setting. Did you mean {meant}?"


def _meant(name: str) -> str | None:
    plain = re.sub("[^A-Z0-9]+", "_", name.upper()).strip("_").removeprefix("HOOFPRINT_")
    if plain in _SYNONYMS:
        return _SYNONYMS[plain]
    if plain in _OF_AN_APPLICATION:
        return None
    # Kubernetes sets the *_SERVICE_* names, and one such as NPM_LOG_LEVEL is another program's.
    if "_SERVICE_" in name or any(plain.endswith(f"_{known}") for known in SPECS):
        return None
    alike = (known for known in SPECS if known[0] == plain[:1])
    return next(iter(difflib.get_close_matches(plain, list(alike), 1, _LEAST_LIKENESS)), None)
