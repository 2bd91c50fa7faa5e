"""The jobs that suspects are drawn from, in the file."""

from collections.abc import Sequence

from collector.history.budget import Budget
from collector.history.causes.samples import Population, Sample, Selected
from collector.model.record import COMPLETED
from collector.query.filters import Filters
from collector.store import swept
from collector.store.read.rows import SqliteRows

_SECONDS_PER_JOB = 0.1  # So that a job with few others cannot use up the time of all.


class SqlitePopulation(SqliteRows, Population):
    def completed_expired_to(self, filters: Filters) -> int:
        return swept.newest(self._connection.db, COMPLETED, filters.queue)

    def nearest(self, budget: Budget, sample: Sample, count: int) -> dict[Selected, Sequence[int]]:
        found: dict[Selected, Sequence[int]] = {}
        for job in sample.jobs:
            own = self.budget(_SECONDS_PER_JOB)
            keys = self.finishes_before(job.time_ms + 1, sample.others_of(job.kind), count, own)
            if not own.stop:
                found[job] = keys
            if budget.is_spent():
                break
        return found
