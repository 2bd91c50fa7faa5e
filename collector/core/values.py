"""Parsers for values as people type them. A ValueError says what the value should be."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from collector.core.wording import show_size

REDIS_PORT = 6379
QUOTES = "\"'“”‘’"
INCIDENT_KINDS = (
    *("retry_storm", "failure_spike", "new_error", "scheduler_overdue"),
    *("job_stuck", "flow_blocked", "queue_stuck"),
    *("backlog", "slowdown", "traffic_stopped", "crash_loop", "scheduler_failing"),
    *("error_regressed", "source_down", "history_full"),
)
RISE_KINDS = ("retry_storm", "failure_spike")  # An error is thrown far more often than usual.
ERROR_KINDS = (*RISE_KINDS, "new_error", "error_regressed")
KINDS_WITHOUT_QUEUE = ("source_down", "history_full")
_TRUE = {"1", "true", "t", "yes", "y", "on"}
_FALSE = {"0", "false", "f", "no", "n", "off"}


class Endpoint(NamedTuple):
    """A host and a port, or the path of a Unix socket and port 0."""

    host: str
    port: int

    @property
    def is_unix_socket(self) -> bool:
        return self.host.startswith("/")

    def __str__(self) -> str:
        if self.is_unix_socket:
            return self.host
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def boolean(text: str) -> bool:
    if text.lower() not in _TRUE | _FALSE:
        raise ValueError("true or false")
    return text.lower() in _TRUE


def number(low: float, high: float = 1e9) -> Callable[[str], float]:
    def parse(text: str) -> float:
        if not _is_number(text) or not low <= float(text) <= high:
            raise ValueError(f"a number from {low:g} to {high:.0f}, without a unit")
        if re.fullmatch(r"[1-9][0-9]{0,2}\.[0-9]00", text):  # Thousands, in much of the world.
            raise ValueError(f"an unambiguous number: {float(text):g} or {text.replace('.', '')}")
        return float(text)

    return parse


def integer(low: int, high: int = 10**15) -> Callable[[str], int]:
    def parse(text: str) -> int:
        # Helm and spreadsheets write large whole numbers as 1e+06.
        digits = re.fullmatch(r"\+?[0-9]+(\.0|(\.[0-9]+)?e\+?[0-9]+)?", text, re.I)
        if not digits or not low <= float(text) <= high or float(text) % 1:
            limit = f"from {low} to {high}" if high < 10**15 else f"of {low} or more"
            raise ValueError(f"a whole number {limit}, in digits only")
        return int(float(text))

    return parse


def _is_number(text: str) -> bool:
    return bool(re.fullmatch(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?", text, re.I))


def size(low: int, high: int = 2**60, *, or_zero: bool = False) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if match := re.fullmatch(r"([0-9][0-9.e+]*) *(?:([kmgt])(i?))?b?", text.lower()):
            digits, unit, binary = match.groups()
            scale = (1024 if binary else 1000) ** " kmgt".index(unit or " ")
            amount = float(digits) * scale if _is_number(digits) else -1
            if low <= amount <= high or (or_zero and amount == 0):
                return int(amount)
        limit = f"from {show_size(low)} to {show_size(high)}"
        if high == 2**60:
            limit = f"of {show_size(low)} or more"
        raise ValueError(f"a size {limit}, such as 2MiB or 4MB" + ", or 0" * or_zero)

    return parse


def choice(*options: str, **aliases: str) -> Callable[[str], str]:
    known = {option.lower(): option for option in options} | aliases

    def parse(text: str) -> str:
        if text.lower() not in known:
            raise ValueError(f"{', '.join(options[:-1])} or {options[-1]}")
        return known[text.lower()]

    return parse


def matching(pattern: str, form: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(form)
        return text

    return parse


def items(text: str) -> tuple[str, ...]:
    """A comma-separated list, without blanks or repeats."""
    stripped = [item.strip() for item in text.split(",")]
    bracketed = text.startswith("[") and text.endswith("]")
    if bracketed or ";" in text or any(item != item.strip(QUOTES) for item in stripped):
        raise ValueError("items separated by commas, without quotes or brackets")
    return tuple(dict.fromkeys(item for item in stripped if item))


def queue_glob(text: str) -> str:
    if re.search(r"[:=] *[0-9.]+ *(s|m|min|h|d|w)$", text, re.I):
        raise ValueError(
            "a queue without a time after it. A mute takes its time in `for`. "
            "If that is the queue's name, write ? for its : or ="
        )
    return text


def urls(text: str) -> tuple[str, ...]:
    """URLs between commas or spaces. A comma may also be part of one, as in a list of addresses."""
    scheme = "[A-Za-z0-9]+://"
    if not re.match(scheme, text):
        raise ValueError("URLs separated by commas, such as slack://… or mailtos://…")
    return tuple(dict.fromkeys(re.split(rf"[\s,;]+(?={scheme})", text.rstrip(", \t\n"))))


def web_address(text: str) -> str:
    if not re.fullmatch(r"https?://[^\s/?#@]+(/[^\s?#]*)?", text, re.I):
        raise ValueError(
            "an http(s) URL without a login or query, such as https://jobs.example.com"
        )
    return text.rstrip("/")


def address(text: str, default_port: int = REDIS_PORT) -> Endpoint:
    match = re.fullmatch(r"(?:\[([0-9a-fA-F:.]+)\]|([\w.-]*))(?::([0-9]{1,5}))?", text)
    if not match or not 0 < int(match[3] or default_port) < 65536:
        raise ValueError("host:port, such as redis:6379 (a URL goes in REDIS_URL)")
    return Endpoint(match[1] or match[2] or "127.0.0.1", int(match[3] or default_port))


def host(text: str) -> str:
    bare = text.removeprefix("[").removesuffix("]")
    if not re.fullmatch(r"[\w.-]+|[0-9a-fA-F.]*:[0-9a-fA-F.]*:[0-9a-fA-F:.]*", bare):
        raise ValueError("a host name or IP address without a port or scheme, such as 0.0.0.0")
    return bare


def path(text: str) -> Path:
    try:
        return Path(text).expanduser()
    except RuntimeError:
        raise ValueError("a path whose ~ is a known home folder, as in ~/history.db") from None


def existing_file(text: str) -> Path:
    if not path(text).is_file():
        raise ValueError("the path of a file that exists")
    return path(text)
