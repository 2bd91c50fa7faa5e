"""The error groups of finishes and unfinished jobs, in step with their attempts and children."""

import re
import sqlite3
from collections.abc import Iterable, Sequence

from collector.grouping.stacks import own_stack
from collector.model.record import FAILED, Attempt, JobFields, Record, Unfinished
from collector.store.bulk_sql import select_rows
from collector.store.database import as_json
from collector.store.write import error_groups
from collector.store.write.new_errors import Throw

# BullMQ's reason for a parent that `failParentOnFailure` has failed. It names the child's key.
CHILD_FAILED = re.compile(r"child (.+) failed", re.DOTALL)


def of_attempts(
    db: sqlite3.Connection, attempts: list[Attempt], jobs: Iterable[JobFields]
) -> list[str]:
    """An attempt holds no payload, so that comes from the batch's `jobs` or from the stored job."""
    stored = select_rows(
        db,
        "queue, unfinished.id, data",
        """json_each(?) cross join unfinished on unfinished.id = value ->> 0
          and queue = value ->> 1 and created_at = value ->> 2
        cross join unfinished_details using (seq)""",
        as_json([(each.id, each.queue, each.created_at) for each in attempts if each.error]),
    )
    payloads = {(queue, id): data for queue, id, data in stored}
    payloads |= {(job.queue, job.id): job.data for job in jobs if job.data}
    throws = [_throw_of_attempt(each, payloads.get((each.queue, each.id), "")) for each in attempts]
    return error_groups.assign(db, throws)


def _throw_of_attempt(attempt: Attempt, payload: str) -> Throw | None:
    stack = attempt.whole_stack or attempt.stack
    throw = Throw(attempt.queue, attempt.error, stack, payload, attempt.ended_at)
    return throw if attempt.error else None


def of_unfinished(db: sqlite3.Connection, jobs: list[Unfinished]) -> list[str]:
    """The groups of these jobs' last errors."""
    # The attempts have dated these errors, unless they were thrown before we looked.
    throws = [
        Throw(
            *(job.queue, job.last_error, _stack(job, job.attempts), job.data),
            time_ms=job.status_since,
            is_earlier=True,
            group=group,
        )
        for job, group in zip(jobs, _groups_of_attempts(db, jobs), strict=True)
    ]
    return error_groups.assign(db, throws)


def of_finishes(db: sqlite3.Connection, records: list[Record]) -> list[str]:
    """The group of each finish, or '' for one without an error."""
    groups = [""] * len(records)
    errored = {at: record for at, record in enumerate(records) if _has_error(record)}
    if not errored:
        return groups
    attempted = _groups_of_attempts(db, list(errored.values()))
    throws = dict(zip(errored, map(_throw, errored.values(), attempted), strict=True))
    parents = {at: record for at, record in errored.items() if _child_key(record)}
    others = [at for at in errored if at not in parents]
    for at, group in zip(
        others, error_groups.assign(db, [throws[at] for at in others]), strict=True
    ):
        groups[at] = group

    failures: dict[str, list[int]] = {}
    for at, record in errored.items():
        if record.state == FAILED:
            failures.setdefault(record.id, []).append(at)
    # The deepest go first, since a parent's failure can in turn fail its own parent.
    for at, parent in sorted(parents.items(), key=lambda item: -item[1].execution_depth):
        ids = _possible_ids(_child_key(parent))
        in_batch = [
            (records[child].queue, id, records[child].parent_id, groups[child])
            for id in ids
            for child in failures.get(id, ())
        ]
        for queue, id, parent_id, group in reversed(_stored_failures(db, ids) + in_batch):
            is_named = _child_key(parent).endswith(f":{queue.rpartition(':')[2]}:{id}")
            if group and is_named and parent_id in (parent.id, ""):
                error_groups.assign_to_parent(db, throws[at]._replace(group=group), queue)
                groups[at] = group
                break
        else:
            [groups[at]] = error_groups.assign(db, [throws[at]])
    return groups


def _has_error(record: Record) -> bool:
    """An imported failure may lack its reason. Any other without one had an empty message."""
    return bool(record.last_error) or (record.state == FAILED and record.source != "import")


def _throw(record: Record, attempts_group: str) -> Throw:
    has_failed = record.state == FAILED
    stack = _stack(record, record.attempts - (not has_failed))
    # A failure is a throw of its own. An earlier attempt only stands in for a missing stack.
    group = "" if has_failed and stack else attempts_group
    time_ms = record.thrown_at or record.finished_at
    is_earlier = record.thrown_at == 0
    return Throw(record.queue, record.last_error, stack, record.data, time_ms, is_earlier, group)


def _stack(job: JobFields, throws: int) -> str:
    return own_stack(job.last_error, job.stacktrace, throws)


def _groups_of_attempts(db: sqlite3.Connection, jobs: Sequence[JobFields]) -> list[str]:
    """For each job, the group of its newest stored attempt with the same error, or ''."""
    if not jobs:
        return []
    found = select_rows(
        db,
        """key, (
          select error_group from attempts indexed by attempts_by_id
          where attempts.id = value ->> 0 and queue = value ->> 1 and error = value ->> 2
            and (created_at = value ->> 3 or ended_at >= value ->> 3)
          order by seq desc limit 1
        )""",
        "json_each(?)",
        as_json([(job.id, job.queue, job.last_error, job.created_at) for job in jobs]),
    )
    return [group or "" for _, group in sorted(found)]


def _child_key(record: Record) -> str:
    match = CHILD_FAILED.fullmatch(record.last_error)
    return match[1] if match else ""


def _possible_ids(key: str) -> list[str]:
    """A key cannot be split, because its prefix, its queue and its id may all hold colons."""
    parts = key.split(":")
    return [":".join(parts[start:]) for start in range(max(2, len(parts) - 10), len(parts))]


def _stored_failures(db: sqlite3.Connection, ids: list[str]) -> list[Sequence[str]]:
    """The failures with these ids, oldest first."""
    return select_rows(
        db,
        "queue, id, parent_id, error_group",
        f"""(
          select * from jobs indexed by jobs_by_id
          where id in (select value from json_each(?)) and state = '{FAILED}' order by seq
        )""",
        as_json(ids),
    )
