"""The tools that find jobs and tell their story: `search` and `job`."""

import time
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

from pydantic import Field

from collector.core.wording import counted
from collector.history import History
from collector.history.budget import LONGEST_SECONDS, Budget
from collector.history.finishes import JobDetail
from collector.history.statement import Subject, read_coverage
from collector.history.unfinished import UnfinishedDetail
from collector.model.record import OPEN_STATUSES
from collector.query.filters import FilterError, Filters
from datasette_plugins.console.job import instances_with, same_job
from datasette_plugins.console.parts.display import is_stack
from datasette_plugins.console.parts.job_address import job_address
from datasette_plugins.history import parameters
from datasette_plugins.mcp_server.reply import Reply, Row, link, pick
from datasette_plugins.mcp_server.tool import Limit, Selecting, Tool

_MOST_ATTEMPTS = 10
_MOST_LOG_LINES = 20
_MOST_OTHERS = 5


class Search(Selecting):
    """Find jobs, newest first: finished ones, and those that are waiting, retrying, stuck or gone.
    `job` gives the payload and the whole story of one. In `query`, all terms must match:
    - words, "a phrase", or a whole e-mail address, UUID or trace id
    - data.customer.id:42, result.status:sent, data.amount:<100, data.coupon:*
    - queue: name: id: worker: scheduler: trace: (exact, or a prefix with a final *)
    - state:failed, completed, waiting, delayed, retrying, active, removed, vanished
    - error: stack: log: result: (words in that field)
    - duration:>5s, wait:>=1m, attempts:>2
    - is:unresolved (failed and not completed since), is:recovered, is:stalled
    - is:uncertain (has `unknown_runs`, which may have thrown, so `attempts` may be too low)
    - -term, a OR b, (brackets)"""

    among: Annotated[
        Literal["jobs", "finished", "unfinished", "attempts"],
        Field(description="`jobs` is finished and unfinished. `attempts` are runs that threw."),
    ] = "jobs"
    count_by: Annotated[
        str,
        Field(
            description="Count finished matches by name, worker, data.tenant or another field. "
            "With among=unfinished, count inside a backlog."
        ),
    ] = ""
    limit: Limit = 10
    before: Annotated[str, Field(description="The last row's `record` or `key`, to go on.")] = ""

    def read(self, history: History) -> Reply:
        filters = self.filters()
        return self._counts(history, filters) if self.count_by else self._rows(history, filters)

    def _rows(self, history: History, filters: Filters) -> Reply:
        before = parameters.parse("before", {"before": self.before})
        if before is not None and self.among == "jobs":
            raise FilterError("before needs among=finished, unfinished or attempts.")
        data, notes = {}, []
        tables = ("finished", "unfinished") if self.among == "jobs" else (self.among,)
        is_whole = True
        for among in tables:
            budget = Budget(LONGEST_SECONDS / len(tables), time.monotonic)
            data[among], has_more = _page(history, filters, among, self.limit, before, budget)
            if has_more:
                key = "record" if among == "finished" else "key"
                notes.append(
                    f"`{among}` has older matches. For them, pass among={among}, and the last "
                    f"row's `{key}` as `before`."
                )
            elif stop := budget.stop:
                is_whole = False
                notes.append(f"{stop} To go on, pass among={among} and before={stop.key}.")
        is_of_attempts = self.among == "attempts"
        notes += read_coverage(
            history,
            filters,
            "attempts" if is_of_attempts else "finishes" if "finished" in data else "unfinished",
            with_unfinished="unfinished" in data,
            is_empty=is_whole and not any(data.values()),
        ).texts()
        return Reply(link("/attempts" if is_of_attempts else "/console", filters), data, notes)

    def _counts(self, history: History, filters: Filters) -> Reply:
        if self.among == "attempts" or self.before:
            raise FilterError("count_by counts jobs. Leave out among=attempts and before.")
        subject: Subject = "unfinished" if self.among == "unfinished" else "finishes"
        if subject == "unfinished":
            found = history.facets.count_unfinished(filters, None, [self.count_by], self.limit)
            notes = ["Unfinished jobs of every status count. Add state:waiting for a backlog."]
        else:
            found = history.facets.count(filters, [self.count_by], self.limit)
            notes = ["Only finished jobs are counted."]
        [facet] = found.values()
        notes += filter(None, [facet.note])
        if facet.has_more:
            notes.append("Rarer values are left out. Raise `limit`, or narrow the search.")
        notes += read_coverage(history, filters, subject, is_empty=not facet.rows).texts()
        counts = [{"value": row["value"], "count": row["count"]} for row in facet.rows]
        return Reply(link("/console", filters), {"matches": facet.matches, "counts": counts}, notes)


def _page(
    history: History, filters: Filters, among: str, limit: int, before: int | None, budget: Budget
) -> tuple[list[Row], bool]:
    """The newest matches, and whether there are more."""
    if among == "finished":
        finishes = history.finishes.search(filters, limit, before, budget)
        return _listed(history, finishes.rows), finishes.has_more
    if among == "unfinished":
        keys = history.unfinished.keys(filters, None, limit + 1, before, budget)
        jobs = history.unfinished.previews(keys[:limit], 0)
        return _listed(history, jobs), len(keys) > limit
    attempts = history.attempts.search(filters, limit, before, budget)
    columns = (
        *("instance", "queue", "id", "name", "attempt", "outcome", "ended_at"),
        *("worker", "error", "key"),
    )
    rows = [pick(row, *columns, url=link("/job", **job_address(row))) for row in attempts.rows]
    return rows, attempts.has_more


