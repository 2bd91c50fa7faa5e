"""The shapes of values. A name says how sure it is of a secret by choosing one of these tests."""

import re
from collections.abc import Callable

Test = Callable[[str], bool]

# Words as prose and code write them: `expired`, `AccessDenied`, `job.data.token`, `ECONNRESET`.
_WORD = re.compile(
    r"[A-Za-z][a-z]{0,19}+(?:[A-Z][a-z]{2,19}+|[_.'-][A-Za-z][a-z]{0,19}+)*+"
    r"|E[A-Z]{3,14}|[A-Z]++(?:_[A-Z]++)++"
)
_NO_TOKEN = re.compile(
    r"[a-z]{0,3}[A-Z]{2,5}(?:\.e)?|usd[ct]|eth|btc|0x[0-9a-fA-F]{40}"  # A coin or its contract.
    r"|-?\d{0,3}|-?\d++\.[\de+-]++|\d[\de.]*?e-\d++|\d{4}-\d\d-\d\d(?:[T ][\d:.+Z-]++)?"
    r"|[\w.+-]++@[\w-]++\.[a-z.]++|<[/|\w]{1,20}>"
    r"|(?i:none|null|true|false|yes|no|ok|(?:in)?valid|required|missing|expired|revoked|pending"
    r"|approved|declined|denied|failed|include|omit|same-origin|basic|bearer|oauth2?)"
)
_UUID = re.compile(r"(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|\A.{8}-.{4}-")
_TOKEN_CHARACTERS = re.compile(r"[\w.~%=+/:|$-]++", re.ASCII)
_FILE = re.compile(r"\.[a-z][a-z0-9]{1,3}\Z")
_CHANGE_OF_KIND = re.compile(r"\d(?=[A-Za-z])|[A-Za-z](?=\d)|[a-z](?=[A-Z])")
_LONG_RUN = re.compile(r"[A-Za-z0-9]{21}")
_CODE = re.compile(r"\d{4,8}|\d{3}[ -]\d{3}|(?![A-Z]+\d+\Z)(?=.*\d)(?=.*[A-Z])[A-Z\d]{6,10}")
_CARD_DIGITS = re.compile(r"[0-9]{4}[ -]?[0-9]{4}(?:[ -]?[0-9]){6,11}")
# Visa, Mastercard, Discover, JCB and UnionPay have 16 digits, and American Express has 15.
_ISSUED = re.compile(r"(?:4\d|5[1-5]|2[2-7]|6[0245]|35)\d{14}|3[47]\d{13}")


def is_word(text: str) -> bool:
    return _WORD.fullmatch(text) is not None


def is_anything(text: str) -> bool:
    """People choose passwords, so one can look like anything."""
    return text != ""


def is_token(text: str) -> bool:
    """Anything but a coin, a state, a small number, a date or a mail address."""
    return _NO_TOKEN.fullmatch(text) is None


def is_opaque(text: str) -> bool:
    """A token that is not a number, a URL or made of words."""
    is_plain = len(text) < 6 or text.isdecimal() or text.startswith(("http://", "https://"))
    return not is_plain and is_token(text) and not all(map(is_word, text.split()))


def is_generated(text: str) -> bool:
    """Whether it looks random: letters, capitals and digits alternate more than in any name."""
    if len(text) < 8 or not _TOKEN_CHARACTERS.fullmatch(text) or _FILE.search(text):
        return False
    if text.isdecimal() or is_word(text):
        return False
    changes = len(_CHANGE_OF_KIND.findall(text))
    return changes >= max(2, len(text) // 10) or _LONG_RUN.search(text) is not None


def is_key(text: str) -> bool:
    """Long and random, and not a UUID or a path, as the keys of records and files are."""
    body = text.removeprefix("base64:")
    is_path = ":" in body or ("/" in body and len(body) % 4 > 0)  # Base64 comes in fours.
    return (
        len(text) >= 20
        and not (is_path or _UUID.search(text))
        and is_token(text)
        and is_generated(text)
    )


def is_code(text: str) -> bool:
    """Under a name such as `otp`, anything but a state, a way to send it, or a count."""
    return len(text) >= 3 and not (text.islower() and len(text) < 10 and text.isalpha())


def is_likely_code(text: str) -> bool:
    """`493021` or `A1B2C3`, but not `404`, `ENOENT` or `SPRING10`."""
    return _CODE.fullmatch(text) is not None or is_key(text)


def has_card_digits(text: str) -> bool:
    return _CARD_DIGITS.fullmatch(text) is not None


def is_card(text: str) -> bool:
    """A number that a card network could have issued, with the right check digit."""
    digits = text.replace(" ", "").replace("-", "")
    if not _ISSUED.fullmatch(digits):
        return False
    doubled = (sum(divmod(int(digit) * 2, 10)) for digit in digits[-2::-2])
    return (sum(map(int, digits[::-2])) + sum(doubled)) % 10 == 0
