"""Every setting, declared once. Flags, `--help` and docs/settings.md derive from this."""

import ast
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple

from collector.core import queue_lists, redis_url, values
from collector.core import setting_parsers as parsers
from collector.core.errors import UsageError
from collector.core.values import Endpoint, boolean, choice, integer, items, number, size


class Spec(NamedTuple):
    parse: Callable[[str], Any]
    default: str
    flag: str | None
    secret: bool
    help: str = ""


def _setting(
    parse: Callable[[str], Any], default: str = "", *, flag: str | None = None, secret: bool = False
) -> Any:
    lists = (items, parsers.addresses, parsers.networks, parsers.redact_keys)
    unset: Any = "" if parse is str else () if parse in lists else None
    value, spec = parse(default) if default else unset, Spec(parse, default, flag, secret)
    return field(default=value, repr=not secret, metadata={"spec": spec})


_port = integer(1, 65535)
_seconds = number(0.01, 86400)


@dataclass(frozen=True)
class Settings:
    """A field is its environment variable in lower case, and its docstring is its help."""

    redis_url: str | None = _setting(parsers.redis_url, flag="--redis", secret=True)
    """`redis://`, `rediss://` or `unix://` URL. What it states wins over the other settings."""
    redis_addr: Endpoint = _setting(values.address, "127.0.0.1:6379")
    """Host and port of Redis, or of any node of a cluster."""
    redis_username: str = _setting(str)
    """ACL user."""
    redis_password: str = _setting(str, secret=True)
    """Password."""
    redis_password_file: Path | None = _setting(values.existing_file)
    """File that holds the password. It is read for every connection, so it may be rotated."""
    redis_db: int = _setting(integer(0), "0")
    """Database number."""
    redis_sentinel_master: str = _setting(str)
    """Name of the master that Sentinel watches."""
    redis_sentinel_addrs: tuple[Endpoint, ...] = _setting(parsers.addresses)
    """The Sentinels, as a list of host:port."""
    redis_sentinel_username: str = _setting(str)
    """ACL user on the Sentinels."""
    redis_sentinel_password: str = _setting(str, secret=True)
    """Password of the Sentinels."""
    redis_tls: bool = _setting(boolean, "false")
    """Connect with TLS."""
    redis_tls_ca_file: Path | None = _setting(values.existing_file)
    """PEM file of a private certificate authority."""
    redis_tls_cert_file: Path | None = _setting(values.existing_file)
    """Client certificate."""
    redis_tls_key_file: Path | None = _setting(values.existing_file)
    """Its private key."""
    redis_tls_server_name: str | None = _setting(values.host)
    """Name to expect in the certificates, if it is not the address of Redis."""
    redis_tls_verify: bool = _setting(boolean, "true")
    """False accepts any certificate, so Redis can be impersonated."""

    postgres_url: str | None = _setting(parsers.postgres_url, flag="--postgres", secret=True)
    """`postgres://` URL, to read BullMQ from PostgreSQL in place of Redis. Needs the extra
    `postgres`."""
    postgres_schema: str = _setting(parsers.postgres_schema, "bullmq")
    """The schema that holds BullMQ's tables."""
    postgres_slot: str | None = _setting(parsers.postgres_slot)
    """Logical replication slot to decode, through the publication of the same name, so that nothing
    is lost. Unset, the tables are polled."""

    queue_prefix: tuple[str, ...] = _setting(parsers.prefixes, "bull", flag="--prefix")
    """BullMQ key prefixes. Queues under any but the first prefix that the file recorded are named
    `<prefix>:<queue>`."""
    queue_include: tuple[str, ...] = _setting(items)
    """Queues to follow: names, or globs with `*` and `?`. Names alone avoid SCAN."""
    queue_exclude: tuple[str, ...] = _setting(items)
    """Queues to leave out: names or globs."""

    server_host: str = _setting(values.host, "127.0.0.1", flag="--host")
    """Address of the console and API."""
    server_port: int = _setting(_port, "8080", flag="--port")
    """Port of the console and API."""
    base_url: str = _setting(parsers.base_url, "/")
    """Path under which a reverse proxy serves the console."""
    instance_name: str | None = _setting(parsers.instance_name)
    """Shown in the console's header and titles, such as `production-eu`. It also names this
    collector in a fleet."""
    console_password: str = _setting(str, secret=True)
    """Password of the login page."""
    console_session_secret: str | None = _setting(parsers.session_secret, secret=True)
    """Random text that signs the logins of `serve --fleet`, the same on every replica. It is
    required there if CONSOLE_PASSWORD is set."""
    api_token: str = _setting(str, secret=True)
    """Bearer token for scripts and Grafana."""
    api_write_token: str = _setting(str, secret=True)
    """Bearer token that reads and writes, for deploy scripts."""
    auth_user_header: str | None = _setting(parsers.user_header)
    """Header in which a single sign-on proxy names the user, such as `X-Forwarded-Email`. It is
    believed from TRUSTED_PROXIES only."""
    allow_anonymous: bool = _setting(boolean, "false")
    """Serve any address and host name without a password or token."""
    trusted_proxies: tuple[parsers.Network, ...] = _setting(parsers.networks)
    """Addresses or networks whose `X-Forwarded-*` headers are believed."""
    rate_limit_per_second: float = _setting(number(0), "50")
    """Requests per client, in bursts of four seconds' worth. 0 is off."""
    console_sql_enabled: bool = _setting(boolean, "true")
    """Allow ad-hoc SQL in the console."""
    console_job_url: str | None = _setting(parsers.url_template)
    """Link from a job's page to a tool that can retry it, with `{queue}`, `{id}`, `{prefix}` and
    `{instance}`."""
    console_trace_url: str | None = _setting(parsers.trace_template)
    """Link from a job's page to its trace in Tempo or Jaeger, with `{trace_id}`."""

    metrics_host: str | None = _setting(values.host)
    """Address of the collector's metrics. Unset, it follows SERVER_HOST."""
    metrics_port: int = _setting(_port, "8081", flag="--metrics-port")
    """Port of the collector's metrics."""
    metrics_poll_seconds: float = _setting(_seconds, "10")
    """Time between polls of queue depths."""
    workload_metrics_enabled: bool = _setting(boolean, "true")
    """False removes the per-job series. History is still recorded."""
    workload_metrics_poll_seconds: float = _setting(_seconds, "10")
    """Least time between searches for new queues."""
    workload_metrics_block_seconds: float = _setting(number(0.01, 300), "1")
    """How long one XREAD waits for an event."""
    workload_metrics_batch_size: int = _setting(integer(1, 10_000), "1000")
    """Most events read from one stream at once."""
    workload_metrics_max_job_names_per_queue: int = _setting(integer(0), "100")
    """Job names with series of their own. The rest count as `__other__`."""
    workload_metrics_start_id: str = _setting(parsers.start_id, "0")
    """Where a queue with no saved cursor starts. `$` is the collector's start time."""

    store_enabled: bool = _setting(boolean, "true")
    """False keeps no history: metrics and live pages only."""
    store_db_path: Path = _setting(parsers.history_path, "history.db", flag="--db")
    """The history file, on a local disk."""
    store_write_buffer: int = _setting(integer(1), "4096")
    """Finishes that may wait for the disk."""
    store_batch_size: int = _setting(integer(1), "256")
    """Waiting finishes that start a write. A write takes all that wait, up to 5 MiB."""
    store_flush_millis: int = _setting(integer(1, 600_000), "500")
    """Longest time that a finish waits for its write."""
    store_completed_ttl_hours: float = _setting(number(0, 1e6), "24")
    """How long completed jobs are kept. 0 is for ever."""
    store_failed_ttl_hours: float = _setting(number(0, 1e6), "336")
    """How long failed jobs are kept. 0 is for ever."""
    store_retention: tuple[queue_lists.QueueTime, ...] | None = _setting(queue_lists.retention)
    """Times for single queues, such as `all:billing=90d,completed:chatty-*=1h`. The first match
    wins over the two above."""
    store_totals_ttl_days: float = _setting(number(0, 1e5), "90")
    """How long trends, error groups and gaps are kept. 0 is for ever."""
    store_max_rows: int = _setting(integer(0), "0")
    """Most rows; the newest stay. 0 is no cap."""
    store_max_bytes: int = _setting(size(2**20, or_zero=True), "0")
    """Most bytes in use, such as `10GiB`; completed jobs go first. 0 is no cap."""
    store_unfinished: bool = _setting(boolean, "true")
    """Keep jobs that have not finished, and failed attempts. False keeps finishes only."""
    store_max_unfinished: int = _setting(integer(1), "1000000")
    """Most unfinished jobs kept. Beyond it, the newest are left out."""
    store_logs: str = _setting(choice("errored", "all", "none"), "errored")
    """Whose `job.log()` lines and last progress are kept: `errored`, `all` or `none`."""
    store_sweep_seconds: float = _setting(_seconds, "300")
    """Time between retention sweeps."""
    store_sweep_batch: int = _setting(integer(1, 100_000), "2000")
    """Rows deleted at once."""
    store_sweep_pause_millis: int = _setting(parsers.pause_millis, "25")
    """Pause between a sweep's batches. 0 or -1 is no pause."""
    store_trace_keys: tuple[str, ...] = _setting(items)
    """Payload keys, or paths such as `meta.traceId`. The first found, on the job or else its
    nearest ancestor, becomes `trace_id`."""
    store_max_field_bytes: int = _setting(size(256, 4 * 2**20), "256KiB")
    """A longer payload, result or stack is cut and marked."""
    store_redact_keys: tuple[str, ...] = _setting(parsers.redact_keys)
    """More names to [redact](redaction.md), by their endings, ignoring case, `_` and `-`. `!name`
    exempts a name, and `none` turns redaction off."""
    store_skip_payload_queues: tuple[str, ...] = _setting(items)
    """Queues, as names or globs, of which no payload or result is kept."""
    store_read_concurrency: int = _setting(integer(1, 1000), "16")
    """History requests at once. Beyond it the reply is 503."""

    incidents_silence: tuple[tuple[str, str], ...] | None = _setting(queue_lists.silences)
    """Incidents not to open: a kind, `kind:queue` or `all:queue`. A queue may be a glob."""
    incidents_targets: tuple[queue_lists.QueueTime, ...] | None = _setting(queue_lists.targets)
    """Stated limits in place of learned ones, such as
    `backlog:emails=30s,slowdown:pdf=5s,traffic_stopped:orders=10m`. The first match wins."""
    notify_urls: tuple[str, ...] | None = _setting(values.urls, secret=True)
    """Apprise URLs that hear of incidents. Needs the extra `notify`."""
    notify_routes: tuple[queue_lists.Route, ...] | None = _setting(queue_lists.routes, secret=True)
    """Apprise URLs that hear of some incidents, by kind or severity and queue, such as
    `all:billing-*=slack://…,critical:*=pagerduty://…`. Every match hears."""
    notify_values: bool = _setting(boolean, "false")
    """Let a notice quote the payload value of its cause, not only the field."""
    notify_heartbeat_url: str | None = _setting(parsers.heartbeat_url, secret=True)
    """URL that is fetched each minute while incidents are being looked for."""
    console_public_url: str | None = _setting(values.web_address)
    """Where browsers reach the console, for the links in notices."""

    clickhouse_url: str | None = _setting(parsers.clickhouse_url, secret=True)
    """ClickHouse for a fleet: `http(s)://user:password@host:port/database`, or `chdb:///folder` for
    the embedded engine. Needs the extra `clickhouse` or `chdb`."""
    clickhouse_cluster: str | None = _setting(parsers.cluster_name)
    """Cluster on which the tables are replicated and distributed."""
    clickhouse_ttl_days: float = _setting(number(0, 36_500), "90")
    """How long ClickHouse keeps history. 0 is for ever. The longest of the fleet counts."""
    clickhouse_ship_seconds: float = _setting(number(0.01, 30), "5")
    """Time between the shipper's rounds, once it has caught up."""

    log_level: str = _setting(choice("debug", "info", "warning", "error", warn="warning"), "info")
    """`debug`, `info`, `warning` or `error`."""
    log_format: str = _setting(choice("text", "json"), "text")
    """`text` or `json`."""
    log_access: str = _setting(choice("users", "all", "none"), "users")
    """Whose requests the console logs: `users` who logged in, `all` (also the API token and
    anonymous visitors) or `none`."""


