"""One recording on each database serves every test here."""

import pytest

from tests.sources.scenarios.recording import (
    COLLECTORS,
    LIBRARIES,
    ON_POSTGRES,
    queue_of,
    record,
    record_on_postgres,
)


class Case:
    """One scenario: the finishes that its workers saw, beside the jobs that a collector serves."""

    def __init__(self, recording, library, collector, scenario):
        self.report = recording.reports[library][scenario]
        self.finishes = recording.visible(self.report, collector)
        history = recording.histories[collector].jobs
        queues = sorted({queue_of(finish) for finish in self.finishes})
        self.jobs = [job for queue in queues for job in history[queue]]
        self._tables = recording.histories[collector].tables
        self._queues = queues

    def rows(self, view):
        return [row for row in self._tables[view] if row["queue"] in self._queues]

    @property
    def pairs(self):
        """(finish, job) for each finish; those of one id pair up in order."""
        finishes = sorted(self.finishes, key=lambda finish: (queue_of(finish), finish["id"]))
        jobs = sorted(self.jobs, key=lambda job: (job["queue"], job["id"]))
        assert [(job["queue"], job["id"]) for job in jobs] == [
            (queue_of(finish), finish["id"]) for finish in finishes
        ]
        return list(zip(finishes, jobs, strict=True))

    @property
    def job(self):
        [job] = self.jobs
        return job

    def named(self, name):
        [job] = (job for finish, job in self.pairs if finish["name"] == name)
        return job


@pytest.fixture(scope="session")
def on_redis(tmp_path_factory):
    return record(tmp_path_factory.mktemp("bullmq"))


@pytest.fixture(scope="session")
def on_postgres(tmp_path_factory):
    return record_on_postgres(tmp_path_factory.mktemp("bullmq"))


@pytest.fixture
def recording(request, library):
    if library in ON_POSTGRES:
        return request.getfixturevalue("on_postgres")[library]
    return request.getfixturevalue("on_redis")


@pytest.fixture(params=COLLECTORS)
def collector(request):
    return request.param


@pytest.fixture(params=LIBRARIES)
def library(request):
    return request.param


@pytest.fixture
def case(recording, library, collector):
    return lambda scenario: Case(recording, library, collector, scenario)
