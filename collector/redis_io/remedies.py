"""Why a connection failed and what to do about it, in words for the operator."""

import re
import ssl

from hiredis import ReplyError

from collector.redis_io.login import BadTlsFile, Login

_WRONG_NAME_CODES = (62, 64)  # OpenSSL's, for a host name and for an IP address.


def explain(error: Exception, login: Login) -> str:
    # A server that does not know AUTH quotes its arguments, the password among them.
    cause = str(error).partition(", with args")[0]
    cause = re.sub(r"\(?_ssl\.c:\d+[:)] ?", "", cause).rstrip(". ") or type(error).__name__
    if isinstance(error, ReplyError):
        remedy = _for_refusal(cause, login)
    elif login.tls is not None and not isinstance(error, ConnectionRefusedError):
        remedy = _for_tls(error, cause)
    else:
        remedy = "Check the address, that Redis runs, and whether it needs TLS."
    return f"{cause}. {remedy}"


def _for_refusal(cause: str, login: Login) -> str:
    if "AUTH" in cause or "WRONGPASS" in cause:
        if login.is_for_sentinel:
            return "Check REDIS_SENTINEL_USERNAME and REDIS_SENTINEL_PASSWORD."
        return "Check the user name and password."
    if "select" in cause.lower() or "DB index" in cause:
        return "Check the database number, and that the ACL has +select."
    if "max number of clients" in cause:
        return "Close idle clients, or raise its maxclients."
    return "If that lasts, look at its log."


def _for_tls(error: Exception, cause: str) -> str:
    if isinstance(error, BadTlsFile | FileNotFoundError):
        return "Check the path, its permissions and its content."
    if isinstance(error, ssl.SSLCertVerificationError):
        if error.verify_code in _WRONG_NAME_CODES:
            return "Reach it by a name that its certificate holds."
        return "Check its certificate, and name a private authority in REDIS_TLS_CA_FILE."
    if "handshake operation timed out" in cause or "WRONG_VERSION_NUMBER" in cause:
        return "This port may not speak TLS: check it, and REDIS_TLS or the URL's rediss://."
    if isinstance(error, ssl.SSLError | ConnectionError):  # Often it just hangs up.
        return "If it wants a client certificate, check REDIS_TLS_CERT_FILE and REDIS_TLS_KEY_FILE."
    return "Check the address, and that Redis runs."
