"""The collector's own metrics, and the registry that holds all but the queues'."""

import threading
import time
from functools import partial

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    disable_created_metrics,
)

from collector.core.settings import Settings
from collector.incidents.metrics import WatchMetrics
from collector.model.record import Gap
from collector.model.shortage import ENDING_EARLY, FAILING, Shortage
from collector.service.metrics.process import ProcessMetrics
from collector.store.disk import bytes_on_disk, free_bytes
from collector.store.write.store import Committed
from collector.tracking.series import QueueMetrics
from collector.tracking.status import ReaderStatus

_FAST = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5)


class Metrics:
    """These only observe: nothing in the collector reads a metric to decide what to do."""

    def __init__(self, settings: Settings, writer_pid: int | None = None) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = registry = CollectorRegistry()
        self._gaps_lock = threading.Lock()  # Both the reader and the writer find gaps.
        self.queues = QueueMetrics(settings)
        self.watch = WatchMetrics(settings)
        if settings.store_enabled:
            registry.register(self.watch)
        registry.register(ProcessMetrics(writer_pid))

        self.reader, self.polls_up = ReaderStatus(), False
        for name, source in (("redis", "Redis"), ("source", "Redis or PostgreSQL")):
            up = Gauge(f"hoofprint_{name}_up", f"1 while {source} answers.", registry=registry)
            up.set_function(lambda: self.reader.is_reading and self.polls_up)
        self._redis_seconds = Histogram(
            "redis_operation_duration_seconds",
            "Time of a Redis command or pipeline, or of a statement in PostgreSQL.",
            ["operation"],
            buckets=_FAST,
            registry=registry,
        )
        self._redis_errors = Counter(
            "redis_operation_errors",
            "Failed reads of Redis or PostgreSQL.",
            ["operation"],
            registry=registry,
        )
        self._redis_errors.labels("events" if settings.postgres_url else "xread")
        self.retained_log = (0, 0)
        if settings.postgres_slot:
            for name, text, value in (
                ("retained", "WAL that is kept for the slot.", lambda: self.retained_log[0]),
                ("limit", "max_slot_wal_keep_size; below 0 is none.", lambda: self.retained_log[1]),
            ):
                gauge = Gauge(f"hoofprint_postgres_slot_{name}_bytes", text, registry=registry)
                gauge.set_function(value)
        self._add_store_metrics(settings, registry if settings.store_enabled else None)

    def _add_store_metrics(self, settings: Settings, registry: CollectorRegistry | None) -> None:
        def counter(name: str, text: str) -> Counter:
            return Counter(name, text, registry=registry)

        def gauge(name: str, text: str) -> Gauge:
            return Gauge(name, text, registry=registry)

        self._writes = counter("bullderdash_store_writes", "Rows written.")
        self.writes_dropped = counter(
            "bullderdash_store_writes_dropped", "Finishes that found the buffer full."
        )
        self.write_errors = counter("bullderdash_store_write_errors", "Writes that failed.")
        self.sweep_deleted = counter(
            "bullderdash_store_sweep_deleted", "Rows that retention deleted, or refused as too old."
        )
        self._write_seconds = Histogram(
            "bullderdash_store_write_batch_duration_seconds",
            "Time of one write transaction.",
            buckets=sorted((*_FAST, 0.015, 0.02, 0.03, 0.04)),
            registry=registry,
        )
        self.buffer_depth = gauge("bullderdash_store_queue_depth", "Finishes waiting for the disk.")
        gauge("bullderdash_store_queue_capacity", "Finishes that may wait for the disk.").set(
            settings.store_write_buffer
        )
        self.gaps_open = gauge("hoofprint_history_gaps_open", "Gaps that await repair.")

        self.used_bytes = 0
        self.sweep_due_since: float | None = None
        gauge("hoofprint_store_size_bytes", "The history file and its log on disk.").set_function(
            lambda: bytes_on_disk(settings.store_db_path)
        )
        gauge("hoofprint_store_used_bytes", "Pages in use, which the cap counts.").set_function(
            lambda: self.used_bytes
        )
        gauge("hoofprint_store_disk_free_bytes", "What is free on the file's disk.").set_function(
            lambda: free_bytes(settings.store_db_path)
        )
        self.shortage: Shortage | None = None
        shortages = Gauge(
            "hoofprint_store_shortage",
            "1 while this cause ends rows before their time, or makes writes fail.",
            ["cause"],
            registry=registry,
        )
        for cause in (*ENDING_EARLY, *FAILING):
            shortages.labels(cause).set_function(partial(self._has_shortage, cause))
        gauge("hoofprint_store_max_bytes", "STORE_MAX_BYTES; 0 is no cap.").set(
            settings.store_max_bytes
        )
        gauge(
            "hoofprint_store_retention_lag_seconds", "How long the due sweep has been unfinished."
        ).set_function(lambda: time.monotonic() - (self.sweep_due_since or time.monotonic()))

    def _has_shortage(self, cause: str) -> bool:
        shortage = self.shortage
        return shortage is not None and shortage.cause == cause

    def observe_redis(self, operation: str, seconds: float, failed: bool) -> None:
        self._redis_seconds.labels(operation).observe(seconds)
        if failed:
            self._redis_errors.labels(operation).inc()

    def note_write(self, committed: Committed, seconds: float) -> None:
        for queue, jobs in committed.without_payload.items():
            if series := self.queues.get(queue):
                series.payloads_missed += jobs
        self._writes.inc(committed.new)
        self.sweep_deleted.inc(committed.expired)
        if committed.new:
            self._write_seconds.observe(seconds)

    def note_recovered(self, queue: str, rows: int) -> None:
        self._writes.inc(rows)
        if series := self.queues.get(queue):
            series.recovered += rows

    def note_gaps(self, gaps: list[Gap]) -> None:
        for gap in gaps:
            if series := self.queues.get(gap.queue):
                with self._gaps_lock:
                    series.gaps[gap.reason] += 1
                    series.dropped[gap.reason] += gap.events_lost or 0
