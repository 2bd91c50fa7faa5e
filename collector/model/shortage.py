"""Why rows are ending before their time, or why writes are failing."""

from typing import NamedTuple

DISK, MAX_BYTES, MAX_ROWS = ENDING_EARLY = ("disk", "max_bytes", "max_rows")
FULL, READER, FAULT = FAILING = ("full", "reader", "fault")


class Shortage(NamedTuple):
    cause: str
    text: str  # Whole sentences, with the remedy.
    until: int = 0  # When it stops being true by itself.

    @property
    def is_failure(self) -> bool:
        return self.cause in FAILING
