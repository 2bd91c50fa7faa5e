"""The jobs that a search selects for comparison, and the search for the others."""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from collector.history import job_details
from collector.history.causes.samples import (
    KIND_FIELDS,
    TABLES,
    Kind,
    Population,
    Sample,
    Selected,
    kind_of,
)
from collector.history.unfinished import unfinished_query
from collector.query.filters import Filters
from collector.query.matching import Text, text_test
from collector.query.search import from_filters
from collector.query.text import searchable
from collector.query.tree import (
    AllOf,
    AnyOf,
    AtPath,
    Compare,
    Not,
    OneOf,
    Query,
    WholeValue,
    Words,
    all_terms,
)

Item = TypeVar("Item")

_MOST_SELECTED = 300
_MOST_MATCHES = 100_000
_MOST_UNFINISHED = 20_000
_MOST_ATTEMPTS = 5000
_SLOW_ONE_IN = 20
_SEARCH_SECONDS = 0.15
_PAYLOADS_TRIED = 20
_STALLED = OneOf("stalled", (True,))


def failed(population: Population, filters: Filters) -> Sample:
    """Each job counts once, however often it threw. A search for stalls selects those instead."""
    terms = list(all_terms(from_filters(filters)))
    is_stalls = _STALLED in terms
    if filters.errored is False and not is_stalls:
        return Sample([], 0, False, AllOf())
    wanted = filters if is_stalls else replace(filters, errored=True)
    finishes, is_whole = _finishes(population, wanted)
    keys = {"jobs": set(finishes), "unfinished": set(_unfinished(population, wanted))}
    # A job that threw this error, or in this time, may have thrown another or finished since.
    is_about_finish = filters.state or filters.min_duration_ms or filters.stalled is not None
    if (filters.error_group or filters.until_ms) and not (is_about_finish or is_stalls):
        thrown = (from_filters(replace(filters, errored=None), "ended_at"), Not(_STALLED))
        attempts = population.table("attempts").keys(AllOf(thrown), _MOST_ATTEMPTS)
        for table in TABLES:
            keys[table].update(population.jobs_of(attempts, table))
    everything = [(table, key) for table, found in keys.items() for key in sorted(found)]
    drawn = _draw(everything, _MOST_SELECTED)
    outcomes = ("stalled",) if is_stalls else ("retried", "failed")
    jobs = _describe(population, drawn, outcomes)
    others = [OneOf("errored", (False,)), *_shared(population, terms, jobs)]
    others += [OneOf("stalled", (False,))] * is_stalls
    found_jobs = len(everything) - (len(drawn) - len(jobs))
    return Sample(jobs, found_jobs, not is_whole, AllOf(tuple(others)))


