"""History: the jobs themselves, from Hoofprint's API."""

from grafana_foundation_sdk.builders.dashboard import AnnotationQuery
from grafana_foundation_sdk.models.common import GraphDrawStyle
from grafana_foundation_sdk.models.dashboard import Dashboard

from grafana.source.infinity import SOURCE, TIME, Request, annotations, choice, datasource, grid
from grafana.source.layout import (
    Column,
    cell,
    chart,
    colored_by_state,
    console_link,
    dashboard,
    jobs_link,
    text_box,
)

# Dashboards pass their variables to each other by name, and in Prometheus `instance` is an address.
_INSTANCES = {"instance": "${instance_name:json}"}
_INSTANCES_IN_LINK = "instance=${instance_name:percentencode}"
_QUEUES = _INSTANCES | {"queue": "${queue:json}"}
_SPAN = _QUEUES | {"since_ms": "${__timeFrom}", "until_ms": "${__timeTo}"}
_FILTERS = _SPAN | {"name": "${name:json}"}
_THIS_NAME = f"queue={cell('Queue')}&name={cell('Name')}&{_INSTANCES_IN_LINK}"
# Only a fleet's rows have an instance. Two of its instances may have the same queue and job id.
_INSTANCE = Column("Instance", "instance", width=90, optional=True)
_THIS_INSTANCE = f"instance={cell('Instance')}"
_THIS_QUEUE = f"queue={cell('Queue')}&{_THIS_INSTANCE}"
_QUEUE = Column("Queue", "queue", width=145)
_NAME = Column("Name", "name", links=[jobs_link("Jobs of this name", _THIS_NAME)], width=210)
_SEARCH = _FILTERS | {"query": "${search:raw}"}
# This address shows a job before and after it finishes.
_JOB_LINK = console_link("Open the job", f"/job?{_THIS_QUEUE}&id={cell('Job')}")
_JOB = Column("Job", "id", links=[_JOB_LINK], width=115)
_WORKER = Column("Worker", "worker", width=130)


def _job_columns(*wanted: str) -> list[Column]:
    """Columns that identify a job, then those `wanted` (three at most fit), then its error."""
    job = [console_link("Open the job", f"/job?record={cell('Record')}&{_THIS_INSTANCE}")]
    flow = [console_link("Open the flow", f"/flow?trace_id={cell('Trace')}&{_THIS_QUEUE}")]
    optional = [
        Column("State", "state", width=100),
        Column("Attempts", "attempts", "short", width=90),
        Column("Run", "duration_ms", "ms", width=90),
        Column("Wait", "wait_ms", "ms", width=90),
        Column("Trace", "trace_id", links=flow, width=115),
    ]
    return [
        Column("Finished", "finished_at", TIME, width=170),
        *(_INSTANCE, _QUEUE, _NAME),
        Column("Job", "id", links=job, width=115),
        *(column for column in optional if column.title in wanted),
        Column("Error", "last_error", wrapped=True),
        Column("Record", "record", hidden=True),
    ]


def _jobs(*wanted: str, **parameters: str) -> Request:
    return Request("/v1/search", _SEARCH | parameters, _job_columns(*wanted))


def _retrying_jobs() -> Request:
    columns = [
        Column("Added", "created_at", TIME, width=170),
        *(_INSTANCE, _QUEUE, _NAME, _JOB),
        Column("Failed", "attempts", "none", width=80),
        Column("Of", "max_attempts", "none", width=65),
        Column("Next attempt", "due_at", TIME, width=170),
        Column("Error", "last_error", wrapped=True),
    ]
    # A job that goes on retrying alternates between these two statuses.
    retrying = {"status": "retrying,active", "errored": "true"}
    return Request("/v1/unfinished", _SEARCH | retrying, columns)


