"""The public surface, as a flat set of lines, read from the running product."""

import click

from collector.cli import main
from collector.core.settings import SPECS
from collector.query.filters import PARAMETERS
from tests.support import wait_for

WHOLE_RANGE = "since_ms={since}&until_ms={until}"
REQUESTS = (
    "/v1/search?queue=orders&queue=mail",
    "/v1/search?q=creme",
    "/v1/search?q=北京",
    "/v1/search?q=ana%40example.com&state=Failed",
    "/v1/search?errored=true&min_duration_ms=0",
    "/v1/jobs/declined",
    "/v1/jobs/child",
    "/v1/jobs/removed",
    "/v1/stats/job-names",
    f"/v1/stats/timeseries?{WHOLE_RANGE}",
    f"/v1/stats/durations?{WHOLE_RANGE}",
    f"/v1/errors?{WHOLE_RANGE}",
    "/v1/flows/root",
    "/v1/queues",
    "/v1/gaps",
    "/v1/search?query=data.email:ana%40example.com%20is:unresolved",
    "/v1/search?query=log:calling",
    "/v1/unfinished",
    "/v1/unfinished?q=ledger",
    "/v1/attempts",
    "/v1/schedulers",
    "/v1/incidents",
    "/v1/facets?field=name",
    "/v1/instances",
)
PAGES = (
    *("/", "/console", "/errors", "/names", "/job?queue=orders&id=declined", "/flow?trace_id=root"),
    *("/queues", "/queue/orders", "/queue/jobs?queue=orders&state=failed"),
    *(
        "/job/detail?queue=orders&id=declined",
        "/history",
        "/history/jobs.json?_sort_desc=duration_ms",
    ),
    *("/incidents", "/schedulers", "/attempts"),
    *("/v1/openapi.json", "/health", "/healthz", "/ready", "/readyz", "/metrics"),
)


def record_a_little_of_everything(hoofprint, bullmq, redis_server):
    """Fill every table: each fate of a job, a flow, a scheduler, a repaired gap and a purge."""
    customer = {"email": "ana@example.com", "apiKey": "not-for-the-file", "logs": ["Calling"]}
    bullmq.run("orders", "charge", customer | {"fail": "HTTP 402 for cus_17"}, jobId="declined")
    bullmq.run("orders", "charge", {"fail": "ETIMEDOUT", "fail_times": 1}, attempts=2)
    bullmq.run("mail", "send", {"body": "Hi,\nCrème 到北京去", "result": {"sent": True}})
    bullmq.run("mail", "send", {"note": "erase-me"})
    child = {"name": "pack", "queueName": "mail", "opts": {"jobId": "child"}}
    root = {"name": "ship", "queueName": "orders", "opts": {"jobId": "root"}, "children": [child]}
    bullmq.add_flow(root)
    for id in ("kept", "unwanted", "kept"):
        bullmq.add("reports", "close", {"book": "ledger"}, jobId=id, delay=3_600_000)
    bullmq.queue("reports", "upsertJobScheduler", "yearly", {"pattern": "0 0 1 7 *"})
    wait_for(lambda: len(hoofprint.json("/v1/unfinished")) == 4)
    bullmq.job("reports", "unwanted", "remove")
    wait_for(lambda: hoofprint.json("/v1/unfinished", status="removed"))
    wait_for(lambda: hoofprint.count() == 6)
    looked = """select 1 from queue_series where queue = '' and span = 60000
    and start + span > (select min(finished_at) from jobs)"""
    wait_for(lambda: hoofprint.rows(looked))  # Until then, what waits is null.
    assert hoofprint.call("purge", "erase-me", "--yes").returncode == 0

    hoofprint.stop()
    bullmq.run("mail", "lost-events", count=2)
    redis_server.client.xtrim("bull:mail:events", maxlen=0, approximate=False)
    bullmq.run("mail", "send", jobId="removed", removeOnComplete=True)
    hoofprint.start()
    wait_for(lambda: hoofprint.count() == 8)
    wait_for(lambda: hoofprint.metric("hoofprint_history_jobs_recovered_total") == 2)
    wait_for(lambda: hoofprint.json("/v1/gaps")[0]["status"] != "open")
    wait_for(lambda: hoofprint.metric("bullmq_queue_waiting") is not None)
    wait_for(lambda: hoofprint.metric("bullmq_scheduler_overdue_seconds") is not None)


def replies(hoofprint, requests=REQUESTS):
    (span,) = hoofprint.rows(
        "select min(finished_at) as since, max(finished_at) + 1 as until from jobs"
    )
    paths = (request.format(**span) for request in requests)
    return {path: hoofprint.json(path) for path in paths}


def surface(hoofprint):
    lines = {f"setting {name} = {spec.default}".strip() for name, spec in SPECS.items()}
    lines |= {f"filter {name}" for name in PARAMETERS} | set(command_line())
    for path, reply in replies(hoofprint).items():
        route = "/v1/jobs/{id}" if path.startswith("/v1/jobs/") else path.partition("?")[0]
        lines |= set(_shape(f"reply {route.replace('root', '{trace_id}')} ", reply))
    for route, item in hoofprint.json("/v1/openapi.json")["paths"].items():
        for parameter in item.get("get", {}).get("parameters", ()):
            name = parameter.get("name") or parameter["$ref"].rpartition("/")[2]
            lines.add(f"parameter {route} {name}")
    for page in PAGES:
        if hoofprint.http.get(page, follow_redirects=True).status_code == 200:
            lines.add(f"page {page}")
    for view in (
        "job_records",
        "failures",
        "hourly_totals",
        "unfinished_jobs",
        "failed_attempts",
        "unfinished_coverage",
    ):
        columns = hoofprint.rows("select name from pragma_table_info(?)", view)
        lines |= {f"column {view}.{column['name']}" for column in columns}
    return lines | set(metrics(hoofprint))


def command_line():
    context = click.Context(main)
    for name in main.list_commands(context):
        yield f"command {name}"
        for parameter in main.get_command(context, name).params:
            for spelling in parameter.opts + parameter.secondary_opts:
                yield f"command {name} {spelling}"


def metrics(hoofprint):
    for sample in hoofprint.samples():
        if not sample.name.startswith("process_") and not sample.name.endswith(("_bucket", "_sum")):
            yield f"metric {sample.name}{{{','.join(sorted(sample.labels))}}}"
        if sample.name == "bullmq_job_completion_duration_seconds_bucket":
            yield f"bucket {sample.name} {sample.labels['le']}"


def _shape(path, value):
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _shape(f"{path}.{key}", item)
    elif isinstance(value, list):
        for item in value:
            yield from _shape(f"{path}[]", item)
    elif value is not None:
        yield f"{path}: {({str: 'string', bool: 'boolean'}).get(type(value), 'number')}"
