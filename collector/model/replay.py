"""The link between a failed job that was removed and the job that `hoofprint replay` added for it.

The action holds no job text, so a purge has nothing to erase in it. Its subject is a digest of the
new job's queue and id, its time is when that job was added, and its details time the failure.
"""

from collections.abc import Mapping
from typing import Any

from collector.core.clock import MINUTE, SECOND
from collector.model.action import Action
from collector.model.keys import digest

REPLAY = "replay"
# Stored once the queue has taken a retry or a new job, since the history may never see that run.
RERUN = "rerun"
Failure = Mapping[str, Any]  # With the fields of a job in the API.


def made_id(failure: Failure) -> str:
    return f"replay-{digest(failure['queue'], '{id}@{created_at}'.format_map(failure))[:16]}"


def new_id(failure: Failure) -> str:
    """An id that the application chose may mean something to its worker, so it stays."""
    is_chosen = '"jobId"' in failure["opts"] and not failure["id"].startswith("repeat:")
    return str(failure["id"]) if is_chosen else made_id(failure)


def of(failure: Failure, who: str, at: int) -> Action:
    details = {"created_at": failure["created_at"], "failed_at": failure["finished_at"]}
    return Action(REPLAY, who, digest(failure["queue"], new_id(failure)), details, at)


def rerun(failure: Failure, who: str) -> Action:
    return Action(RERUN, who, made_id(failure), {"failed_at": failure["finished_at"]})


def is_for(action: Action, failure: Failure) -> bool:
    """Given that the subject fits."""
    return bool(action.details["created_at"] == failure["created_at"])


def has_added(action: Action, created_at: int) -> bool:
    """A job whose payload was missed has only the time of its event, which is a little later."""
    return action.at - SECOND <= created_at <= action.at + MINUTE


def is_original(action: Action, failure: Failure, added_id: str) -> bool:
    return is_for(action, failure) and added_id in (failure["id"], made_id(failure))
