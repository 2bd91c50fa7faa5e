"""REDIS_URL, read as redis-py and ioredis read it, so that an application's own URL can be used."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

from collector.core import values
from collector.core.values import Endpoint

_EXPECTED = "a URL such as redis://user:password@host:6379/0, special characters %-encoded"
# Each accepted scheme, and redis-py's name for it. ioredis takes a socket's bare path.
_SCHEMES = {
    "redis": "redis",
    "valkey": "redis",
    "rediss": "rediss",
    "valkeys": "rediss",
    "unix": "unix",
    "redis+unix": "unix",
    "": "unix",
}
_OPTIONS = (
    "db username password family "
    "ssl_cert_reqs ssl_check_hostname ssl_ca_certs ssl_certfile ssl_keyfile"
)
# These tune the application's own client. They say nothing of where Redis is or how to log in.
_IGNORED_OPTIONS = (
    "client_name decode_responses health_check_interval max_connections protocol retry_on_timeout "
    "socket_connect_timeout socket_keepalive socket_timeout timeout "
    "commandTimeout connectTimeout connectionName enableOfflineQueue enableReadyCheck keepAlive "
    "lazyConnect maxRetriesPerRequest noDelay"
)
_FALSE = ("0", "F", "FALSE", "N", "NO")  # To redis-py, every other text is true.
_REMEDIES = {
    "ssl": "rediss:// turns TLS on",
    "tls": "rediss:// turns TLS on",
    "keyPrefix": "BullMQ's prefix goes in QUEUE_PREFIX",
}


@dataclass(frozen=True)
class RedisUrl:
    """What a URL states. Whatever is None or empty comes from the other settings."""

    address: Endpoint | None = None
    username: str = ""
    password: str = field(default="", repr=False)
    db: int | None = None
    ip_version: int = 0  # 4 or 6, or 0 for either.
    tls: bool = False
    verify: bool | None = None
    check_hostname: bool = True
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None


def parse(text: str | None) -> RedisUrl:
    """Raises a ValueError that says what the URL should be, and never quotes a password."""
    if not text:
        return RedisUrl()
    url = _split(text)
    scheme = _SCHEMES[url.scheme]
    _check_options(url, uses_tls=scheme == "rediss")
    # Not redis-py's `parse_url`, whose import would double the start of `run` and of `search`.
    found = dict(reversed(parse_qsl(url.query)))
    if scheme == "unix":
        address = Endpoint(unquote(url.path), 0)
    else:
        address = Endpoint(unquote(url.hostname or ""), url.port or values.REDIS_PORT)
        found.setdefault("db", url.path.lstrip("/"))
    return RedisUrl(
        address=address,
        username=_unquote(url.username) or found.get("username", ""),
        password=_unquote(url.password) or found.get("password", ""),
        db=_option(found, "db", values.integer(0)),
        ip_version=int(_option(found, "family", values.choice("0", "4", "6")) or 0),
        tls=scheme == "rediss",
        verify=_option(found, "ssl_cert_reqs", _verifies),
        check_hostname=found.get("ssl_check_hostname", "").upper() not in _FALSE,
        ca_file=_option(found, "ssl_ca_certs", values.path),
        cert_file=_option(found, "ssl_certfile", values.path),
        key_file=_option(found, "ssl_keyfile", values.path),
    )


def _split(text: str) -> SplitResult:
    """Refuses what redis-py would misread in silence, such as a `#` or `/` in the password."""
    if re.match(r"[\w.-]+:[0-9]+,.*password=", text, re.IGNORECASE):
        raise ValueError("a URL, not Azure's connection string: write rediss://:password@host:port")
    if re.match(r"([\w+-]*[+-])?sentinels?(\+\w+)?://", text, re.IGNORECASE):
        raise ValueError(
            "the URL of one server. For Sentinel, unset it and set REDIS_SENTINEL_ADDRS="
            "host:26379,host2:26379 and REDIS_SENTINEL_MASTER, with REDIS_PASSWORD, REDIS_DB "
            "and REDIS_SENTINEL_PASSWORD where they apply"
        )
    try:
        url = urlsplit(text)
        port = url.port
    except ValueError:
        raise ValueError(_EXPECTED) from None
    if url.scheme in ("http", "https"):
        raise ValueError("the redis:// or rediss:// URL of the server, not that of its REST API")
    if url.scheme in ("postgres", "postgresql"):
        raise ValueError("a redis:// URL. PostgreSQL's goes in POSTGRES_URL, or after --postgres")
    if url.scheme not in _SCHEMES or url.fragment or not (url.scheme or text.startswith("/")):
        raise ValueError(_EXPECTED)
    if _SCHEMES[url.scheme] == "unix":
        if url.hostname or not re.match("/.", url.path):
            raise ValueError("a socket's absolute path after unix://, as in unix:///run/redis.sock")
    elif not url.hostname or port == 0 or not re.fullmatch(r"/?[0-9]*", url.path):
        raise ValueError(_EXPECTED)
    return url


def _check_options(url: SplitResult, uses_tls: bool) -> None:
    if "@" in url.query:  # It may be the rest of a password that holds a `?`.
        raise ValueError(_EXPECTED)
    for name, _ in parse_qsl(url.query, keep_blank_values=True):
        if name not in f"{_OPTIONS} {_IGNORED_OPTIONS}".split():
            remedy = _REMEDIES.get(name, f"Hoofprint reads {', '.join(_OPTIONS.split())}")
            raise ValueError(f"a URL without the option {name!r}; {remedy}")
        if name.startswith("ssl_") and not uses_tls:
            raise ValueError(f"a URL that starts with rediss:// if it has the option {name!r}")


def _option(found: dict[str, Any], name: str, parse_value: Any) -> Any:
    try:
        return parse_value(found[name]) if found.get(name) else None
    except ValueError as error:
        raise ValueError(f"a URL whose option {name!r} is {error}") from None


def _verifies(text: str) -> bool:
    """Celery's URLs spell the same values as CERT_NONE and so on."""
    level = values.choice("none", "optional", "required")(text.lower().removeprefix("cert_"))
    return level != "none"


def _unquote(text: str | None) -> str:
    """A password may hold bytes that are not UTF-8."""
    return unquote(text or "", errors="surrogateescape")