def _specs() -> Iterator[tuple[str, Spec]]:
    """Python keeps no docstring of a field, so they are read from this file."""
    nodes = ast.parse(Path(__file__).read_bytes()).body
    [settings] = (n for n in nodes if isinstance(n, ast.ClassDef) and n.name == "Settings")
    for item, docstring in zip(fields(Settings), settings.body[2::2], strict=True):
        assert isinstance(docstring, ast.Expr)
        help = " ".join(ast.literal_eval(docstring.value).split())
        yield item.name.upper(), item.metadata["spec"]._replace(help=help)


SPECS = dict(_specs())


def load(environment: Mapping[str, str]) -> Settings:
    """Parse and check the settings, or raise a UsageError that names the wrong one."""
    parsed = {}
    for name, spec in SPECS.items():
        text = environment.get(name, "").strip()
        if text and not is_service_link(name, text):
            parsed[name.lower()] = _parse(name, spec, text)
    for other in ("REDIS_URL", "REDIS_ADDR", "REDIS_SENTINEL_ADDRS"):
        if "postgres_url" in parsed and other.lower() in parsed:
            raise UsageError(
                f"Both {other} and POSTGRES_URL are set, and a collector reads one database. "
                "Unset the one that does not hold your queues, or run a collector for each."
            )
    settings = Settings(**parsed)
    if conflict := next(_conflicts(settings), None):
        raise UsageError(conflict)
    return settings


