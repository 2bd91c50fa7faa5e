"""The links between a failure and the job that `hoofprint replay` added for it."""

from collections.abc import Mapping
from typing import Any

from collector.history import History
from collector.history.actions import Actions
from collector.history.finishes import JobRef, SearchRow
from collector.model import replay
from collector.model.action import Action
from collector.model.keys import digest
from collector.model.record import FAILED
from collector.query.filters import Filters

Job = Mapping[str, Any]
_MOST_IN_A_MILLISECOND = 1024


def replayed_as(actions: Actions, job: Job) -> JobRef | None:
    return {"queue": job["queue"], "id": replay.new_id(job)} if replay_of(actions, job) else None


def replay_of(actions: Actions, job: Job) -> Action | None:
    found = adding(actions, job, replay.new_id(job)) if job["state"] == FAILED else []
    return next((action for action in reversed(found) if replay.is_for(action, job)), None)


def original_of(history: History, job: Job) -> SearchRow | None:
    """The failure for which this job was added, if that is still stored."""
    for action in adding(history.actions, job, job["id"]):
        if replay.has_added(action, job["created_at"]):
            at = action.details["failed_at"]
            filters = Filters(queue=(job["queue"],), since_ms=at, until_ms=at + 1, state=FAILED)
            for row in history.finishes.search(filters, _MOST_IN_A_MILLISECOND).rows:
                if replay.is_original(action, row, job["id"]):
                    return row
    return None


def adding(actions: Actions, job: Job, id: str) -> list[Action]:
    """The replays that added a job with this id to the queue of `job`."""
    instances = (job["instance"],) if "instance" in job else None
    subjects = [digest(job["queue"], id)]
    return actions.find(replay.REPLAY, subjects=subjects, instances=instances)
