"""Suspects: placing each selected job beside the others that ran just before it."""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from collector.core.clock import SECOND
from collector.history.budget import Budget
from collector.history.causes import selection as select
from collector.history.causes.comparison import ComparedJob, compare
from collector.history.causes.samples import Kind, Population, Sample, Selected
from collector.history.causes.traits import read_payload
from collector.history.suspects import Findings, Selection
from collector.model.keys import LAST_MS
from collector.query.filters import Filters

# A few selected jobs need more others each than many do.
_OTHERS_IN_ALL, _LEAST_OTHERS, _MOST_OTHERS = 1000, 3, 30
_IN_A_ROW = 10  # So many selected jobs with no other between them take further others.
_ENOUGH = 200  # With so many selected jobs, a few that have no others before them are left out.
_MOST_LATER = 20_000
_MATCHING_SECONDS = 0.35
_EXTENDING_SECONDS = 0.05
_READING_SECONDS = 0.2


@dataclass
class _Stratum:
    """Jobs of one queue, name and time."""

    selected: list[Selected]
    others: list[int]  # The nearest first.

    def rows(self) -> list[tuple[str, int]]:
        """The table and key of each job, in random order."""
        rows = [(job.table, job.key) for job in self.selected]
        rows += (("jobs", key) for key in self.others)
        return random.Random(0).sample(rows, len(rows))


class Suspects:
    def __init__(self, population: Population) -> None:
        self._population = population

    def find(self, filters: Filters, selection: Selection = "failed") -> Findings:
        """What sets some of a search's matches apart from jobs of the same queue, name and time.

        `failed` selects the jobs of which a run threw, be they failed, recovered or still
        retrying. `slow` selects each name's slowest 5%, or all matches if the search sets a
        least duration.
        """
        draw = select.slow if selection == "slow" else select.failed
        return self._findings(draw(self._population, filters), selection)

    def in_backlog(self, filters: Filters, since_ms: int) -> Findings:
        """What sets the jobs that wait apart from those that ran before that time."""
        return self._findings(select.waiting(self._population, filters, since_ms), "waiting")

    def _findings(self, sample: Sample, selection: str) -> Findings:
        strata = self._strata(sample)
        jobs = list(self._read(strata, with_names=selection == "waiting"))
        selected = sum(job.is_selected for job in jobs)
        in_a_row = sum(len(each.selected) for each in strata if len(each.selected) >= _IN_A_ROW)
        return Findings(
            compare(jobs, selection),
            selected=selected,
            others=len(jobs) - selected,
            sampled=selected < sample.found,
            payloads_missed=sum(not job.payload.is_whole for job in jobs),
            is_consecutive=2 * in_a_row > sum(len(each.selected) for each in strata),
            has_selection=bool(sample.jobs),
            is_partial=sample.is_partial,
        )

    def _strata(self, sample: Sample) -> list[_Stratum]:
        """No job is in two strata. A selected job whose others are taken joins those before it."""
        each = min(max(_OTHERS_IN_ALL // max(len(sample.jobs), 1), _LEAST_OTHERS), _MOST_OTHERS)
        nearest = self._population.nearest(self._population.budget(_MATCHING_SECONDS), sample, each)
        taken: set[int] = set()
        by_kind: defaultdict[Kind, list[_Stratum]] = defaultdict(list)
        for job in sorted(nearest, key=lambda job: (job.time_ms, job.key)):
            free = [key for key in nearest[job] if key not in taken]
            taken.update(free)
            if free or not by_kind[job.kind]:
                by_kind[job.kind].append(_Stratum([], free))
            by_kind[job.kind][-1].selected.append(job)
        strata = [stratum for of_kind in by_kind.values() for stratum in of_kind]
        budget = self._population.budget(_EXTENDING_SECONDS)
        is_small = sum(len(stratum.selected) for stratum in strata if stratum.others) < _ENOUGH
        for stratum in sorted(strata, key=lambda stratum: -len(stratum.selected)):
            needs_more = len(stratum.selected) >= _IN_A_ROW or (is_small and not stratum.others)
            if needs_more and not budget.is_spent():
                count = each * len(stratum.selected)
                further = self._further(sample, stratum, count, budget)
                stratum.others += [key for key in further if key not in taken]
                taken.update(further)
        for first, *later in by_kind.values():
            if later and not first.others:
                later[0].selected += first.selected
        return [stratum for stratum in strata if stratum.others]

    def _further(
        self, sample: Sample, stratum: _Stratum, count: int, budget: Budget
    ) -> Sequence[int]:
        """More of the others before a stratum, or those after it if there is none before."""
        population, first = self._population, stratum.selected[0]
        query = sample.others_of(first.kind)
        if stratum.others:
            return population.finishes_before(first.time_ms + 1, query, count, budget)
        # A search runs from new to old, so it starts ever later until it has found enough.
        keys: Sequence[int] = ()
        span = SECOND
        while len(keys) < count and span < LAST_MS and not budget.is_spent():
            keys = population.finishes_before(first.time_ms + span, query, _MOST_LATER, budget)
            span *= 8
        return keys[::-1][:count]

    def _read(self, strata: list[_Stratum], *, with_names: bool) -> Iterator[ComparedJob]:
        """In random order, so that large payloads leave a fair sample when the time is up."""
        budget = self._population.budget(_READING_SECONDS)
        shuffled = random.Random(0).sample(strata, len(strata))
        workers = {(job.table, job.key): job.worker for each in strata for job in each.selected}
        places = [(number, row) for number, each in enumerate(shuffled) for row in each.rows()]
        fields = ("worker", "data", "last_error", "name")
        stored = self._population.read([row for _, row in places], fields)
        for (number, row), found in zip(places, stored, strict=True):
            if found:
                stratum, is_selected = shuffled[number], row in workers
                is_nearest = not is_selected and row[1] in stratum.others[:_LEAST_OTHERS]
                kind, worker = stratum.selected[0].kind, workers.get(row, found["worker"])
                payload = read_payload(found["data"], found["last_error"])
                name = found["name"] if with_names else ""
                yield ComparedJob(kind, number, is_selected, is_nearest, worker, payload, name)
            if budget.is_spent():
                return
