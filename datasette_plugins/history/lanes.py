"""Lanes: threads and a quota of requests, so that ad-hoc SQL cannot crowd out the rest."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from dataclasses import dataclass, field

from datasette_plugins.metrics import REJECTED
from datasette_plugins.refusal import Refusal

_TURN_SECONDS = 0.002
_REST_SECONDS = 0.01


class Lane:
    """Datasette turns rows into HTML and CSV on the event loop, which all requests share.

    A lane that is `behind` another does that in short turns.
    """

    def __init__(
        self, *, threads: int, quota: int, reason: str, advice: str, behind: "Lane | None" = None
    ) -> None:
        self.threads = ThreadPoolExecutor(threads, thread_name_prefix=reason)
        self.behind = behind
        self._turn_ends = 0.0
        self._quota = quota
        self._reason = reason
        self._advice = advice
        self._inside: set[Visit] = set()

    def enter(self, visit: "Visit") -> None:
        """Take a place at a request's first query, so that other requests never need one."""
        if visit not in self._inside and len(self._inside) >= self._quota:
            REJECTED.labels(self._reason).inc()
            raise Refusal(503, f"Too many queries at once (limit {self._quota}). {self._advice}")
        self._inside.add(visit)

    def leave(self, visit: "Visit") -> None:
        self._inside.discard(visit)

    def is_turn_over(self) -> bool:
        return self.behind is not None and time.monotonic() > self._turn_ends

    async def give_way(self) -> None:
        """The other lane's threads need the GIL for every row, so they get a real pause."""
        await asyncio.sleep(_REST_SECONDS if self.behind and self.behind._inside else 0)
        self._turn_ends = time.monotonic() + _TURN_SECONDS / max(len(self._inside), 1)


@dataclass(eq=False)
class Visit:
    """One request, as the history database needs to know it."""

    lane: Lane
    path: str
    arguments: dict[str, list[str]]
    # The canned query that it asks Datasette for, and the page that follows the reply.
    canned: str | None = None
    next_page: dict[str, str] = field(default_factory=dict)
    is_truncated: bool = False
    knows_schema: bool = False


VISIT: ContextVar[Visit] = ContextVar("visit")
