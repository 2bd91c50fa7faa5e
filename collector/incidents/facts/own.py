"""What Hoofprint knows of its own trouble, which belongs to no queue."""

from dataclasses import dataclass

from collector.incidents.facts.queue import Facts


@dataclass
class Own(Facts):
    source: str
    down_since: int | None
    shortage: str  # Its cause, if there is one.
    short_since: int
    has_lasted: bool
