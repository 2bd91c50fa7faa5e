"""What a person decided, such as a mute. State derives from actions, which only a purge changes.

Each has a random id, so the actions of two stores merge by union.
"""

import secrets
from dataclasses import dataclass, field
from typing import Any

from collector.core.clock import now_ms

# Each kind with its subject and its details. What a person wrote freely is the detail `text`.
LOGOUT = "logout"  # The session's id.
DEPLOY = "deploy"  # Its name; `queue` and `url`.
MUTE = "mute"  # None; `queue`, `kind`, `error_group`, `until` and `text`.
UNMUTE = "unmute"  # The id of the mute's action.
RESOLVE, REOPEN = "resolve", "reopen"  # An error group.
REGRESS = "regress"  # An error group that the collector saw back; `queue`, `since`, `after`.
ACKNOWLEDGE, CLOSE, NOTE = "acknowledge", "close", "note"  # An incident; `queue`, a note's `text`.


@dataclass(frozen=True)
class Action:
    kind: str
    who: str
    subject: str
    details: dict[str, Any] = field(default_factory=dict)
    at: int = field(default_factory=now_ms)
    id: str = field(default_factory=lambda: secrets.token_hex(16))
    # In a fleet, the one collector that it concerns. It is empty for all of them, and in a file.
    instance: str = ""