def _listed(history: History, jobs: Sequence[Mapping[str, Any]]) -> list[Row]:
    return [
        job_row(job) | pick({}, duplicates_dropped=sum(row["count"] for row in dropped) or None)
        for job, dropped in zip(jobs, history.unfinished.dropped_for(jobs), strict=True)
    ]


def job_row(job: Mapping[str, Any]) -> Row:
    """A finish, or an unfinished job."""
    url = link("/job", **job_address(job))
    if "record" in job:
        return pick(
            job,
            *("instance", "queue", "id", "name", "state", "finished_at", "attempts"),
            *("duration_ms", "last_error", "record"),
            unknown_runs=job["unknown_runs"] or None,
            url=url,
        )
    return pick(
        job,
        *("instance", "queue", "id", "name", "status", "status_since", "due_at", "max_attempts"),
        *("worker", "last_error", "kept_id", "deduplication_id", "key"),
        failed_attempts=job["attempts"],
        url=url,
    )


class Job(Tool):
    """One job's whole story, finished or not: payload, options, result, each failed attempt, the
    stack, logs, parent and trace. Give `id` and `queue`, or the `record` of one finish."""

    id: str = ""
    queue: Annotated[str, Field(description="Ids repeat from queue to queue.")] = ""
    record: str = ""

    def read(self, history: History) -> Reply:
        filters, record = self.filters(), parameters.parse("record", {"record": self.record})
        if record is None and filters.id is None:
            raise FilterError("Name a job by id and queue, or by record.")
        finish = history.finishes.get(filters.id, filters.queue, record, filters.instance)
        if finish and record is not None:
            filters = same_job(finish)
        keys = _unfinished_keys(history, filters) if filters.id else []
        unfinished = history.unfinished.get(keys[0]) if keys and record is None else None
        if not (finish or unfinished):
            notes = read_coverage(
                history, filters, "finishes", with_unfinished=True, is_empty=True
            ).texts()
            url = link("/console", filters, id=filters.id)
            return Reply(url, {}, ["No such job is stored.", *notes])
        if record is None and "instance" in (finish or unfinished or {}):
            choices = instances_with(history, filters).values()
            if len(choices) > 1:
                rows = list(map(job_row, choices))
                note = "Several instances have a job with this id. Give `instance` to choose one."
                return Reply(link("/console", filters, id=filters.id), {"same_id": rows}, [note])
        data: Row = {}
        notes = []
        if unfinished:
            data["unfinished"] = _story(history, unfinished, notes)
        if finish:
            data["finished"] = _story(history, finish, notes)
        if finish and unfinished and finish["queue"] != unfinished["queue"]:
            notes.append("These are two jobs of different queues. Give `queue` to choose one.")
        url = next(iter(data.values()))["url"]
        open_ones = history.unfinished.previews(keys[1:] if unfinished else keys, 0)
        if others := [*open_ones, *(finish["other_finishes"] if finish else ())]:
            data["same_id"] = list(map(job_row, others[:_MOST_OTHERS]))
            notes.append("This id has other rows. `same_id` has some, and `search` finds all.")
        return Reply(url, data, notes, longest_text=3000)


def _unfinished_keys(history: History, filters: Filters) -> list[int]:
    """An open job comes before those with its id that will never finish."""
    keys = history.unfinished.keys(filters, OPEN_STATUSES, _MOST_OTHERS)
    return list(dict.fromkeys(keys + history.unfinished.keys(filters, None, _MOST_OTHERS)))


def _story(history: History, job: JobDetail | UnfinishedDetail, notes: list[str]) -> Row:
    """A job's details. What is left out of them is added to `notes`."""
    attempts = history.attempts.of_job(
        job["queue"], job["id"], job["created_at"], _MOST_ATTEMPTS, job.get("instance")
    )
    stacks = [*(row["stack"] for row in attempts.rows), *reversed(job["stacktrace"])]
    if attempts.has_more:
        notes.append("Older attempts are left out. `search` finds them with among=attempts.")
    if len(set(filter(is_stack, stacks))) > 1:
        notes.append("Only the newest stack is given.")
    if earlier := job["logs"][:-_MOST_LOG_LINES]:
        notes.append(
            f"{counted(len(earlier), 'earlier log line is', 'earlier log lines are')} left out."
        )
    if job["payload"] != "full":
        notes.append(f"The payload is not stored whole: it was {job['payload']}.")
    columns = ("attempt", "outcome", "started_at", "ended_at", "worker", "error")
    return _listed(history, [job])[0] | pick(
        job,
        *("created_at", "wait_ms", "worker", "error_group", "resolved_at", "data", "opts"),
        *("result", "progress", "parent", "trace_id", "otel_trace_id", "scheduler_id"),
        "replayed_as",
        stalls=job["stalls"] or None,
        attempts_that_failed=[pick(row, *columns) for row in attempts.rows],
        stack=next(filter(is_stack, stacks), None),
        logs="\n".join(job["logs"][-_MOST_LOG_LINES:]),
    )
