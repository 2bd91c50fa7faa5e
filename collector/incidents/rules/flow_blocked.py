"""flow_blocked: a parent waits for a child that has failed for good."""

import json
from collections.abc import Iterator

from collector.core.wording import counted
from collector.incidents.facts.work import Work
from collector.incidents.observation import Symptom
from collector.model.incident_wording import quoted

# With one of these options a parent rightly goes on waiting, for its other children. The options
# that fail or start the parent are not here: one that still waits has missed them.
_IGNORED = ("idof", "rdof", "ignoreDependencyOnFailure", "removeDependencyOnFailure")


def flow_blocked(queue: Work) -> Iterator[Symptom]:
    children = queue.failed_children(before=queue.now - queue.limits.flow_blocked)
    if not (blocking := [each for each in children if each.was_forgotten or _holds(each.opts)]):
        return
    child, parents = min(blocking), len({each.parent_id for each in blocking})
    text = f"{quoted(child.parent_name)} "
    text += "waits" if parents == 1 else f"and {counted(parents - 1, 'other parent')} wait"
    text += f" for a child that has failed for good ({quoted(child.name)})"
    found = Symptom("flow_blocked", queue.name, "failed children", text, child.failed_at, parents)
    selection = {"trace_id": child.trace_id}
    yield found._replace(
        subject=child.parent_name, selection=selection, error_group=child.error_group
    )


def _holds(opts: str) -> bool:
    """Whether a failed child with these options keeps its parent waiting. False if unknown."""
    # Not orjson, which refuses the half of a surrogate pair that a cut id may end in.
    options = json.loads(opts or "null")
    names = (*_IGNORED, "removeOnFail")
    return isinstance(options, dict) and not any(options.get(name) is True for name in names)
