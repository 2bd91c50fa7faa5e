"""Where Redis is and what it takes to log in, from REDIS_URL and the other settings."""

from dataclasses import dataclass, field
from pathlib import Path

from collector.core import redis_url
from collector.core.settings import Settings, uses_tls, verifies_tls
from collector.core.values import Endpoint


@dataclass(frozen=True)
class Tls:
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None
    verify: bool = True
    check_hostname: bool = True
    # The name that every certificate must hold, in place of the server's address.
    server_name: str | None = None
    # The host that the user named. A certificate for it is accepted from any node of its cluster.
    cluster_name: str | None = None


class BadPasswordFile(Exception):
    pass


@dataclass(frozen=True)
class Login:
    username: str = ""
    password: str = field(default="", repr=False)
    password_file: Path | None = None
    db: int = 0
    ip_version: int = 0
    tls: Tls | None = None
    is_for_sentinel: bool = False

    def current_password(self) -> str:
        """The file is read for every connection, since its secret may have been rotated."""
        if not self.password_file:
            return self.password
        name = f"REDIS_PASSWORD_FILE ({self.password_file})"
        try:
            password = self.password_file.read_text("utf-8-sig", "surrogateescape").strip()
        except OSError as error:
            raise BadPasswordFile(f"{name} cannot be read: {error.strerror}") from error
        if not password or "\n" in password:
            raise BadPasswordFile(f"{name} {'has several lines' if password else 'is empty'}")
        return password


def target(settings: Settings) -> tuple[Endpoint, Login]:
    """The server that the settings name, and the login for it. What the URL states wins."""
    url = redis_url.parse(settings.redis_url)
    address = url.address or settings.redis_addr
    tls = Tls(
        ca_file=url.ca_file or settings.redis_tls_ca_file,
        cert_file=url.cert_file or settings.redis_tls_cert_file,
        key_file=url.key_file or settings.redis_tls_key_file,
        verify=verifies_tls(settings),
        check_hostname=url.check_hostname,
        server_name=settings.redis_tls_server_name,
        cluster_name=None if settings.redis_sentinel_master else address.host,
    )
    return address, Login(
        username=url.username or settings.redis_username,
        password=url.password or settings.redis_password,
        password_file=settings.redis_password_file,
        db=settings.redis_db if url.db is None else url.db,
        ip_version=url.ip_version,
        tls=tls if uses_tls(settings) else None,
    )
