"""What the words of a name say about its value.

The last noun decides: `resetToken` is a token, and `tokenId` is an id. The word before it may make
it surer or harmless, as in `apiKey` and `cacheKey`. Words such as `hash` and `confirmation` after
it change nothing.
"""

import functools
import re
from typing import NamedTuple

from collector.redaction import secret_values as values
from collector.redaction.secret_values import Test


class Rule(NamedTuple):
    hides: Test  # For the name's own value.
    inside: Test | None = None  # For what a list or an object under the name holds.
    is_plural: bool = False  # Then a number is a count, as in `tokens: 1200`.


LISTED = Rule(values.is_anything)  # By STORE_REDACT_KEYS. Its whole value goes, whatever it is.
HARMLESS = Rule(lambda text: False)
LINK = Rule(lambda text: False)  # Only the token in the link goes.
LIKELY_CODE = Rule(values.is_likely_code)  # It depends on what stands around it.
KEY = Rule(values.is_key, values.is_key)
PASSWORD = Rule(values.is_anything, values.is_anything)
CODE = Rule(values.is_code, values.is_code)
CARD = Rule(values.has_card_digits)
_CREDENTIAL = Rule(values.is_token, values.is_token)
_TOKEN = Rule(values.is_token, values.is_opaque)
_OPAQUE = Rule(values.is_opaque)


def _names(rule: Rule, nouns: str, before: str = "") -> dict[str, Rule]:
    return {word + noun: rule for noun in nouns.split() for word in before.split() or [""]}


_SIGN_IN = """reset recovery verify verification confirm confirmation activate activation invite
    invitation magic login signin password"""

# By the last one to three words of a name, written together.
ENDINGS = {
    **_names(PASSWORD, "password passwd pwd pw passphrase secret mnemonic psk"),
    **_names(PASSWORD, "phrase", "seed recovery secret"),
    **_names(PASSWORD, "answer", "security secret"),
    **_names(
        PASSWORD,
        "key",
        """api secret access private priv encryption decryption signing hmac master license
        licence ssh auth account subscription aes""",
    ),
    **_names(
        PASSWORD,
        "pass",
        "admin auth db email mail ftp imap key ldap mongo mysql pg proxy redis root sftp smtp ssh"
        " store user",
    ),
    **_names(PASSWORD, "token", f"access refresh auth api session {_SIGN_IN}"),
    **_names(_CREDENTIAL, "credential cred cookie"),
    **_names(_TOKEN, "token authorization bearer jwt"),
    **_names(_OPAQUE, "auth pass"),
    **_names(CODE, "otp totp pin passcode cvv cvc"),
    **_names(
        CODE,
        "code",
        """otp totp mfa 2fa twofactor onetime sms auth authorization security access backup oob
        reset recovery verify verification activation invite invitation magic login signin
        password secret door""",
    ),
    **_names(Rule(values.is_likely_code), "code", "confirm confirmation email phone your"),
    **_names(CARD, "card pan cc"),
    **_names(CARD, "number num no", "card cc"),
    **_names(KEY, "key"),
    **_names(Rule(values.is_key), "salt pat session sessionid codeverifier"),
    **_names(LINK, "url link", f"{_SIGN_IN} verifyemail accept signing unsubscribe"),
    **_names(HARMLESS, "token", "per page next sync continuation pagination cursor idempotency"),
    **_names(HARMLESS, "token", "max min total"),
    **_names(HARMLESS, "pass", "boarding"),
    **_names(
        HARMLESS,
        "key",
        """public pub publishable idempotency cache lock dedup dedupe deduplication partition
        routing shard sort primary foreign row object file storage s3 image asset job group""",
    ),
    **_names(HARMLESS, "code", "post postal zip pin error status exit promo coupon product"),
}
_ALONE = {"pass": _CREDENTIAL, "code": LIKELY_CODE, "number": Rule(values.is_card)}
# These are also found at the end of a longer word, as in `PGPASSWORD`.
_JOINED = re.compile(
    r"(?:pass(?:word|wd|phrase)|pwd|secret|token|authorization|cookie"
    r"|(?:api|secret|access|private|account|subscription)key)\Z"
)
# Another form of the same thing: `password_confirmation`, `privateKeyPem`, `API_KEY_PROD`.
FORMS = frozenset(
    """confirmation confirm repeat again new old current hash digest value plain plaintext raw text
    string json hex base pem encrypted header set list prod production staging dev live
    test""".split()  # noqa: SIM905
)
# What describes a secret and is none, as in `credentials: {username, type}`.
_DESCRIPTIONS = frozenset(
    """id name username user login email title label description type kind provider status state
    reason message scope symbol address host domain port path region at on date expires expiry
    length count version algorithm channel method ids number barcode reference""".split()  # noqa: SIM905
)
# Too general to mean much without the word or the key before them.
GENERAL = frozenset(("key", "code", "number", "url", "link", "phrase"))
_WORDS = re.compile(r"[A-Z]{2,}s(?![a-z])|[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+")
_MOST_CHARACTERS = 128


class SecretNames:
    """Our own rules, and the names that STORE_REDACT_KEYS adds or, after a `!`, exempts."""

    def __init__(self, keys: tuple[str, ...]) -> None:
        self.is_off = keys == ("none",)
        self.listed = tuple(key for key in keys if not key.startswith("!"))
        self._exempt = tuple(key[1:] for key in keys if key.startswith("!"))
        self._cached = functools.lru_cache(maxsize=4096)(self._rule)

    def rule(self, name: str, parent: str = "") -> Rule | None:
        """None if the name says nothing. `parent` is the key above it, or the word before it."""
        return self._cached(name[-_MOST_CHARACTERS:], parent[-_MOST_CHARACTERS:])

    def _rule(self, name: str, parent: str) -> Rule | None:
        bare = re.sub(r"[_\]-]", "", name.lower())
        if self.is_off or bare.endswith(self._exempt):
            return HARMLESS
        if bare.endswith(self.listed):
            return LISTED
        words = _words(name)
        if bare in GENERAL and (rule := _by_words([*_words(parent), bare])):
            return rule
        if name.endswith("_PASS"):
            return PASSWORD
        if rule := _ALONE.get("".join(_words(re.split(r"[.\[]", name)[-1]))):
            return rule
        return _by_words(words) or (HARMLESS if words and words[-1] in _DESCRIPTIONS else None)


def _words(name: str) -> list[str]:
    words = [word.lower() for word in _WORDS.findall(name)]
    while words and (words[-1] in FORMS or words[-1].isdecimal()):
        words.pop()
    return words


def _by_words(words: list[str]) -> Rule | None:
    for count in (3, 2, 1):
        ending = "".join(words[-count:])
        singular = ending.removesuffix("s")
        if count == 1 and singular not in ENDINGS and (joined := _JOINED.search(singular)):
            ending, singular = ending[joined.start() :], joined[0]
        if rule := ENDINGS.get(ending):
            return rule
        if rule := ENDINGS.get(singular):
            return rule._replace(is_plural=True) if rule.inside else rule
    return None
