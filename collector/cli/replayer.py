"""Running one failure again: what to do with it, and doing that through the bullmq package."""

import asyncio
import getpass
import json
import os
import sqlite3
from importlib import import_module
from typing import Any, Literal, NamedTuple

from collector.core.clock import SECOND
from collector.core.errors import HoofprintError, Refused
from collector.history import History, replays
from collector.history.finishes import JobDetail
from collector.model import replay
from collector.model.action import Action
from collector.model.queues import Queue
from collector.model.snapshot import JobSnapshot, whole_number
from collector.query.tree import AllOf, Compare, OneOf
from collector.redaction.cutting import MARK
from collector.redaction.labels import MAX_LABEL_BYTES, is_redacted
from collector.redaction.secret_text import REDACTED
from collector.sources.source import Source
from collector.store import meta
from collector.store.write import actions

# These placed the first job in time, in a flow or under a scheduler. A deduplication id could drop
# the new job, or let it replace one that waits.
_NOT_REPEATED = (
    *("delay", "timestamp", "prevMillis", "repeat", "repeatJobKey", "parent"),
    *("de", "debounce", "deduplication"),
)
_PAYLOADS = {
    "missed": "its payload was gone before it could be read",
    "skipped": "STORE_SKIP_PAYLOAD_QUEUES kept its payload out of the history",
    "cut": "its payload was too large to keep whole, or was not JSON",
}


class Step(NamedTuple):
    outcome: Literal["retried", "added", "skipped"]
    reason: str | None = None


def _skipped(reason: str) -> Step:
    return Step("skipped", reason)


def _not_restorable(cause: str) -> Step:
    return _skipped(
        f"BullMQ has deleted it, and {cause}. Only your application can add it again. "
        "Replay retries such a job while BullMQ keeps it, as with removeOnFail: {age: 604800}."
    )


def _lacking(job: JobDetail) -> str | None:
    """Why the history's copy would not run as the job did."""
    if job["payload"] != "full":
        return _PAYLOADS[job["payload"]]
    if any(REDACTED in job[field] for field in ("data", "opts", "name")):
        return "a secret in its payload, options or name was redacted, so the history lacks it"
    labels = job["name"], replay.new_id(job)
    is_altered = any(len(each.encode()) >= MAX_LABEL_BYTES or "\ufffd" in each for each in labels)
    if is_altered or MARK in job["opts"]:
        return "its options, name or id could not be kept as they were"
    return None


