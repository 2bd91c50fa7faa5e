"""What it takes to be let in: a user, a database, and the files for TLS."""

import functools
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple


class TlsFiles(NamedTuple):
    authority: Path | None
    cert: Path | None
    key: Path | None


@dataclass(frozen=True)
class Login:
    username: str = ""
    password: str = field(default="", repr=False)
    db: int = 0
    tls: TlsFiles | None = None
    is_for_sentinel: bool = False


class BadTlsFile(OSError):
    """Says which file, since OpenSSL does not."""


def tls_context(files: TlsFiles) -> ssl.SSLContext:
    """Shared by all connections, and made anew when a certificate is renewed in place."""
    return _load(files, tuple(path.stat().st_mtime for path in files if path))


@functools.lru_cache(maxsize=1)
def _load(files: TlsFiles, _changed_at: tuple[float, ...]) -> ssl.SSLContext:
    context = ssl.create_default_context()
    if files.authority:
        try:
            context.load_verify_locations(files.authority)
        except OSError as error:
            raise BadTlsFile(
                f"no PEM certificate can be read from REDIS_TLS_CA_FILE ({files.authority})"
            ) from error
    if files.cert:
        try:
            context.load_cert_chain(files.cert, files.key, password="")  # Never prompt for one.
        except OSError as error:
            raise BadTlsFile(
                f"REDIS_TLS_CERT_FILE ({files.cert}) and REDIS_TLS_KEY_FILE "
                f"({files.key or 'not set'}) are not a PEM certificate and its unencrypted key"
            ) from error
    return context
