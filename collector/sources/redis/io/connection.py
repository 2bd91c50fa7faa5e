"""Opening a redis-py connection, which handles the socket, TLS, AUTH and SELECT."""

import re
import socket
import ssl
from collections.abc import Callable
from typing import Any

import redis

from collector.core.values import Endpoint
from collector.sources.redis.io.login import Login, Tls

TIMEOUT_SECONDS = 5
_FAMILIES = {0: socket.AF_UNSPEC, 4: socket.AF_INET, 6: socket.AF_INET6}
_WRONG_NAME_CODES = (62, 64)  # OpenSSL's, for a host name and for an IP address.

Connection = redis.connection.AbstractConnection


def open_connection(address: Endpoint, login: Login, parser: Any) -> Connection:
    """A connection that is logged in, and whose replies go through the given parser."""
    options = {
        "username": login.username,
        "password": login.current_password(),
        "db": login.db,
        "encoding_errors": "surrogateescape",  # A password need not be UTF-8.
        "socket_timeout": TIMEOUT_SECONDS,
        "socket_connect_timeout": TIMEOUT_SECONDS,
        "parser_class": lambda socket_read_size: parser,
        "protocol": 2,  # No HELLO is sent, so every reply has the shape of RESP2.
        "driver_info": None,  # No CLIENT SETINFO is sent, which the least ACL would deny.
    }
    if address.is_unix_socket:
        return _connect(redis.UnixDomainSocketConnection, path=address.host, **options)
    # Despite its name, redis-py passes `socket_type` on as the address family.
    options |= address._asdict() | {"socket_type": _FAMILIES[login.ip_version]}
    if not login.tls:
        return _connect(redis.Connection, **options)
    options |= tls_options(login.tls)
    *first_names, last_name = _server_names(address, login.tls)
    for name in first_names:
        try:
            return _connect(_TlsConnection, server_name=name, **options)
        except redis.ConnectionError as error:
            if not is_wrong_name(error.__cause__):
                raise
    return _connect(_TlsConnection, server_name=last_name, **options)


def is_wrong_name(error: BaseException | None) -> bool:
    """Whether a certificate was refused because it is for another host."""
    is_refusal = isinstance(error, ssl.SSLCertVerificationError)
    return is_refusal and getattr(error, "verify_code", None) in _WRONG_NAME_CODES


def _connect(kind: Callable[..., Connection], **options: Any) -> Connection:
    connection = kind(**options)
    connection.connect()  # type: ignore[no-untyped-call]
    return connection


def tls_options(tls: Tls) -> dict[str, Any]:
    return {
        "ssl_ca_certs": tls.ca_file,
        "ssl_certfile": tls.cert_file,
        "ssl_keyfile": tls.key_file,
        "ssl_password": "",  # Otherwise OpenSSL would prompt for an encrypted key's password.
        "ssl_cert_reqs": "required" if tls.verify else "none",
        "ssl_check_hostname": tls.check_hostname,
        # Python 3.13 turns both flags on. The strict one refuses an authority that was made with a
        # plain `openssl req -x509`, which Redis and Node accept. Setting both makes every version
        # of Python accept the same certificates.
        "ssl_exclude_verify_flags": [ssl.VERIFY_X509_STRICT],
        "ssl_include_verify_flags": [ssl.VERIFY_X509_PARTIAL_CHAIN],
    }


def _server_names(address: Endpoint, tls: Tls) -> list[str]:
    """The names to expect in the certificate, the likeliest first.

    A hosted cluster often announces IP addresses, while its certificate holds only its DNS name.
    """
    if tls.server_name:
        return [tls.server_name]
    names = dict.fromkeys([address.host, tls.cluster_name or address.host])
    return sorted(names, key=lambda name: bool(re.fullmatch(r"[0-9.]+|.*:.*", name)))


class _TlsConnection(redis.SSLConnection):
    """redis-py has no option for a certificate whose name differs from the address dialled."""

    def __init__(self, server_name: str, **options: Any) -> None:
        super().__init__(**options)
        self._server_name = server_name

    def _wrap_socket_with_ssl(self, sock: socket.socket) -> Any:
        dialled, self.host = self.host, self._server_name
        try:
            return super()._wrap_socket_with_ssl(sock)  # type: ignore[no-untyped-call]
        finally:
            self.host = dialled
