"""failure_spike: far more jobs fail on an error than usual."""

from collections.abc import Iterator

from collector.incidents.facts.error import Error
from collector.incidents.facts.rise import LEAST_SHARE
from collector.incidents.observation import Symptom


def failure_spike(error: Error) -> Iterator[Symptom]:
    if incident := error.open_rise("failure_spike"):
        series, start = error.series(LEAST_SHARE, of_retries=False), incident.started_at
        if not series.is_silent() and series.goes_on(start):
            yield error.rise("failure_spike", start)
    elif risen_at := error.rise_start(LEAST_SHARE, of_retries=False):
        yield error.rise("failure_spike", risen_at)