def _active_jobs() -> Request:
    columns = [
        Column("Active since", "status_since", TIME, width=170),
        *(_INSTANCE, _QUEUE, _NAME, _JOB, _WORKER),
        Column("Failed attempts", "attempts", "none", width=140),
        Column("Last error", "last_error", wrapped=True),
    ]
    # The route gives the newest first, so a short page would leave out the jobs that are stuck.
    return Request("/v1/unfinished", _SEARCH | {"status": "active", "limit": "1000"}, columns)


def _attempts() -> Request:
    # The attempt's key picks its own job, if the id has since passed to another.
    job = console_link("Open the job", f"/job?{_THIS_QUEUE}&id={cell('Job')}&attempt={cell('Key')}")
    columns = [
        Column("Ended", "ended_at", TIME, width=170),
        *(_INSTANCE, _QUEUE, _NAME, Column("Job", "id", links=[job], width=115)),
        Column("Attempt", "attempt", "none", width=85),
        Column("Outcome", "outcome", width=95),
        _WORKER,
        Column("Error", "error", wrapped=True),
        Column("Key", "key", hidden=True),
    ]
    return Request("/v1/attempts", _SEARCH, columns)


def _trend() -> object:
    columns = [Column("time", "time_ms", TIME)]
    columns += [Column(state, state, "short") for state in ("completed", "failed")]
    panel = chart(
        "Finishes",
        "Finished jobs over time, including those whose rows have expired. A job that is still "
        "retrying is not counted. Red spans are incidents. Orange spans are gaps, in which "
        "finishes may be missing.",
        "short",
        stacked=True,
    )
    panel.datasource(SOURCE).with_target(Request("/v1/stats/timeseries", _FILTERS, columns))
    return colored_by_state(panel).draw_style(GraphDrawStyle.BARS).span(24).height(6)


def _curves(
    title: str, description: str, unit: str, filters: dict[str, str], **fields: str
) -> object:
    columns = [Column("time", "time_ms", TIME)]
    columns += [Column(name.replace("_", " "), field, unit) for name, field in fields.items()]
    request = Request("/v1/stats/timeseries", filters, columns)
    return chart(title, description, unit).datasource(SOURCE).with_target(request).span(8).height(7)


def _backlog() -> Request:
    jobs = console_link(
        "These jobs",
        f"/console?status=waiting&name={cell('Name')}&{_INSTANCES_IN_LINK}&queue=${{queue:percentencode}}",
    )
    columns = [
        Column("Name", "value", links=[jobs]),
        Column("Waiting", "count", "locale", width=120),
    ]
    waiting = {"of": "unfinished", "status": "waiting", "query": "${search:raw}"}
    return Request("/v1/facets", _QUEUES | waiting, columns)


def _error_groups() -> Request:
    group = f"error_group={cell('Group')}&{_INSTANCES_IN_LINK}"
    page = [jobs_link("Open the error group", group, "/error")]
    columns = [
        Column("Group", "error_group", links=page, width=115),
        Column("Pattern", "pattern", wrapped=True),
        Column("Failed attempts", "failed_attempts", "locale", width=155),
        Column("Finishes", "count", "locale", width=90),
        Column("Recovered", "recovered", "locale", width=100),
        Column("First seen", "first_seen", TIME, width=170),
        Column("Last seen", "last_seen", TIME, width=170),
    ]
    # The route orders by finishes, so a short page would leave out an error that only retries.
    return Request("/v1/errors", _FILTERS | {"limit": "1000"}, columns)


def _top_names() -> Request:
    jobs = [jobs_link("These jobs", f"{_THIS_NAME}&state={cell('State')}")]
    columns = [
        Column("Name", "name", links=jobs),
        _QUEUE,
        Column("State", "state", width=100),
        Column("Count", "count", "locale", width=85),
    ]
    return Request("/v1/stats/job-names", _FILTERS, columns)


