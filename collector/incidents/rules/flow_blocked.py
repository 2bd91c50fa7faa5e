"""flow_blocked: a parent waits for a child that has failed for good."""

import json
from collections.abc import Iterable
from typing import NamedTuple

from collector.core.wording import counted
from collector.incidents.observation import Symptom
from collector.model.incident_wording import quoted

# With one of these options a parent rightly goes on waiting, for its other children. The options
# that fail or start the parent are not here: one that still waits has missed them.
_IGNORED = ("idof", "rdof", "ignoreDependencyOnFailure", "removeDependencyOnFailure")


class FailedChild(NamedTuple):
    """Its parent still waits, `Limits.flow_blocked` after the failure."""

    failed_at: int
    parent_id: str
    parent_name: str
    trace_id: str
    name: str
    error_group: str
    opts: str
    # It stalled, and no other child is left. Old versions then apply none of its options.
    was_forgotten: bool


def flow_blocked(queue: str, children: Iterable[FailedChild]) -> Symptom | None:
    if not (blocking := [each for each in children if each.was_forgotten or _holds(each.opts)]):
        return None
    child, parents = min(blocking), len({each.parent_id for each in blocking})
    text = f"{quoted(child.parent_name)} "
    text += "waits" if parents == 1 else f"and {counted(parents - 1, 'other parent')} wait"
    text += f" for a child that has failed for good ({quoted(child.name)})"
    about = child.parent_name, {"trace_id": child.trace_id}, child.error_group
    return Symptom("flow_blocked", queue, "failed children", text, child.failed_at, parents, *about)


def _holds(opts: str) -> bool:
    """Whether a failed child with these options keeps its parent waiting. False if unknown."""
    # Not orjson, which refuses the half of a surrogate pair that a cut id may end in.
    options = json.loads(opts or "null")
    names = (*_IGNORED, "removeOnFail")
    return isinstance(options, dict) and not any(options.get(name) is True for name in names)