def slow(population: Population, filters: Filters) -> Sample:
    terms = list(all_terms(from_filters(filters)))
    least = max(map(_least_duration, terms), default=0)
    keys, is_whole = _finishes(population, filters)
    drawn = sorted(_draw(keys, _MOST_SELECTED * (1 if least else _SLOW_ONE_IN)))
    runs: defaultdict[Kind, list[tuple[int, int]]] = defaultdict(list)
    for key, row in population.table("jobs").read(("duration_ms", *KIND_FIELDS), drawn).items():
        if row["duration_ms"] is not None and row["duration_ms"] >= 0:
            runs[kind_of(row)].append((row["duration_ms"], key))
    slow_from_ms = {
        kind: least or sorted(timed)[-1 - len(timed) // _SLOW_ONE_IN][0] + 1
        for kind, timed in runs.items()
    }
    chosen = [key for kind, timed in runs.items() for ms, key in timed if ms >= slow_from_ms[kind]]
    jobs = _describe(population, [("jobs", key) for key in chosen], ())
    # Whether a job failed is part of the search here, and not what is to be explained.
    others = [t for t in terms if isinstance(t, OneOf) and t.field in ("state", "errored")]
    found = len(jobs) * len(keys) // max(len(drawn), 1)
    query = AllOf((*others, *_shared(population, terms, jobs)))
    return Sample(jobs, found, not is_whole, query, slow_from_ms)


def waiting(population: Population, filters: Filters, since_ms: int) -> Sample:
    """A backlog's jobs, of whatever name, against the queue's finishes from before it began."""
    keys = _unfinished(population, Filters(queue=filters.queue))
    drawn = sorted(_draw(keys, _MOST_SELECTED))
    jobs = [
        Selected("unfinished", key, (row["queue"],), since_ms, "")
        for key, row in population.table("unfinished").read(("status", "queue"), drawn).items()
        if row["status"] in ("waiting", "prioritized")
    ]
    return Sample(jobs, len(keys), len(keys) == _MOST_UNFINISHED, AllOf())


def _unfinished(population: Population, filters: Filters) -> list[int]:
    return population.table("unfinished").keys(unfinished_query(filters, None), _MOST_UNFINISHED)


def _finishes(population: Population, filters: Filters) -> tuple[Sequence[int], bool]:
    """Failures outlive completed jobs. Such old ones are taken only if there are no later ones."""
    budget = population.budget(_SEARCH_SECONDS)
    keys = population.table("jobs").keys(from_filters(filters), _MOST_MATCHES, None, budget)
    first_kept = population.first_key(population.completed_expired_to(filters) + 1)
    later = [key for key in keys if key >= first_kept]
    return later or keys, not budget.stop and len(keys) < _MOST_MATCHES


def _draw(items: Sequence[Item], count: int) -> list[Item]:
    """The same search gives the same sample."""
    return random.Random(0).sample(items, min(count, len(items)))


def _describe(
    population: Population, rows: list[tuple[str, int]], outcomes: tuple[str, ...]
) -> list[Selected]:
    """A job is placed at its first run with such an outcome, which no backoff has delayed."""
    jobs = {}
    for table in TABLES:
        time_column = "finished_at" if table == "jobs" else "status_since"
        fields = ("id", "created_at", time_column, "worker", "runs", *KIND_FIELDS)
        newest_first = sorted((key for origin, key in rows if origin == table), reverse=True)
        for key, row in population.table(table).read(fields, newest_first).items():
            kind, time_ms, worker = kind_of(row), row[time_column], row["worker"]
            for run in job_details.runs(row["runs"], worker, ""):
                if run["outcome"] in outcomes:
                    time_ms, worker = run["ended_at"] or time_ms, run["worker"]
                    break
            jobs[kind, row["id"], row["created_at"]] = Selected(table, key, kind, time_ms, worker)
    return _draw(list(jobs.values()), len(jobs))


def _least_duration(term: Query) -> int:
    match term:
        case Compare("duration_ms", "gte", int(least)):
            return least
    return 0


def _shared(population: Population, terms: list[Query], jobs: list[Selected]) -> list[Query]:
    """The terms that the others must match too, or a search for a tenant would blame that tenant.

    Those are terms on the payload or the worker, and words that most selected payloads have.
    """
    tried = population.read([(job.table, job.key) for job in jobs[:_PAYLOADS_TRIED]], ["data"])
    texts = [Text(*searchable(row["data"])) for row in tried if row and row["data"]]

    def is_shared(term: Query) -> bool:
        match term:
            case AllOf(parts):
                return all(map(is_shared, parts))
            case AnyOf(parts) if all(isinstance(p, Words | WholeValue) for p in parts):
                return 2 * sum(any(_has(p, text) for p in parts) for text in texts) > len(texts)
            case AnyOf(parts):
                return all(map(is_shared, parts))
            case Not(inner):
                return isinstance(inner, Words | WholeValue) or is_shared(inner)
            case Words() | WholeValue():
                return is_shared(AnyOf((term,)))
            case OneOf(name) | Compare(name, "prefix"):
                return name in ("worker", "scheduler_id")
        return isinstance(term, AtPath) and term.root == "data"

    return list(filter(is_shared, terms))


def _has(term: Query, payload: Text) -> bool:
    if isinstance(term, Words | WholeValue) and term.field == "any":
        return text_test(term)(payload)
    return False