def _durations() -> Request:
    jobs = [jobs_link("Slowest jobs", f"{_THIS_NAME}&_sort_desc=duration_ms")]
    columns = [
        Column("Name", "name", links=jobs),
        _QUEUE,
        *(Column(rank, f"duration_{rank}_ms", "ms", width=85) for rank in ("p50", "p95", "max")),
    ]
    return Request("/v1/stats/durations", _FILTERS | {"limit": "1000"}, columns)


def _incidents() -> Request:
    jobs = [console_link("Open the jobs", "${__data.fields.Page:raw}")]
    columns = [
        Column("Began", "started_at", TIME, width=170),
        Column("Closed", "closed_at", TIME, width=170, blank="still open"),
        _INSTANCE,
        Column("Kind", "kind", links=jobs, width=160),
        Column("Summary", "summary", wrapped=True),
        Column("Page", "url", hidden=True),
    ]
    return Request("/v1/incidents", _SPAN, columns)


def _incident_annotations() -> AnnotationQuery:
    columns = [
        Column("time", "started_at", TIME),
        Column("timeEnd", "seen_at", TIME),
        Column("title", "kind"),
        Column("message", "summary"),
    ]
    return annotations("Incidents", "red", Request("/v1/incidents", _SPAN, columns, "dataframe"))


def _deploy_annotations() -> AnnotationQuery:
    columns = [Column("time", "at", TIME), Column("message", "name")]
    return annotations("Deploys", "blue", Request("/v1/deploys", _SPAN, columns, "dataframe"))


def _schedulers() -> Request:
    page = [console_link("Schedulers of this queue", f"/schedulers?{_THIS_QUEUE}")]
    columns = [
        _INSTANCE,
        _QUEUE,
        Column("Scheduler", "scheduler_id", links=page),
        Column("Status", "status", width=90),
        Column("Pattern", "pattern", width=105),
        Column("Zone", "tz", width=105),
        Column("Every", "every_ms", "ms", width=85),
        Column("Next run", "next_run_at", TIME, width=170),
        Column("Last run", "last_run_at", TIME, width=170),
        Column("Last state", "last_state", width=100),
    ]
    return Request("/v1/schedulers", _QUEUES, columns)


def _gaps() -> Request:
    columns = [
        Column("From", "from_ms", TIME, width=170),
        Column("To", "to_ms", TIME, width=170),
        _INSTANCE,
        Column("Queue", "queue"),
        Column("Reason", "reason", width=120),
        Column("Status", "status", width=100),
        Column("Events lost", "events_lost", "locale", width=120),
        Column("Jobs recovered", "jobs_recovered", "locale", width=140),
        Column("Jobs missing", "jobs_missing", "locale", width=130),
    ]
    return Request("/v1/gaps", _SPAN, columns)


def _gap_annotations() -> AnnotationQuery:
    columns = [
        Column("time", "from_ms", TIME),
        Column("timeEnd", "to_ms", TIME),
        Column("title", "reason"),
        Column("message", "queue"),
        Column("tags", "status"),
    ]
    return annotations("Gaps", "orange", Request("/v1/gaps", _SPAN, columns, "dataframe"))


