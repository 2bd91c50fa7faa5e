"""Searches of unfinished jobs and attempts, on each of their paths, compared with plain Python."""

import json
import random
from collections import Counter
from contextlib import closing
from types import SimpleNamespace

import pytest

from collector.core.clock import DAY, HOUR, MINUTE, now_ms
from collector.model.record import OPEN_STATUSES
from collector.query.filters import FilterError, Filters, parse_statuses
from collector.store.database import open_for_reading
from collector.store.read import sqlite_history
from collector.store.read.connection import Connection
from collector.store.search import candidates, search
from tests.support.history import attempt, finish, seed, unfinished

START = now_ms() - 3 * DAY


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    path = tmp_path_factory.mktemp("unfinished") / "history.db"
    chance = random.Random(1)
    jobs, records, attempts = [], [], []
    for n in range(600):
        at, throws = START + n * 7 * MINUTE, chance.choice([0, 0, 1, 3])
        fields = {"queue": chance.choice("ab"), "name": chance.choice("xy")}
        fields["data"] = {"colour": chance.choice(["red", "green", "blue"])}
        if n % 3:
            status = chance.choice(["waiting", "waiting", "active", "retrying", "removed"])
            jobs.append(job := unfinished(n, status, at, attempts=throws, **fields))
        else:
            records.append(job := finish(n, at + 99, attempts=throws + 1, **fields))
        for number in range(throws):
            error, worker = chance.choice(["Timed out", "red alert"]), chance.choice("pq")
            attempts.append((attempt(job, number + 1, at + number, error, worker=worker), job))
    seed(path, records, unfinished=jobs, attempts=[each for each, _ in attempts])
    with closing(open_for_reading(path)) as db:
        yield SimpleNamespace(reader=sqlite_history(Connection(db)), jobs=jobs, attempts=attempts)


def every_page(find):
    rows, before = [], None
    while True:
        page = find(7, before)
        rows += page.rows
        if not page.has_more:
            return rows
        before = int(rows[-1]["key"])


@pytest.mark.parametrize("most_candidates", [0, 1000])
@pytest.mark.parametrize("statuses", [None, ("retrying", "removed")])
@pytest.mark.parametrize(
    ("filters", "fits"),
    [
        (Filters(q="red", queue=("a",)), lambda job: "red" in job.data and job.queue == "a"),
        (Filters(until_ms=START + DAY), lambda job: job.created_at < START + DAY),
        (
            Filters(since_ms=START + 2 * DAY),
            lambda job: job.status in OPEN_STATUSES or job.status_since >= START + 2 * DAY,
        ),
    ],
)
def test_unfinished_jobs_match(history, monkeypatch, most_candidates, statuses, filters, fits):
    monkeypatch.setattr(candidates, "_MANY", most_candidates)
    monkeypatch.setattr(search, "_FEW_CANDIDATES", 100)
    found = every_page(lambda *page: history.reader.unfinished.search(filters, statuses, *page))
    wanted = [j.id for j in history.jobs if fits(j) and j.status in (statuses or [j.status])]
    assert [row["id"] for row in found] == wanted[::-1] != []


@pytest.mark.parametrize("most_jobs", [2, 1000])
def test_words_find_an_attempt_by_its_error_or_by_its_job(history, monkeypatch, most_jobs):
    monkeypatch.setattr(candidates, "_MANY", most_jobs)
    filters = Filters(q="red", worker="p", since_ms=START + DAY)
    found = every_page(lambda *page: history.reader.attempts.search(filters, *page))
    wanted = [
        each.ended_at
        for each, job in history.attempts
        if "red" in each.error + job.data and each.worker == "p" and each.ended_at >= START + DAY
    ]
    assert [row["ended_at"] for row in found] == wanted[::-1] != []


@pytest.mark.parametrize("name", [None, ("x",)])
@pytest.mark.parametrize("length", [25 * MINUTE, 5 * HOUR, 2 * DAY])
def test_counts_of_attempts_are_exact(history, name, length):
    since = history.attempts[20][0].ended_at
    filters = Filters(since_ms=since, until_ms=since + length, name=name)
    wanted = sum(
        since <= each.ended_at < since + length and each.name in (name or "xy")
        for each, _ in history.attempts
    )
    groups = history.reader.error_groups.seen(filters, 10).rows
    assert history.reader.statistics.failed_attempts(filters) == wanted
    assert sum(group["failed_attempts"] for group in groups) == wanted
    assert sum(sum(group["attempts_trend"]) for group in groups) == wanted


def test_a_job_on_a_later_attempt_counts_as_retrying(history):
    wanted = [
        j for j in history.jobs if j.status == "retrying" or (j.status == "active" and j.attempts)
    ]
    assert sum(history.reader.statistics.retrying(Filters()).values()) == len(wanted)


def test_statuses_are_read_however_they_are_listed():
    for texts in (["Active", "waiting_children"], ["{active,waiting-children}"]):
        assert parse_statuses(texts) == ("active", "waiting-children")
    with pytest.raises(FilterError, match="state=failed"):
        parse_statuses(["failed"])


@pytest.mark.parametrize("statuses", [None, ("waiting", "active")])
@pytest.mark.parametrize("filters", [Filters(), Filters(queue=("a",)), Filters(name=("x",))])
def test_facets_count_inside_a_backlog(history, filters, statuses):
    jobs = [
        job
        for job in history.jobs
        if job.status in (statuses or job.status)
        and job.queue in (filters.queue or job.queue)
        and job.name in (filters.name or job.name)
    ]
    expected = {field: [getattr(job, field) for job in jobs] for field in ("status", "name")}
    expected["data.colour"] = [json.loads(job.data)["colour"] for job in jobs]
    facets = history.reader.facets.count_unfinished(filters, statuses, [*expected], 9, seconds=60)
    for field, facet in facets.items():
        assert {row["value"]: row["count"] for row in facet.rows} == Counter(expected[field])
        assert (facet.sampled, facet.matches) == (False, len(jobs))


def test_an_unfinished_job_has_no_result_to_count(history):
    with pytest.raises(FilterError, match="has no result"):
        history.reader.facets.count_unfinished(Filters(), None, ["result.sent"], 9)
