"""What a person decided, such as a logout. State derives from actions, which are never changed.

Each has a random id, so the actions of two stores merge by union.
"""

import secrets
from dataclasses import dataclass, field
from typing import Any

from collector.core.clock import now_ms

LOGOUT = "logout"  # Its subject is the session's id.


@dataclass(frozen=True)
class Action:
    kind: str
    who: str
    subject: str
    details: dict[str, Any] = field(default_factory=dict)
    at: int = field(default_factory=now_ms)
    id: str = field(default_factory=lambda: secrets.token_hex(16))
