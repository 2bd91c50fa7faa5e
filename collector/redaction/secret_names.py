"""Which names of keys, headers and parameters introduce a secret."""

import re
from collections.abc import Iterable

# Other names for a configured key. They count only while that key is configured.
_SYNONYMS = {
    "password": ("passwd", "passphrase", "pwd"),
    "cookie": ("cookies",),
    "secretkey": ("accountkey", "subscriptionkey"),
}
# `pass` ends many ordinary names (`bypass`, `boardingPass`), so it counts only in these forms.
_PASS = re.compile(
    r"(?:.*[.\[])?(?i:(?:admin|auth|db|e?mail|ftp|imap|key|ldap|mongo|mysql|pg|proxy|redis|root"
    r"|sftp|smtp|ssh|store|user)?[_-]*pass)|.*_PASS"
)
# Words as prose and code write them: `expired`, `AccessDenied`, `job.data.token`, `ECONNRESET`.
_WORD = re.compile(
    r"[A-Za-z][a-z]{0,19}+(?:[A-Z][a-z]{2,19}+|[_.'-][A-Za-z][a-z]{0,19}+)*+"
    r"|E[A-Z]{3,14}|[A-Z]++(?:_[A-Z]++)++"
)
_LOOSE = bytes.maketrans(b"=,}>", b"::::").lower()
_IGNORED = b"_- \t\r\n\"'\\])"
_PERCENT = ord("%")  # Bytes are searched five times as fast for a number as for one byte.


def is_word(text: str) -> bool:
    return _WORD.fullmatch(text) is not None


def fold(raw: bytes) -> bytes:
    """Text in lower case, in which a colon directly follows any name that may have a value."""
    folded = raw.translate(_LOOSE, _IGNORED)
    return folded.replace(b"%5d", b"").replace(b"%3d", b":") if _PERCENT in folded else folded


class SecretNames:
    """The endings in STORE_REDACT_KEYS, and their other spellings."""

    def __init__(self, suffixes: tuple[str, ...]) -> None:
        self._suffixes = suffixes
        self._synonyms = tuple(name for key in suffixes for name in _SYNONYMS.get(key, ()))
        self._pass = "password" in suffixes
        self._auth = "authorization" in suffixes
        self.endings = (*suffixes, *self._synonyms, *["pass"] * self._pass, *["auth"] * self._auth)

    def is_secret(self, name: str) -> bool:
        return _bare(name).endswith(self._suffixes + self._synonyms) or (
            self._pass and _PASS.fullmatch(name[-64:]) is not None
        )

    def hides(self, name: str, value: object) -> bool:
        """Whether the value under this name is to be redacted."""
        bare = _bare(name)
        if not bare.endswith(self.endings):
            # A form's field keeps its brackets as a key: `user[password]`.
            return name.endswith("]") and self.hides(name.rstrip("]"), value)
        if bare.endswith(self._suffixes):
            return True
        if bare == "auth":  # It may be `user:password`, or only the name of a method.
            return self._auth and isinstance(value, str) and (":" in value or len(value) >= 20)
        # A flag or a count, as in `"pass": 2`, is no secret.
        trivial = value is None or isinstance(value, bool) or value == ""
        return not (trivial or (type(value) is int and value < 1000)) and self.is_secret(name)


def backwards(endings: Iterable[str]) -> re.Pattern[bytes]:
    """Finds these endings in folded, reversed text, where a search skips from colon to colon."""
    return re.compile(b":" + _any_of({fold(ending.encode())[::-1] for ending in endings}))


def _any_of(words: set[bytes]) -> bytes:
    """A pattern that branches letter by letter, which takes half the time of trying each word."""
    if b"" in words or len(words) == 1:
        return re.escape(min(words))
    branches = (
        re.escape(first) + _any_of({word[1:] for word in words if word.startswith(first)})
        for first in sorted({word[:1] for word in words})
    )
    return b"(?:%s)" % b"|".join(branches)


def _bare(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "")
