"""One thing that a check found."""

from functools import partial
from typing import NamedTuple


class Finding(NamedTuple):
    level: str
    text: str


FAIL = "FAIL"
ok = partial(Finding, "ok")
warn = partial(Finding, "warn")  # Recording works, but less well than it could.
fail = partial(Finding, FAIL)
