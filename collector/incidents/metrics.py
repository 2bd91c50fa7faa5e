"""The series of incidents, schedulers and shipping.

The watch thread sets them, so a scrape reads no file.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from collector.core.settings import Settings
from collector.model.record import OTHER_NAME
from collector.tracking.series import MAX_NAMES


class Shipping(NamedTuple):
    lag_seconds: float
    lost_rows: int


class WatchMetrics(Collector):
    def __init__(self, settings: Settings) -> None:
        self.incidents: Counter[tuple[str, str, str]] = Counter()  # By the gauge's labels.
        self._overdue: dict[tuple[str, str], float] = {}
        self.lost_notices = self.notice_errors = 0
        self.shipping: Shipping | None = None  # None unless the file is being shipped.
        self._per_queue = settings.workload_metrics_max_job_names_per_queue

    def set_schedulers(self, schedulers: Iterable[tuple[str, str, float]]) -> None:
        """Those beyond the limits on names share one series, which shows the latest of them."""
        overdue: dict[tuple[str, str], float] = {}
        named: Counter[str] = Counter()
        for queue, id, seconds in schedulers:
            named[queue] += 1
            has_room = named[queue] <= self._per_queue and len(overdue) < MAX_NAMES
            key = (queue, id if has_room else OTHER_NAME)
            overdue[key] = max(seconds, overdue.get(key, 0))
        self._overdue = overdue

    def collect(self) -> Iterator[Metric]:
        incidents = GaugeMetricFamily(
            "hoofprint_incidents", "Incidents that are open.", labels=["kind", "queue", "severity"]
        )
        for about, count in self.incidents.items():
            incidents.add_metric(about, count)
        overdue = GaugeMetricFamily(
            "bullmq_scheduler_overdue_seconds",
            "How long ago an overdue scheduler should have run; 0 if it is not overdue.",
            labels=["queue", "scheduler"],
        )
        for labels, seconds in self._overdue.items():
            overdue.add_metric(labels, seconds)
        text = "Notices that were given up after a day of tries."
        yield from (incidents, overdue)
        yield CounterMetricFamily("hoofprint_notices_lost", text, self.lost_notices)
        text = "Tries to send a notice that failed."
        yield CounterMetricFamily("hoofprint_notice_errors", text, self.notice_errors)
        if shipping := self.shipping:
            text = "Age of the oldest change that ClickHouse lacks."
            yield GaugeMetricFamily("hoofprint_ship_lag_seconds", text, shipping.lag_seconds)
            text = "Rows that a cap deleted from the file before they were shipped."
            yield GaugeMetricFamily("hoofprint_ship_lost_rows", text, shipping.lost_rows)
