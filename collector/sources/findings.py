"""One thing that a check found."""

from typing import NamedTuple

OK = "ok"
WARN = "warn"  # Recording works, but less well than it could.
FAIL = "FAIL"


class Finding(NamedTuple):
    level: str
    text: str
