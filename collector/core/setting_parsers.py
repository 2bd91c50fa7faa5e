"""The parsers that belong to one setting each. values.py has those for common kinds of value.

A ValueError completes the sentence "NAME takes …".
"""

import ipaddress
import re
from pathlib import Path

from collector.core import values
from collector.core.clock import MINUTE, UNITS
from collector.core.redis_url import parse as parse_redis_url
from collector.core.values import Endpoint, integer, items

QueueTime = tuple[str, str, int]  # What it is for, a glob of queues, and milliseconds.


def redis_url(text: str) -> str:
    parse_redis_url(text)
    return text


def addresses(text: str) -> tuple[Endpoint, ...]:
    listed = filter(None, map(str.strip, text.split(",")))
    try:
        return tuple(values.address(item, default_port=26379) for item in listed)
    except ValueError:
        raise ValueError("host:port items separated by commas, such as a:26379,b:26379") from None


def networks(text: str) -> tuple[ipaddress.IPv4Network | ipaddress.IPv6Network, ...]:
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


def start_id(text: str) -> str:
    if not re.fullmatch(r"\$|[0-9]{1,15}(-[0-9]{1,15})?", text):
        raise ValueError("0, $ or a stream id such as 1767225600000-0")
    return text


def base_url(text: str) -> str:
    if not re.fullmatch(r"[\w./~-]+", text, re.ASCII):
        raise ValueError("a path without scheme or host, such as /hoofprint/")
    return "".join(f"/{part}" for part in text.split("/") if part) + "/"


def url_template(text: str) -> str:
    if not re.match(r"https?://[^{/]", text) or re.search(
        r"\{(?!(queue|id|prefix|instance)\})", text
    ):
        raise ValueError(
            "an http(s) URL with {queue}, {id}, {prefix} or {instance} in its path or query"
        )
    return text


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


def session_secret(text: str) -> str:
    if len(text) < 32:
        raise ValueError("at least 32 random characters, as from `openssl rand -hex 32`")
    return text


def postgres_url(text: str) -> str:
    # libpq would take what follows a password's own @ or / for the host, and quote it in errors.
    if not re.fullmatch(r"postgres(ql)?://([^@/]*@)?[^@/]*(/[^@?]*)?(\?.*)?", text):
        raise ValueError(
            "a URL such as postgres://user:password@host:5432/database "
            "(with @ / and % in the password percent-encoded)"
        )
    return text


def postgres_schema(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_$]{0,62}", text):
        raise ValueError("the name of a schema, of letters, digits and underscores")
    return text


def postgres_slot(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9_]{1,63}", text):
        raise ValueError("the name of a slot, of lower-case letters, digits and underscores")
    return text


def clickhouse_url(text: str) -> str:
    is_server = re.fullmatch(
        r"https?://([^/?#]*@)?([\w.-]+|\[[0-9a-fA-F:]+\])(:\d{1,5})?(/[\w-]*/?)?(\?\S*)?",
        text,
        re.ASCII,
    )
    if not is_server and not re.fullmatch(r"chdb:///[^?#]+", text):
        raise ValueError(
            "the URL of ClickHouse's HTTP port, such as https://user:password@host:8443/database "
            "(with / ? and # in the password percent-encoded), or chdb:///folder"
        )
    return text


def cluster_name(text: str) -> str:
    if not re.fullmatch(r"[\w.-]+|\{\w+\}", text, re.ASCII):
        raise ValueError("a name from ClickHouse's system.clusters, or a macro such as {cluster}")
    return text


def redact_keys(text: str) -> tuple[str, ...]:
    keys = tuple(filter(None, (re.sub("[_-]", "", key).lower() for key in items(text))))
    if not keys or " " in "".join(keys) or "!" in keys or keys in (("true",), ("false",)):
        raise ValueError("key names separated by commas, or none")
    return keys


def pause_millis(text: str) -> int:
    """bull-der-dash writes "no pause" as -1."""
    return 0 if text == "-1" else integer(0, 60_000)(text)


def retention(text: str) -> tuple[QueueTime, ...]:
    """A time of 0 is for ever."""
    rules = _queue_times(
        text,
        ("completed", "failed"),
        "items such as all:billing=90d or completed:chatty-*=1h: all, completed or failed, "
        "then a queue, then a time in m, h, d or w, or 0 for ever",
        takes_all=True,
    )
    if any(0 < lifetime < 5 * MINUTE for *_, lifetime in rules):
        raise ValueError("times of 5m or more, since incidents are found in the latest rows")
    return rules


def targets(text: str) -> tuple[QueueTime, ...]:
    form = (
        "items such as backlog:emails=30s or slowdown:pdf-*=5s: backlog, slowdown or "
        "traffic_stopped, then a queue, then a time above 0 in ms, s, m, h or d"
    )
    rules = _queue_times(text, ("backlog", "slowdown", "traffic_stopped"), form)
    if not all(limit for *_, limit in rules):
        raise ValueError(form)
    return rules


def _queue_times(
    text: str, whats: tuple[str, ...], form: str, *, takes_all: bool = False
) -> tuple[QueueTime, ...]:
    """Items of the form what:queue=time, of which the first match wins."""
    pattern = r"([\w-]+) *: *(.+?) *= *(?:0|([0-9]{1,6}(?:\.[0-9]+)?) *(ms|min|[sSmhHdDwW]))"
    rules: list[QueueTime] = []
    for item in items(text):
        match = re.fullmatch(pattern, item)
        what = match[1].lower().replace("-", "_") if match else ""
        if not match or not (what in whats or (takes_all and what == "all")):
            raise ValueError(form)
        # A star in the later glob is hidden only by a star, so a ? must not match it.
        hiding = {
            earlier
            for earlier, glob, _ in rules
            if re.fullmatch(re.escape(glob).replace(r"\*", ".*").replace(r"\?", "[^*]"), match[2])
        }
        if hiding & {"all", what} or hiding == set(whats):
            raise ValueError(f"narrow items first: the first match wins, so {item} never would")
        time_ms = int(float(match[3]) * UNITS[match[4].lower()]) if match[3] else 0
        rules.append((what, match[2], time_ms))
    return tuple(rules)