def is_service_link(name: str, text: str) -> bool:
    """Kubernetes sets METRICS_PORT=tcp://… in every pod if a Service is named `metrics`."""
    return name.endswith("_PORT") and text.startswith("tcp://")


def _parse(name: str, spec: Spec, text: str) -> Any:
    try:
        # `docker run --env-file` passes on quotes and comments. Only a password may hold them.
        if not (spec.secret and spec.parse is str):
            if text[0] in values.QUOTES and text[-1] in values.QUOTES:
                raise ValueError("a value without quotes around it")
            if re.search(r"\s#", text):
                raise ValueError("a value without a # comment after it")
        return spec.parse(text)
    except ValueError as error:
        label = f"{name} ({spec.flag})" if spec.flag else name
        shown = "" if spec.secret or "@" in text else f", not {text!r}"
        raise UsageError(f"{label} takes {error}{shown}.") from None


def _conflicts(settings: Settings) -> Iterator[str]:
    if settings.postgres_slot and not settings.store_enabled:
        yield "POSTGRES_SLOT needs STORE_ENABLED=true: only what is stored is acknowledged."
    if settings.postgres_slot and not settings.postgres_url:
        yield "POSTGRES_SLOT needs POSTGRES_URL, the database that has the slot."
    if bool(settings.redis_sentinel_master) != bool(settings.redis_sentinel_addrs):
        yield "Set both REDIS_SENTINEL_MASTER and REDIS_SENTINEL_ADDRS, or neither."
    proxies = settings.trusted_proxies
    if settings.auth_user_header and not (proxies and all(each.prefixlen for each in proxies)):
        yield (
            "AUTH_USER_HEADER needs TRUSTED_PROXIES to name the sign-on proxy's own addresses. "
            "Whoever connects from one of them can claim to be any user."
        )
    for name in ("NOTIFY_URLS", "NOTIFY_ROUTES", "NOTIFY_HEARTBEAT_URL"):
        if getattr(settings, name.lower()) and not settings.store_enabled:
            yield f"{name} needs STORE_ENABLED=true: incidents are found in the history."
    url = redis_url.parse(settings.redis_url)
    if settings.redis_password_file and (settings.redis_password or url.password):
        other = "REDIS_PASSWORD" if settings.redis_password else "REDIS_URL"
        yield f"Both REDIS_PASSWORD_FILE and {other} give a password. Keep one."
    if url.address and url.address.is_unix_socket and settings.redis_tls:
        yield "REDIS_URL names a Unix socket, which has no TLS. Remove REDIS_TLS."
    has_cert = url.cert_file or settings.redis_tls_cert_file
    if (url.key_file or settings.redis_tls_key_file) and not has_cert:
        yield "REDIS_TLS_KEY_FILE needs its certificate in REDIS_TLS_CERT_FILE."
    for name in ("CA_FILE", "CERT_FILE", "SERVER_NAME", "VERIFY"):
        field_name = f"redis_tls_{name.lower()}"
        is_set = getattr(settings, field_name) != getattr(Settings, field_name)
        if is_set and not uses_tls(settings):
            yield f"REDIS_TLS_{name} is set but TLS is off. Set REDIS_TLS=true or use rediss://."


