"""The console's Prometheus metrics."""

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
)

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)
_REASONS = ("concurrency", "sql_concurrency", "rate_limit", "login_limit", "unauthorized", "host")

disable_created_metrics()  # type: ignore[no-untyped-call]
REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)

QUERY_SECONDS = Histogram(
    "bullderdash_store_query_duration_seconds",
    "Time that a query of the history took.",
    ["operation"],
    buckets=_BUCKETS,
    registry=REGISTRY,
)
REQUEST_SECONDS = Histogram(
    "http_request_duration_seconds",
    "Time that a request took, by route.",
    ["method", "path", "status"],
    buckets=_BUCKETS,
    registry=REGISTRY,
)
REJECTED = Counter(
    "hoofprint_requests_rejected_total",
    "Requests turned away by a limit or an access check.",
    ["reason"],
    registry=REGISTRY,
)
for _reason in _REASONS:
    REJECTED.labels(_reason)
