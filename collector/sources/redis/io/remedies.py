"""Why a connection failed and what to do about it, in words for the operator."""

import re
import ssl

from redis import RedisError

from collector.sources.redis.io.connection import is_wrong_name
from collector.sources.redis.io.login import BadPasswordFile, Login, Tls
from collector.sources.redis.io.replies import ProtocolError, ReplyError

_DATE_CODES = (9, 10)  # OpenSSL's, for a certificate that is not yet or no longer valid.


def explain(error: BaseException, login: Login) -> str:
    # redis-py wraps the operating system's or OpenSSL's error, which says more than its own.
    while isinstance(error, RedisError) and error.__context__:
        error = error.__context__
    # A server that does not know AUTH quotes its arguments, the password among them.
    cause = str(error).partition(", with args")[0]
    cause = re.sub(r"\(?_ssl\.c:\d+[:)] ?", "", cause).rstrip(". ") or type(error).__name__
    if isinstance(error, BadPasswordFile):
        remedy = "It should hold the password alone, and be readable by this user."
    elif isinstance(error, ReplyError):
        remedy = _for_refusal(cause, login)
    elif isinstance(error, ProtocolError):
        remedy = "What answers does not speak as Redis does. Check the port, and any proxy."
    elif login.tls and (bad_file := _bad_tls_file(login.tls)):
        cause, remedy = bad_file, "Check the path, its permissions and its content."
    elif login.tls and not isinstance(error, ConnectionRefusedError):
        remedy = _for_tls(error, cause)
    elif isinstance(error, FileNotFoundError | PermissionError):
        remedy = "Check the address or the socket's path, and that this user may connect to it."
    else:
        remedy = "Check the address, that Redis runs, and whether it needs TLS."
    return f"{cause}. {remedy}"


def _for_refusal(cause: str, login: Login) -> str:
    if "AUTH" in cause or "WRONGPASS" in cause or "invalid password" in cause:
        if login.is_for_sentinel:
            return "Check REDIS_SENTINEL_USERNAME and REDIS_SENTINEL_PASSWORD."
        if login.password_file:
            return "Check the user name, and that the password in REDIS_PASSWORD_FILE is current."
        return "Check the user name and password."
    if "select" in cause.lower() or "DB index" in cause:
        return "Check the database number, and that the ACL has +select."
    if "max number of clients" in cause:
        return "Close idle clients, or raise its maxclients."
    return "If that lasts, look at its log."


def _bad_tls_file(tls: Tls) -> str | None:
    """OpenSSL does not say which file it could not load, so each is tried on its own."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if tls.ca_file:
            context.load_verify_locations(tls.ca_file)
    except OSError:
        return f"no PEM certificate can be read from REDIS_TLS_CA_FILE ({tls.ca_file})"
    try:
        if tls.cert_file:
            context.load_cert_chain(tls.cert_file, tls.key_file, password="")
    except OSError:
        return (
            f"REDIS_TLS_CERT_FILE ({tls.cert_file}) and REDIS_TLS_KEY_FILE "
            f"({tls.key_file or 'not set'}) are not a PEM certificate and its unencrypted key"
        )
    return None


def _for_tls(error: BaseException, cause: str) -> str:
    if is_wrong_name(error):
        return "Reach it by a name that its certificate holds, or set REDIS_TLS_SERVER_NAME to one."
    if isinstance(error, ssl.SSLCertVerificationError):
        if error.verify_code in _DATE_CODES:
            return "Check the dates of its certificate, and this machine's clock."
        return (
            "Check its certificate, and name a private authority in REDIS_TLS_CA_FILE. If the "
            "host publishes none, as Heroku does not, REDIS_TLS_VERIFY=false connects unverified."
        )
    if "handshake operation timed out" in cause or "WRONG_VERSION_NUMBER" in cause:
        return "This port may not speak TLS: check it, and REDIS_TLS or the URL's rediss://."
    if isinstance(error, ssl.SSLError | ConnectionError):  # Often the server just hangs up.
        return "If it wants a client certificate, check REDIS_TLS_CERT_FILE and REDIS_TLS_KEY_FILE."
    return "Check the address, and that Redis runs."