def uses_tls(settings: Settings) -> bool:
    return settings.redis_tls or redis_url.parse(settings.redis_url).tls


def verifies_tls(settings: Settings) -> bool:
    stated = redis_url.parse(settings.redis_url).verify
    return settings.redis_tls_verify if stated is None else stated


def tls_warning(settings: Settings) -> str | None:
    """What the operator should be reminded of, if they have turned verification off."""
    if not verifies_tls(settings):
        return (
            "Redis's certificate is not verified, so anyone on the network path can pose as Redis "
            "and learn its password. If you can get its authority's certificate, name that in "
            "REDIS_TLS_CA_FILE and turn verification back on."
        )
    if not redis_url.parse(settings.redis_url).check_hostname:
        return (
            "The name in Redis's certificate is not verified, so any server with a trusted "
            "certificate can pose as Redis. Set REDIS_TLS_SERVER_NAME in place of "
            "ssl_check_hostname."
        )
    return None


def glob_matcher(globs: tuple[str, ...]) -> Callable[[str], bool]:
    """Match names against globs. Brackets are literal, since queue names may hold them."""
    patterns = (re.escape(glob).replace(r"\*", ".*").replace(r"\?", ".") for glob in globs)
    compiled = re.compile("|".join(patterns), re.DOTALL)
    return lambda name: bool(globs and compiled.fullmatch(name))
