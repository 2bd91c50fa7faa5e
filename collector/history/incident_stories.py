"""Incidents as people read them: with the answers that they got, by harm, and with a timeline."""

from collections.abc import Iterator
from typing import TypedDict, cast

from collector.core.wording import counted, show_duration
from collector.history import History
from collector.history.deploys import SUSPECT_FOR
from collector.history.incidents import IncidentRow
from collector.history.instances import Instances
from collector.model.action import ACKNOWLEDGE, CLOSE, NOTE, Action
from collector.query.filters import Filters

MOST_RANKED = 2000  # As many as one collector keeps open.
_MOST_DEPLOYS = 50
ADVICE = {
    "retry_storm": "Mend what the jobs call. They go on by themselves if they have attempts left. "
    "If the outage will outlast their backoff, pause the queue.",
    "failure_spike": "Check whether the start matches a deploy or a dependency's outage. After "
    "the fix, run the failures again with `hoofprint replay`.",
    "new_error": "Read the stack, and roll back or mend the deploy that brought it.",
    "error_regressed": "Check whether a deploy has undone the fix, or whether some workers still "
    "run the old code.",
    "backlog": "Add workers or raise their concurrency. If one producer fills the queue, slow it "
    "down or give its jobs a lower priority.",
    "slowdown": "Check what the slow jobs call, and the last deploy. More workers keep the queue "
    "moving meanwhile, unless they would add to the load on what is slow.",
    "traffic_stopped": "Check that the producer runs, and that it uses this server, prefix and "
    "queue name.",
    "queue_stuck": "Check that the workers run, and that they use this server, prefix and queue "
    "name.",
    "job_stuck": "Restart the job's worker, so that BullMQ finds the job stalled and runs it "
    "again. Then give the call that hung a time-out.",
    "crash_loop": "Remove the job, since each run may take a worker down with it. Its payload and "
    "the worker's log show why, which is often a lack of memory or a blocked event loop.",
    "flow_blocked": "Retry or remove the failed children. To keep it from recurring, give children "
    "`failParentOnFailure` or `ignoreDependencyOnFailure`.",
    "scheduler_overdue": "Start a worker. If the scheduler has lost its job, call "
    "`upsertJobScheduler` again, since it never recovers by itself.",
    "scheduler_failing": "Read the error of its latest run. After the fix, make up for the runs "
    "that failed with `hoofprint replay`.",
    "source_down": "Run `hoofprint check` where the collector runs. If the server itself is down, "
    "so are the queues.",
    "history_full": "Give the history more room, or keep less of it with `STORE_RETENTION`. The "
    "queues themselves are not affected.",
}
_EVENTS = {
    ACKNOWLEDGE: ("acknowledged", "Acknowledged"),
    CLOSE: ("closed", "Closed by hand"),
    NOTE: ("note", ""),
}


class TimelineEntry(TypedDict):
    at: int
    event: str
    text: str
    by: str | None  # None for what the collector saw.


class IncidentDetail(IncidentRow):
    timeline: list[TimelineEntry]


def open_by_harm(history: History, filters: Filters) -> list[IncidentRow]:
    """The most harmful first. A fault of the source comes before those that it may explain."""
    rows = history.incidents.search(filters, MOST_RANKED, is_open=True).rows
    return sorted(
        (row for row in rows if row["closed_at"] is None),
        key=lambda r: (r["muted"], r["severity"] != "critical", bool(r["queue"]), -r["jobs"]),
    )


def detail(history: History, id: int, instances: Instances = None) -> IncidentDetail | None:
    if not (stored := history.incidents.get(id, instances)):
        return None
    [row], [actions] = history.incidents.answered([stored]), history.actions.on_incidents([stored])
    entries = [*_seen(history, row, actions), *map(_done, actions)]
    return cast(IncidentDetail, row | {"timeline": sorted(entries, key=lambda each: each["at"])})


def _seen(history: History, row: IncidentRow, actions: list[Action]) -> Iterator[TimelineEntry]:
    def entry(at: int, event: str, text: str, by: str | None = None) -> TimelineEntry:
        return TimelineEntry(at=at, event=event, text=text, by=by)

    instance, queue, start = row.get("instance"), row["queue"], row["started_at"]
    around = Filters(
        instance=(instance,) if instance else None,
        queue=(queue,) if queue else None,
        since_ms=start - SUSPECT_FOR,
        until_ms=row["closed_at"],
    )
    for deploy in history.actions.deploys(around)[:_MOST_DEPLOYS]:
        if deploy["at"] >= start or deploy["name"] == row["deploy"]:
            yield entry(deploy["at"], "deploy", f"Deploy {deploy['name']}", deploy["by"])
    yield entry(start, "started", "The trouble began")
    again = f", as a relapse of incident {row['follows']}" if row["follows"] else ""
    yield entry(row["opened_at"], "opened", f"The incident opened{again}")
    if row["peak_at"] and row["peak_at"] > row["opened_at"] and row["jobs"]:
        at = min(row["peak_at"], row["ended_at"] or row["peak_at"])
        yield entry(at, "peak", f"Its peak{'' if row['closed_at'] else ' so far'}: {size(row)}")
    if row["closed_at"] and row["ended_at"] and CLOSE not in (each.kind for each in actions):
        lasted = show_duration(row["ended_at"] - start)
        yield entry(row["ended_at"], "ended", f"The trouble ended, after {lasted}")
        yield entry(row["closed_at"], "closed", "The incident closed")


def _done(action: Action) -> TimelineEntry:
    event, text = _EVENTS[action.kind]
    text = action.details.get("text", text)
    return TimelineEntry(at=action.at, event=event, text=text, by=action.who)


def size(row: IncidentRow) -> str:
    """At its peak."""
    if row["kind"] == "traffic_stopped":
        return counted(row["jobs"], "missing job")
    return counted(row["jobs"], "scheduler" if row["kind"].startswith("scheduler_") else "job")
