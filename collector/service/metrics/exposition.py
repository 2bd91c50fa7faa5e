"""The queues' series in Prometheus's text format.

The text is the same as prometheus_client would write. That library makes an object of every
sample and sorts and escapes its labels anew, which takes seconds with thousands of queues.
"""

from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from itertools import accumulate

from prometheus_client.utils import floatToGoString

from collector.core.clock import now_ms
from collector.model.depths import STATES
from collector.tracking.series import Buckets, QueueMetrics, QueueSeries

_RESULTS = ("completed", "failed")


def queue_families(metrics: QueueMetrics) -> Iterator[str]:
    queues = metrics.existing()
    now = now_ms() + metrics.clock_offset_ms
    yield from _depth_families(queues, now)
    yield from _stream_families(queues, now)
    text = "Times that history may have lost finishes."
    yield _counter_by("hoofprint_history_gaps", text, metrics.with_gaps(), "gaps", "reason")
    if metrics.per_job:
        yield from _job_families(queues)


@lru_cache(maxsize=4096)  # Most values are small counts.
def _number(value: float) -> str:
    return str(floatToGoString(value))  # type: ignore[no-untyped-call]


def _label(name: str, value: str) -> str:
    escaped = value.replace("\\", r"\\").replace("\n", r"\n").replace('"', r"\"")
    return f'{name}="{escaped}"'


def _heading(name: str, kind: str, text: str) -> str:
    return f"# HELP {name} {text}\n# TYPE {name} {kind}\n"


def _family(name: str, kind: str, text: str, samples: Iterable[tuple[str, float | None]]) -> str:
    """Each sample is its labels and its value. One without a value is left out."""
    lines = (f"{name}{{{labels}}} {_number(n)}\n" for labels, n in samples if n is not None)
    return _heading(name, kind, text) + "".join(lines)


def _gauge(name: str, text: str, values: Iterable[tuple[QueueSeries, float | None]]) -> str:
    return _family(name, "gauge", text, ((_label("queue", s.label), n) for s, n in values))


def _counter(name: str, text: str, samples: Iterable[tuple[str, float]]) -> str:
    return _family(f"{name}_total", "counter", text, samples)


def _counter_by(name: str, text: str, queues: list[QueueSeries], field: str, by: str) -> str:
    samples = (
        (",".join(sorted((_label("queue", series.label), _label(by, key)))), count)
        for series in queues
        for key, count in list(getattr(series, field).items())
    )
    return _counter(name, text, samples)


@cache
def _edges(bounds_ms: tuple[int, ...]) -> list[str]:
    return [_number(bound / 1000) for bound in bounds_ms] + ["+Inf"]


def _histogram(name: str, text: str, series: Iterable[tuple[str, Buckets | None]]) -> Iterator[str]:
    """In pieces, since histograms make up most of a scrape."""
    yield _heading(name, "histogram", text)
    for labels, buckets in series:
        if buckets is None:
            continue
        counts = list(map(_number, accumulate(list(buckets.counts))))
        pairs = zip(_edges(buckets.bounds), counts, strict=True)
        yield "".join([f'{name}_bucket{{le="{edge}",{labels}}} {n}\n' for edge, n in pairs])
        yield f"{name}_count{{{labels}}} {counts[-1]}\n"
        yield f"{name}_sum{{{labels}}} {_number(buckets.sum_ms / 1000)}\n"


def _depth_families(queues: list[QueueSeries], now: int) -> Iterator[str]:
    polled = [(series, depths) for series in queues if (depths := series.depths)]
    for state in STATES:
        text = f"Jobs that the queue holds in the state {state}."
        yield _gauge(f"bullmq_queue_{state}", text, ((s, d.counts.get(state)) for s, d in polled))
    yield _gauge(
        "bullmq_queue_stalled",
        "Stalls in the last poll interval.",
        ((series, series.recent_stalls) for series, _ in polled),
    )
    yield _gauge(
        "bullmq_queue_is_paused",
        "1 while the queue is paused.",
        ((series, depths.is_paused) for series, depths in polled),
    )
    yield _gauge(
        "bullmq_queue_oldest_waiting_age_seconds",
        "How long the oldest waiting job has been ready to run; 0 if none waits.",
        ((s, max(0, now - (d.oldest_waiting_ms or now)) / 1000) for s, d in polled),
    )
    yield _gauge(
        "bullmq_queue_oldest_active_age_seconds",
        "How long the longest-running job has been active; 0 if none is.",
        ((s, max(0, now - (d.oldest_active_ms or now)) / 1000) for s, d in polled),
    )
    yield _gauge(
        "bullmq_queue_rate_limited",
        "1 while BullMQ's getRateLimitTtl() is above 0.",
        ((series, depths.is_rate_limited) for series, depths in polled),
    )
    yield _gauge(
        "hoofprint_stream_max_length",
        "The number of events to which BullMQ trims the queue's stream.",
        ((series, depths.max_events) for series, depths in polled),
    )
    yield _gauge(
        "hoofprint_stream_window_seconds",
        "The collector outage that the event stream can absorb at its recent rate.",
        ((series, depths.window_seconds(now)) for series, depths in polled),
    )


def _stream_families(queues: list[QueueSeries], now: int) -> Iterator[str]:
    yield _gauge(
        "bullmq_workload_event_lag_seconds",
        "Age of the last event read while more are waiting; 0 when caught up.",
        ((series, max(0, now - (series.behind_ms or now)) / 1000) for series in queues),
    )
    for name, text, field, by in (
        ("bullmq_workload_events_read", "Stream events read.", "events", "event"),
        ("bullmq_workload_events_dropped", "Events known to be lost.", "dropped", "reason"),
        ("bullmq_workload_job_lookup_errors", "Job hashes not read.", "lookup_errors", "reason"),
    ):
        yield _counter_by(name, text, queues, field, by)
    for name, text, field in (
        ("bullmq_jobs_stalled", "Times that a job stalled.", "stalls"),
        ("hoofprint_history_jobs_recovered", "Finishes added by gap repair.", "recovered"),
        ("hoofprint_history_payloads_missed", "Finishes without payload.", "payloads_missed"),
    ):
        yield _counter(name, text, ((_label("queue", s.label), getattr(s, field)) for s in queues))


def _job_families(queues: list[QueueSeries]) -> Iterator[str]:
    results: list[tuple[str, Buckets, QueueSeries]] = []
    failed_attempts: list[tuple[str, int]] = []
    for series in queues:
        for name, by_result in list(series.names.items()):
            labels = f"{_label('name', name)},{_label('queue', series.label)}"
            failed_attempts.append((labels, series.failed_attempts[name]))
            for result, buckets in zip(_RESULTS, by_result, strict=True):
                results.append((f'{labels},result="{result}"', buckets, series))
    yield from _histogram(
        "bullmq_job_completion_duration_seconds",
        "Time of a job's last run.",
        ((labels, series.shown(buckets)) for labels, buckets, series in results if buckets.events),
    )
    # A counter that starts at 0 lets rate() see a name's first failure.
    finished = ((labels, buckets.events) for labels, buckets, _ in results)
    yield _counter("bullmq_jobs_finished", "Jobs that finished.", finished)
    yield _counter("bullmq_job_attempts_failed", "Runs that threw or stalled.", failed_attempts)
    yield from _histogram(
        "bullmq_job_wait_duration_seconds",
        "Time from ready to started, per run.",
        ((_label("queue", series.label), series.shown(series.waits)) for series in queues),
    )
