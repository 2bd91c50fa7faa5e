"""The text of a scrape, which we write ourselves for the queues' series."""

import re
from types import SimpleNamespace

from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from collector.core.settings import load
from collector.model.depths import Depths
from collector.model.events import Event
from collector.service.metrics.collector import Metrics
from collector.service.metrics.server import exposition
from collector.tracking.job import Run
from tests.support.history import finish

ODD = 'a "b" \\n\n{é},le="1"'


def test_the_text_is_what_the_library_writes_for_the_same_samples():
    metrics = Metrics(load({}))
    for queue in ("mail", ODD):
        series = metrics.queues.series(queue)
        series.exists = True
        series.depths = Depths({"waiting": 12_345_678}, True, 10_000, None)
        series.events["added"] = series.dropped["trimmed"] = 2
        for duration_ms in (5, 6, 400_000):
            series.note_finish(finish(1, name=ODD, duration_ms=duration_ms), True, [Run(0, 30)])

    text = exposition(metrics).decode()

    families = list(text_string_to_metric_families(text))
    assert generate_latest(SimpleNamespace(collect=lambda: families)).decode() == text
    samples = [each for family in families for each in family.samples]

    def values(metric, **labels):
        wanted = (labels | {"queue": ODD}).items()
        return [s.value for s in samples if s.name == metric and wanted <= s.labels.items()]

    runs = "bullmq_job_completion_duration_seconds"
    assert values(f"{runs}_bucket", name=ODD) == [1, *[2] * 23, 3]
    assert values(f"{runs}_sum") + values(f"{runs}_count") == [400.011, 3]
    assert values("bullmq_jobs_finished_total") == [3, 0]
    assert values("bullmq_job_wait_duration_seconds_bucket", le="0.05") == [3]
    assert values("bullmq_queue_waiting") + values("bullmq_queue_active") == [12_345_678]


def test_among_many_queues_histograms_sleep_and_no_run_is_lost_to_that(monkeypatch):
    metrics, clock = Metrics(load({})), SimpleNamespace(monotonic=lambda: now)
    monkeypatch.setattr("collector.tracking.series.time", clock)
    mail, *_ = (metrics.queues.series(f"mail-{n}") for n in range(1001))

    def run():
        mail.note_events([Event("completed", b"1", 0, b"0-1")], is_behind=False)
        mail.note_finish(finish(1, duration_ms=5), True, [Run(0, 30)])

    def counts():
        pattern = r'^bullmq_job.*(?:_count\{.*|result="completed")\} (\d+)\.0$'
        lines = [line for line in exposition(metrics).decode().split("\n") if "le=" not in line]
        return "".join(re.findall(pattern, "\n".join(x for x in lines if "_sum" not in x), re.M))

    now = 1
    run()
    now += 200
    assert counts() == "111"  # The run times, the finishes and the waits.
    now += 1000
    assert counts() == "1"
    run()
    assert counts() == "121"
    now += 200
    assert counts() == "222"
