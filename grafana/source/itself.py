"""Hoofprint itself: is it keeping up, and is the history whole?"""

from grafana_foundation_sdk.models.dashboard import Dashboard

from grafana.source.layout import dashboard
from grafana.source.prometheus import (
    JOB,
    QUEUE,
    chart,
    figure,
    percentiles,
    quantile,
    rate,
    variables,
)

_STORE = "bullderdash_store_"


def _each(gauge: str) -> str:
    return f"max by (job) ({gauge}{{{JOB}}})"


def _summary() -> list[object]:
    return [
        figure(
            "Cut off from Redis",
            "Collectors that cannot reach their Redis.",
            "short",
            f"sum(1 - {_each('hoofprint_redis_up')})",
            red_from=1,
        ),
        figure(
            "Lag",
            "How far the collector is behind on its worst queue.",
            "s",
            f"max(bullmq_workload_event_lag_seconds{{{QUEUE}}})",
            red_from=15,
        ),
        figure(
            "Open gaps",
            "Spans in which finishes may be missing, and which await repair.",
            "short",
            f"sum({_each('hoofprint_history_gaps_open')})",
            red_from=1,
        ),
        figure(
            "On disk",
            "History files and their logs.",
            "bytes",
            f"sum({_each('hoofprint_store_size_bytes')})",
        ),
    ]


def _reading() -> list[object]:
    window = f"min by (queue) (hoofprint_stream_window_seconds{{{QUEUE}}})"
    gaps = f"increase(hoofprint_history_gaps_total{{{QUEUE}}}[$__rate_interval])"
    return [
        chart(
            "Lag by queue",
            "Age of the last event read while more are waiting. 0 is caught up.",
            "s",
            {"{{queue}}": f"max by (queue) (bullmq_workload_event_lag_seconds{{{QUEUE}}})"},
        ),
        chart(
            "Outage that a stream absorbs",
            "How long the collector can be away before a queue loses events, for the ten queues "
            "with the least time. BullMQ's queue option streams.events.maxLen raises it.",
            "s",
            {"{{queue}}": f"bottomk(10, {window})"},
        ),
        chart(
            "Stream length limit",
            "The number of events to which BullMQ trims a queue's stream, for the ten queues with "
            "the fewest. A burst of more events than this can leave a gap.",
            "short",
            {"{{queue}}": f"bottomk(10, min by (queue) (hoofprint_stream_max_length{{{QUEUE}}}))"},
        ).span(8),
        chart(
            "Gaps found",
            "Times that finishes may have been missed. History shows each on its chart.",
            "short",
            {"{{reason}}": f"sum by (reason) ({gaps})"},
        ).span(8),
        chart(
            "Payloads missed",
            "Rows without a payload, because BullMQ removed the job before it could be read.",
            "ops",
            {"{{queue}}": rate("hoofprint_history_payloads_missed_total", QUEUE, "queue")},
        ).span(8),
        chart(
            "Redis round trips, p95",
            "The time of a command or a pipeline, leaving out reads that wait for the next event.",
            "s",
            {"{{operation}}": quantile(0.95, "redis_operation_duration_seconds", JOB, "operation")},
        ),
        chart(
            "Redis errors",
            "Operations that failed. The collector's log gives the cause.",
            "ops",
            {"{{operation}}": rate("redis_operation_errors_total", JOB, "operation")},
        ),
    ]


def _writing() -> list[object]:
    fill = f"{_each(_STORE + 'queue_depth')} / {_each(_STORE + 'queue_capacity')}"
    return [
        chart(
            "Rows written and swept",
            "Once the oldest rows begin to expire, the two lines have the same average.",
            "rowsps",
            {
                "written": rate(_STORE + "writes_total", JOB),
                "swept": rate(_STORE + "sweep_deleted_total", JOB),
            },
        ),
        chart(
            "Drops and failed writes",
            "Both should be zero. Each leaves a gap, which is then repaired from Redis.",
            "ops",
            {
                "finishes dropped": rate(_STORE + "writes_dropped_total", JOB),
                "writes failed": rate(_STORE + "write_errors_total", JOB),
            },
        ),
        chart(
            "Write batch time",
            "One transaction. Slow batches point to the disk.",
            "s",
            percentiles(_STORE + "write_batch_duration_seconds", JOB),
        ),
        chart(
            "Write buffer",
            "A full buffer is normal while catching up. Finishes are dropped only if the writer "
            "has stopped too.",
            "percentunit",
            {"{{job}}": fill},
        ),
        chart(
            "File size",
            "The cap, STORE_MAX_BYTES, applies to the pages in use.",
            "bytes",
            {
                "{{job}} on disk": _each("hoofprint_store_size_bytes"),
                "{{job}} in use": _each("hoofprint_store_used_bytes"),
                "{{job}} cap": _each("hoofprint_store_max_bytes") + " > 0",
            },
        ),
        chart(
            "Free on the disk",
            "The history stops growing before this reaches zero.",
            "bytes",
            {"{{job}}": _each("hoofprint_store_disk_free_bytes")},
        ),
        chart(
            "Short of room",
            "1 while rows end early (disk, max_…) or writes fail (full, reader, fault).",
            "short",
            {"{{cause}}": f"max by (cause) (hoofprint_store_shortage{{{JOB}}})"},
        ),
        chart(
            "Sweep overdue",
            "How long the due retention sweep has been unfinished. It should return to zero.",
            "s",
            {"{{job}}": _each("hoofprint_store_retention_lag_seconds")},
        ),
    ]


def _shipping() -> list[object]:
    return [
        chart(
            "Shipping lag",
            "Age of the oldest change that ClickHouse lacks. Empty unless the history is shipped.",
            "s",
            {"{{job}}": _each("hoofprint_ship_lag_seconds")},
        ),
        chart(
            "Rows lost before shipping",
            "Rows that a cap deleted from the file before ClickHouse had them. A rise is a new "
            "loss, and the line falls as old gaps expire. Empty unless the history is shipped.",
            "short",
            {"{{job}}": _each("hoofprint_ship_lost_rows")},
        ),
    ]


def _serving() -> list[object]:
    queries = quantile(0.95, _STORE + "query_duration_seconds", JOB, "operation")
    process = "{{job}} {{instance}}"
    return [
        chart("Query time, p95", "History queries, by kind.", "s", {"{{operation}}": queries}),
        chart(
            "Requests",
            "To the console and the API, by HTTP status.",
            "reqps",
            {"{{status}}": rate("http_request_duration_seconds_count", JOB, "status")},
            stacked=True,
        ),
        chart(
            "Rejected requests",
            "Turned away by a limit or an access check. All of Grafana counts as one client.",
            "reqps",
            {"{{reason}}": rate("hoofprint_requests_rejected_total", JOB, "reason")},
        ).span(8),
        chart(
            "CPU",
            "Share of one core. A collector can use nearly two: one reads, and one writes.",
            "percentunit",
            {process: rate("process_cpu_seconds_total", JOB, "job, instance")},
        ).span(8),
        chart(
            "Memory",
            "Resident memory of the collector and the console.",
            "bytes",
            {process: f"process_resident_memory_bytes{{{JOB}}}"},
        ).span(8),
    ]


def build() -> Dashboard:
    return dashboard(
        "self",
        "Itself",
        "The health of Hoofprint's collector, history file, console and shipper.",
        variables("queue"),
        *_summary(),
        "Reading Redis",
        *_reading(),
        "Writing history",
        *_writing(),
        "Serving",
        *_serving(),
        "Shipping to ClickHouse",
        *_shipping(),
    ).build()
