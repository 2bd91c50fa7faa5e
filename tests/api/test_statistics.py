"""Statistics come from totals. Here they are held against counting the finishes one by one."""

import random
from collections import Counter, defaultdict

import pytest
from msgspec.structs import replace

from collector.core.clock import DAY, HOUR, MINUTE
from collector.grouping import groups as grouping
from tests.support import Console
from tests.support.history import NAMES, QUEUES, random_finishes, seed, sweep

START = 1_767_225_600_000 + 17 * MINUTE
NOW = START + 6 * HOUR + 4321
TTL_HOURS = {"Completed": 2.1, "Failed": 4.3}
RULES = f"all:{QUEUES[0]}=5h,completed:{QUEUES[1]}=40m"


def hours_kept(job, has_rules):
    if has_rules and job.queue == QUEUES[0]:
        return 5
    if has_rules and (job.queue, job.state) == (QUEUES[1], "Completed"):
        return 40 / 60
    return TTL_HOURS[job.state]


@pytest.fixture(scope="module", params=["whole", "swept", "swept_by_queue"])
def world(request, tmp_path_factory):
    """A server, every finish that it has seen, and each queue's newest swept one of each state."""
    directory = tmp_path_factory.mktemp(request.param)
    records = random_finishes(2500, START)
    # A burst, whose totals hold a counter per bucket where the others hold samples.
    for job in random_finishes(500, START + 3 * HOUR, length=MINUTE, seed=2):
        records.append(replace(job, id=f"burst-{job.id}", queue=QUEUES[0], name=NAMES[0]))
    seed(directory / "history.db", records)
    swept_to = Counter()
    if request.param != "whole":
        has_rules = request.param == "swept_by_queue"
        hours = {f"STORE_{state.upper()}_TTL_HOURS": ttl for state, ttl in TTL_HOURS.items()}
        assert sweep(directory / "history.db", NOW, STORE_RETENTION=RULES * has_rules, **hours)
        for job in records:
            if job.finished_at < NOW - hours_kept(job, has_rules) * HOUR:
                key = job.queue, job.state
                swept_to[key] = max(swept_to[key], job.finished_at)
    with Console(directory) as api:
        yield api, records, swept_to


def windows(records, swept_to, count):
    """Filters whose edges fall on and beside finishes, borders of totals and ends of sweeps."""
    chance = random.Random(7)

    def edge():
        unit = chance.choice((1, 1, MINUTE, 10 * MINUTE, HOUR))
        times = [job.finished_at for job in chance.sample(records, 4)]
        time_ms = chance.choice(times + [ms for ms in swept_to.values() if ms])
        return time_ms // unit * unit + chance.choice((-1, 0, 0, 1))

    for _ in range(count):
        since, until = sorted((edge(), edge()))
        until = chance.choice(
            (max(until, since + 1), until + 2, since + 40_000, since + 20 * MINUTE)
        )
        optional = {
            "queue": chance.sample(QUEUES, 2),
            "name": [chance.choice(NAMES)],
            "state": chance.choice(list(TTL_HOURS)),
        }
        times = {"since_ms": since, "until_ms": until}
        yield {key: value for key, value in optional.items() if chance.random() < 0.3} | {
            key: value for key, value in times.items() if chance.random() < 0.85
        }


def seen(records, filters, swept_to):
    """The finishes in a window whose edges move out to whole totals where rows are swept."""
    minutes_from = (NOW - int(min(TTL_HOURS.values()) * HOUR)) // HOUR * HOUR
    window = filters.get("since_ms", 0), filters.get("until_ms", 2**60)
    first, last = (HOUR if ms < minutes_from else MINUTE for ms in window)
    edges = {}
    for queue in filters.get("queue", QUEUES):
        for state in [filters["state"]] if "state" in filters else TTL_HOURS:
            since, until = window
            if 0 < (reached := swept_to[queue, state]) >= since:
                since -= since % first
                if until - until % last <= reached:
                    until += -until % last
            edges[queue, state] = range(since, until)
    names = filters.get("name", NAMES)
    return [
        job
        for job in records
        if job.finished_at in edges.get((job.queue, job.state), ()) and job.name in names
    ]


def grouped(jobs, key):
    groups = defaultdict(list)
    for job in jobs:
        groups[key(job)].append(job)
    return groups


def known(jobs, kind):
    return sorted(ms for job in jobs if (ms := getattr(job, f"{kind}_ms")) is not None)


def test_job_names_equal_group_by_over_the_stored_rows(world):
    api, records, swept_to = world
    for filters in windows(records, swept_to, 150):
        counted = api.rows(
            "select name, queue, state, count(*) as count from jobs"
            " where finished_at >= ? and finished_at < ? group by 1, 2, 3 order by 4 desc, 1, 2, 3",
            *(filters.get("since_ms", 0), filters.get("until_ms", 2**60)),
        )
        assert api.json("/v1/stats/job-names", **filters) == [
            row
            for row in counted
            if all(row[key] in filters.get(key, row[key]) for key in ("queue", "name", "state"))
        ], filters


