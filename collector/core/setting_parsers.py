"""The parsers that belong to one setting each. values.py has those for common kinds of value.

A ValueError completes the sentence "NAME takes …".
"""

import ipaddress
import re
from pathlib import Path

from collector.core import values
from collector.core.redis_url import parse as parse_redis_url
from collector.core.values import Endpoint, integer, items, matching

Network = ipaddress.IPv4Network | ipaddress.IPv6Network

start_id = matching(r"\$|[0-9]{1,15}(-[0-9]{1,15})?", "0, $ or a stream id such as 1767225600000-0")
url_template = matching(
    r"https?://[^{/]([^{]|\{(queue|id|prefix|instance)\})*",
    "an http(s) URL with {queue}, {id}, {prefix} or {instance} in its path or query",
)
session_secret = matching(
    r"(?s).{32,}", "at least 32 random characters, as from `openssl rand -hex 32`"
)
# libpq would take what follows a password's own @ or / for the host, and quote it in errors.
postgres_url = matching(
    r"postgres(ql)?://([^@/]*@)?[^@/]*(/[^@?]*)?(\?.*)?",
    "a URL such as postgres://user:password@host:5432/database "
    "(with @ / and % in the password percent-encoded)",
)
postgres_schema = matching(
    r"[A-Za-z_][A-Za-z0-9_$]{0,62}", "the name of a schema, of letters, digits and underscores"
)
postgres_slot = matching(
    r"[a-z0-9_]{1,63}", "the name of a slot, of lower-case letters, digits and underscores"
)
clickhouse_url = matching(
    r"(?a)https?://([^/?#]*@)?([\w.-]+|\[[0-9a-fA-F:]+\])(:\d{1,5})?(/[\w-]*/?)?(\?\S*)?"
    r"|chdb:///[^?#]+",
    "the URL of ClickHouse's HTTP port, such as https://user:password@host:8443/database "
    "(with / ? and # in the password percent-encoded), or chdb:///folder",
)
cluster_name = matching(
    r"(?a)[\w.-]+|\{\w+\}", "a name from ClickHouse's system.clusters, or a macro such as {cluster}"
)


def redis_url(text: str) -> str:
    parse_redis_url(text)
    return text


def addresses(text: str) -> tuple[Endpoint, ...]:
    listed = filter(None, map(str.strip, text.split(",")))
    try:
        return tuple(values.address(item, default_port=26379) for item in listed)
    except ValueError:
        raise ValueError("host:port items separated by commas, such as a:26379,b:26379") from None


def networks(text: str) -> tuple[Network, ...]:
    try:
        return tuple(ipaddress.ip_network(item, strict=False) for item in items(text))
    except ValueError:
        raise ValueError("IP addresses or networks, such as 10.0.0.0/8,::1") from None


def prefixes(text: str) -> tuple[str, ...]:
    if not items(text):
        raise ValueError("one or more prefixes, such as bull,{bull}")
    return items(text)


def history_path(text: str) -> Path:
    # SQLite would take each of these literally, and create a file or folder of that name.
    if re.match(r"[a-z0-9+]+://|(file|sqlite):|:memory:$|\$[A-Z{]", text):
        raise ValueError("a plain file path, without a scheme or a $variable")
    return values.path(text)


def base_url(text: str) -> str:
    if not re.fullmatch(r"[\w./~-]+", text, re.ASCII):
        raise ValueError("a path without scheme or host, such as /hoofprint/")
    return "".join(f"/{part}" for part in text.split("/") if part) + "/"


def trace_template(text: str) -> str:
    # Other braces are allowed, since the address of Grafana's Explore page holds JSON.
    template = re.sub("%7Btrace_id%7D", "{trace_id}", text, flags=re.I)
    if not re.match(r"https?://[^{/?#]+[/?#]", template) or "{trace_id}" not in template:
        raise ValueError("an http(s) URL with {trace_id} in its path or query")
    return template


def user_header(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9-]*", text):
        raise ValueError("the name of one HTTP header, such as X-Forwarded-Email")
    # The header's value is shown and logged as the user's name.
    if re.search("authorization|cookie|token|jwt|oidc-data", text, re.I):
        raise ValueError("a header that holds a user's name, rather than a credential")
    return text


def instance_name(text: str) -> str:
    if len(text) > 60 or not text.isprintable():
        raise ValueError("one line of up to 60 characters, such as production-eu")
    return text


def redact_keys(text: str) -> tuple[str, ...]:
    keys = tuple(filter(None, (re.sub("[_-]", "", key).lower() for key in items(text))))
    if not keys or " " in "".join(keys) or "!" in keys or keys in (("true",), ("false",)):
        raise ValueError("key names separated by commas, or none")
    return keys


def pause_millis(text: str) -> int:
    """bull-der-dash writes "no pause" as -1."""
    return 0 if text == "-1" else integer(0, 60_000)(text)


def heartbeat_url(text: str) -> str:
    is_one = len(values.urls(f"http://{text}")) == 1 and text.isascii()
    if not (is_one and re.fullmatch(r"https?://[^\s/?#@]+([/?]\S*)?", text, re.IGNORECASE)):
        raise ValueError("one http(s) URL without a login, such as https://example.com/ping/TOKEN")
    return text