def build() -> Dashboard:
    # Infinity reports an empty list of options as an error. So queues and names are narrowed
    # neither by the time range nor by each other.
    variables = [
        datasource(),
        choice(
            "instance_name", "Instance", "/v1/instances", {}, "instance", if_none="this collector"
        ).description("Collectors of a fleet, by INSTANCE_NAME. A single console ignores it."),
        choice("queue", "Queue", "/v1/queues", _INSTANCES),
        choice("name", "Job name", "/v1/stats/job-names", _INSTANCES | {"limit": "5000"}),
        text_box("search", "Search").description(
            "Words, an id or a query such as data.customer.id:42."
        ),
    ]
    board = dashboard(
        "history",
        "History",
        "BullMQ's jobs and their errors, with links to each in Hoofprint's console.",
        variables,
        _trend(),
        _curves(
            "Added and waiting",
            "Jobs added in each step, and the most that waited in it. Both are known of whole "
            "queues only, so the job name does not apply.",
            "short",
            _SPAN,
            added="added",
            waiting="waiting",
        ),
        _curves(
            "Wait",
            "How long the jobs that finished had waited, and the oldest job that still waited.",
            "ms",
            _FILTERS,
            p95="wait_p95_ms",
            average="wait_avg_ms",
            oldest_waiting="oldest_wait_ms",
        ),
        _curves(
            "Run",
            "How long the last attempts of the jobs that finished ran. p95 is within 5%.",
            "ms",
            _FILTERS,
            p95="duration_p95_ms",
            average="duration_avg_ms",
        ),
        grid(
            "Incidents",
            "What Hoofprint found wrong in the time range, the open incidents first. Click a kind "
            "for the jobs. Only a running collector opens and closes incidents.",
            _incidents(),
        ).height(8),
        "Unfinished jobs",
        grid(
            "Waiting now",
            "The jobs that wait for a worker, for every name. The search box applies.",
            _backlog(),
            sort="Waiting",
        ).height(7),
        grid(
            "Retrying now",
            "The newest 100 jobs that have thrown and have attempts left. Next attempt is empty "
            "while one is running. The search box applies.",
            _retrying_jobs(),
            sort="Failed",
        ),
        grid(
            "Running now",
            "Jobs that workers hold, the longest-running first, so a stuck job is at the top. "
            "Of over 1,000, only the newest are listed. The search box applies.",
            _active_jobs(),
            sort="Active since",
            ascending=True,
        ).height(9),
        "Errors",
        grid(
            "Error groups",
            "The 1,000 most common errors, ignoring ids, numbers, addresses and times. Failed "
            "attempts include those of jobs that are still retrying. First seen covers the whole "
            "history. Click a group for its trend, stack and jobs.",
            _error_groups(),
            sort="Failed attempts",
        ),
        grid(
            "Failed attempts",
            "The newest 100 runs that threw or stalled, whatever became of their jobs. "
            "The search box applies.",
            _attempts(),
            sort="Ended",
        ),
        grid(
            "Recent failures",
            "The newest 100 jobs that ran out of attempts. The search box applies.",
            _jobs("Attempts", "Run", state="Failed"),
            sort="Finished",
        ),
        "Finished jobs",
        grid(
            "Search",
            "The newest 100 jobs whose id, name, trace id, error or payload match all words in the "
            "search box. inv finds invoice, and data.customer.id:42 finds exactly that value.",
            _jobs("State", "Trace"),
            sort="Finished",
        ),
        grid(
            "Recovered jobs",
            "The newest 100 jobs that completed after an error or a stall. The search box applies.",
            _jobs("Attempts", "Run", state="Completed", errored="true"),
            sort="Finished",
        ),
        grid(
            "Top job names",
            "The 100 most common names, counted exactly from the stored rows in the time range.",
            _top_names(),
            sort="Count",
        ).span(11),
        grid(
            "Run time by job name",
            "The 1,000 most common names. Percentiles are within 5%.",
            _durations(),
            sort="p95",
        ).span(13),
        grid(
            "Slowest jobs",
            "The 100 jobs whose last attempt ran longest. The search box applies.",
            _jobs("State", "Run", "Wait", sort="slowest"),
            sort="Run",
        ),
        "Schedulers and gaps",
        grid(
            "Schedulers",
            "Job schedulers and repeatable jobs as they are now, the overdue ones first.",
            _schedulers(),
        ),
        grid(
            "Gaps",
            "Spans in which finishes may be missing. Jobs missing estimates how many the history "
            "still lacks after repair, and is empty where that cannot be told.",
            _gaps(),
            sort="From",
        ),
        home=f"/?{_INSTANCES_IN_LINK}",
    )
    marks = [_incident_annotations(), _deploy_annotations(), _gap_annotations()]
    return board.annotations(list(marks)).refresh("1m").build()