def test_time_series(world):
    api, records, swept_to = world
    for number, filters in enumerate(windows(records, swept_to, 60)):
        filters.setdefault("until_ms", NOW + HOUR)
        if filters["until_ms"] <= filters.get("since_ms", START):
            continue
        wanted = ("", 1, 7 * MINUTE, 20 * MINUTE, 90 * MINUTE)[number % 5]
        series = api.json("/v1/stats/timeseries", step_ms=wanted, **filters)
        step = series[0]["step_ms"]
        assert step >= (wanted or MINUTE)
        times = [row["time_ms"] for row in series]
        assert times == list(range(times[0], filters["until_ms"], step))
        jobs = seen(records, filters, swept_to)
        steps = grouped(jobs, lambda job, step=step: job.finished_at // step * step)
        assert steps.keys() <= set(times)
        for row in series:
            jobs = steps[row["time_ms"]]
            completed = [job for job in jobs if job.state == "Completed"]
            expected = {
                "completed": len(completed),
                "failed": len(jobs) - len(completed),
                "recovered": sum(job.attempts > 1 for job in completed),
            }
            for kind in ("duration", "wait"):
                values = known(jobs, kind)
                expected[f"{kind}_avg_ms"] = sum(values) // len(values) if values else None
                expected[f"{kind}_max_ms"] = max(values, default=None)
                exact = values[-(-len(values) * 95 // 100) - 1] if values else None
                assert row[f"{kind}_p95_ms"] == (exact and pytest.approx(exact, 0.05))
            assert row.items() >= expected.items(), filters


def test_a_time_series_has_a_bounded_number_of_steps(world):
    api, records, _ = world
    for until in (START + 400 * DAY, 10**15):
        series = api.json("/v1/stats/timeseries", since_ms=1, until_ms=until, step_ms=1)
        assert len(series) <= 1500
        assert sum(row["completed"] + row["failed"] for row in series) == len(records)
    assert api.json("/v1/stats/timeseries", since_ms=NOW, until_ms=START) == []


def test_durations(world):
    api, records, swept_to = world
    for filters in windows(records, swept_to, 60):
        groups = grouped(seen(records, filters, swept_to), lambda job: (job.queue, job.name))
        rows = api.json("/v1/stats/durations", **filters)
        assert {(row["queue"], row["name"]) for row in rows} == groups.keys(), filters
        for row in rows:
            jobs = groups[row["queue"], row["name"]]
            assert row["count"] == len(jobs)
            assert row["failed"] == sum(job.state == "Failed" for job in jobs)
            for kind in ("duration", "wait"):
                values = known(jobs, kind)
                assert row[f"{kind}_max_ms"] == max(values, default=None)
                for percent in (50, 95, 99):
                    exact = values[-(-len(values) * percent // 100) - 1] if values else None
                    assert row[f"{kind}_p{percent}_ms"] == (exact and pytest.approx(exact, 0.05))


def test_error_groups(world):
    api, records, swept_to = world
    errored = [job for job in records if job.last_error]
    group_of = {job.id: grouping.group_of(job.last_error).id for job in errored}
    ever = grouped(errored, lambda job: group_of[job.id])
    for filters in windows(records, swept_to, 60):
        filters.setdefault("until_ms", NOW + HOUR)
        rows = api.json("/v1/errors", **filters)
        counts = {row["error_group"]: row["count"] for row in rows}
        groups = grouped(seen(errored, filters, swept_to), lambda job: group_of[job.id])
        assert counts == {group: len(jobs) for group, jobs in groups.items()}, filters
        for row in rows:
            jobs = groups[row["error_group"]]
            times = [job.finished_at for job in ever[row["error_group"]]]
            assert (row["first_seen"], row["last_seen"]) == (min(times), max(times))
            assert row["recovered"] == sum(job.state == "Completed" for job in jobs)
            assert set(row["queues"]) == {job.queue for job in jobs}
            assert sum(row["trend"]) == row["count"]


def test_one_error_group_and_new_ones(world):
    api, records, _ = world
    window = {"since_ms": START, "until_ms": NOW + HOUR}
    *_, newest = sorted(api.json("/v1/errors", **window), key=lambda row: row["first_seen"])
    group = newest["error_group"]
    assert api.json("/v1/errors", new_since_ms=newest["first_seen"], **window) == [newest]
    assert api.json("/v1/errors", error_group=group, **window) == [newest]
    series = api.json("/v1/stats/timeseries", error_group=group, **window)
    assert [row["failed"] + row["recovered"] for row in series] == newest["trend"]
    counts = Counter(grouping.group_of(job.last_error).id for job in records if job.last_error)
    assert newest["count"] == counts[group]