class Replayer:
    def __init__(self, db: sqlite3.Connection, history: History, source: Source) -> None:
        self._bullmq = import_module("bullmq")  # An extra, which `--help` must do without.
        self._db, self._history, self._source = db, history, source
        self._runner = asyncio.Runner()
        self._queues: dict[Queue, Any] = {}
        try:
            self._who = getpass.getuser()
        except (KeyError, OSError):  # A container's user may have no name.
            self._who = f"user {os.getuid()}"

    def close(self) -> None:
        for queue in self._queues.values():
            self._runner.run(queue.close())
        self._runner.close()

    def plan(self, job: JobDetail) -> Step:
        """What the queue's present state allows. This only reads."""
        queue = self._source.names.from_label(job["queue"])
        try:
            self._open(queue)
            if is_redacted(job["id"]):
                return _skipped("A secret in its id was redacted. Retry it from your application.")
            held = self._held(queue, job["id"])
            if not held or whole_number(held.created_at) != job["created_at"]:
                return self._plan_to_add(queue, job)
            (place,) = self._source.locate(queue, [job["id"].encode()])
        except Refused as error:
            return _skipped(str(error))
        if place.state != "failed":
            return _skipped(f"It has been retried already, and is {place.state}.")
        return Step("retried")

    def run(self, job: JobDetail) -> Step:
        step = self.plan(job)
        try:
            if step.outcome != "skipped":
                queue = self._queues[self._source.names.from_label(job["queue"])]
                write = self._retry if step.outcome == "retried" else self._add
                self._runner.run(write(queue, job))
                actions.add(self._db, replay.rerun(job, self._who))
        except TypeError:  # How bullmq says that the job has just left the failed state.
            if step.outcome != "retried":
                raise
            return _skipped("It was retried or removed a moment ago.")
        except sqlite3.Error:
            raise
        except Exception as error:
            raise HoofprintError(
                f"{self._source.name} did not take job {job['id']!r} of {job['queue']!r}: {error} "
                "Replay needs a login that may write and run scripts, as a producer's does. "
                "Run it again to go on; it adds no job twice."
            ) from error
        return step

    def _open(self, queue: Queue) -> None:
        """Asked for every job, since a queue may be paused meanwhile."""
        options = self._source.bullmq_options(queue)
        if queue not in self._queues:
            self._queues[queue] = self._bullmq.Queue(queue.name, options)

    def _held(self, queue: Queue, id: str) -> JobSnapshot | None:
        (found,) = self._source.peek([(queue, id.encode())], ("created_at",))
        if isinstance(found, Refused):
            raise found
        return found

    def _plan_to_add(self, queue: Queue, job: JobDetail) -> Step:
        id = replay.new_id(job)
        reruns = self._history.actions.find(replay.RERUN, subjects=[replay.made_id(job)])
        if any(each.details["failed_at"] >= job["finished_at"] for each in reruns):
            return _skipped("An earlier replay has run it again.")
        for action in replays.adding(self._history.actions, job, id):
            if replay.is_for(action, job) and (reason := self._earlier(action, queue, id)):
                return _skipped(reason)
        if job["parent"] or self._had_children(job):
            return _skipped("It belonged to a flow, which cannot be restored in part.")
        if cause := _lacking(job):
            return _not_restorable(cause)
        if self._held(queue, id):
            return _skipped("Its id now belongs to another job.")
        return Step("added")

    def _earlier(self, action: Action, queue: Queue, id: str) -> str | None:
        """The action is stored first, so a replay that was killed may not have added its job."""
        held = self._held(queue, id)
        times = [whole_number(held.created_at) or 0] if held else []
        for table in ("jobs", "unfinished"):
            sql = f"select created_at from {table} where id = ? and queue = ?"
            times += [at for (at,) in self._db.execute(sql, (id, queue.label))]
        if any(replay.has_added(action, at) for at in times):
            return "An earlier replay has added it."
        sql = "select 1 from gaps where queue = ? and ? between from_ms and to_ms"
        if self._db.execute(sql, (queue.label, action.at)).fetchone():
            return "An earlier replay has probably added it, during a gap in the history."
        if meta.get(self._db, meta.READING_AT) < action.at + 10 * SECOND:
            return "An earlier replay has probably added it. The collector will soon know."
        return None

    def _had_children(self, job: JobDetail) -> bool:
        links = {"trace_id": job["trace_id"], "parent_queue": job["queue"], "parent_id": job["id"]}
        terms = [OneOf(field, (value,)) for field, value in links.items()]
        since = Compare("finished_at", "gte", job["created_at"])
        return bool(self._history.finishes.keys(AllOf((*terms, since)), 1))

    async def _retry(self, queue: Any, job: JobDetail) -> None:
        options = {"jobId": job["id"], "lifo": '"lifo":true' in job["opts"]}
        await self._bullmq.Job(queue, job["name"], None, options).retry("failed")

    async def _add(self, queue: Any, job: JobDetail) -> None:
        action = replay.of(job, self._who, self._source.now_ms())
        actions.add(self._db, action)
        options = json.loads(job["opts"] or "{}")
        options = {name: value for name, value in options.items() if name not in _NOT_REPEATED}
        options |= {"jobId": replay.new_id(job), "timestamp": action.at}
        await queue.add(job["name"], json.loads(job["data"]), options)
