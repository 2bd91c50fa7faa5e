"""What stands out, on histories with a known cause or with none."""

import itertools
import json
import random
from dataclasses import replace

import pytest

from collector.core.clock import HOUR, SECOND, now_ms
from collector.history.causes import significance, strata
from collector.history.causes.significance import Table
from collector.query.filters import Filters
from collector.query.parser import parse
from collector.redaction.cutting import cut_json
from collector.store.database import open_for_reading
from tests.history import trials
from tests.support.history import attempt, finish, seed, unfinished

START = now_ms() - 3 * HOUR
FAILED = {"state": "Failed", "last_error": "Gateway refused"}


@pytest.fixture
def read(tmp_path):
    def reader(records, **more):
        seed(tmp_path / "history.db", records, **more)
        dbs.append(open_for_reading(tmp_path / "history.db"))
        return trials.reader_of(dbs[-1])

    dbs = []
    yield reader
    for db in dbs:
        db.close()


def jobs(change, count=600):
    """Ordinary finishes, a second apart. `change` gets a number and a payload, and gives fields."""
    chance = random.Random(1)
    records = []
    for n in range(count):
        data = {"order": f"o{n}", "tenant": f"t{chance.randrange(8)}", "plan": chance.choice("ab")}
        fields = {"data": data} | (change(n, data) or {})
        records.append(finish(n, START + n * SECOND, **fields))
    return records


def terms(findings):
    return [row["term"] for row in findings.rows]


def test_a_planted_cause_ranks_first():
    cases = list(itertools.product(trials.CAUSES, range(4)))
    hits = sum(trials.ranks_first(cause, trials.run(cause, n, 1000)) for cause, n in cases)
    assert hits >= 0.95 * len(cases)


def test_failures_without_a_cause_seldom_report_anything():
    cases = list(itertools.product(trials.ACCIDENTS, range(17)))
    assert sum(bool(trials.run(kind, n, 500)) for kind, n in cases) <= 0.02 * len(cases)


def test_the_p_value_is_the_share_of_all_selections_that_are_as_extreme():
    chance = random.Random(1)
    for _ in range(100):
        sizes = [(chance.randint(1, 3), chance.randint(0, 4)) for _ in range(3)]
        tables = [Table(chance.randint(0, a), a, chance.randint(0, b), b) for a, b in sizes]
        ways = [
            [
                sum(job < a + c for job in chosen)
                for chosen in itertools.combinations(range(b + d), b)
            ]
            for a, b, c, d in tables
        ]
        sums = list(map(sum, itertools.product(*ways)))
        share = sum(total >= sum(t.selected for t in tables) for total in sums) / len(sums)
        assert significance.p_value(tables) == pytest.approx(share)


@pytest.mark.parametrize(
    ("plant", "term", "wording"),
    [
        ({"tenant": 'a "b"'}, r'data.tenant:"a \"b\""', 'data.tenant = a "b"'),
        ({"tenant": 2**70}, f"data.tenant:{2**70}", f"data.tenant = {2**70}"),
        ({"a.b": [{"c": True}]}, 'data."a.b".c:true', 'data."a.b".c = true'),
        ({"plan": ...}, "-data.plan:*", "data.plan is missing"),
        ({"gift": "g{n}"}, "data.gift:*", "data.gift is present"),
        (
            {"order": "https://a.test/{n}"},
            "data.order:https://a.test/*",
            "data.order starts with https://a.test/",
        ),
    ],
)
def test_a_suspects_term_finds_its_jobs(read, plant, term, wording):
    def change(n, data):
        if n % 20 == 7:
            for key, value in plant.items():
                data[key] = value.format(n=n) if isinstance(value, str) else value
                if value is ...:
                    del data[key]
            return FAILED
        return None

    reader = read(jobs(change, 300))
    (row,) = reader.suspects.find(Filters()).rows
    assert (row["term"], row["summary"]) == (term, f"{wording}: 100% of failures, 0% of the rest")
    found = reader.finishes.previews(reader.finishes.keys(parse(term), 100), 0)
    assert sorted(int(job["id"]) for job in found) == list(range(7, 300, 20))


def test_a_second_cause_is_named_and_a_field_that_goes_with_the_first_is_not(read):
    def change(n, data):
        data["region"] = "eu" if data["tenant"] in ("t1", "t2") else "us"
        worker = "old" if n % 15 == 0 else "new"
        return {"worker": worker} | (FAILED if data["tenant"] == "t1" or worker == "old" else {})

    assert terms(read(jobs(change)).suspects.find(Filters())) == ["data.tenant:t1", "worker:old"]


def test_a_failing_names_own_fields_are_not_blamed(read):
    def change(n, data):
        if n % 4:
            return None
        data["format"] = "pdf"
        return {"name": "render"} | (FAILED if n % 12 else {})

    findings = read(jobs(change)).suspects.find(Filters())
    assert findings.rows == []
    assert findings.note.startswith("Nothing stands out. Compared 100 jobs with 50 others")


def test_what_a_handler_writes_after_a_run_is_not_blamed(read):
    def change(n, data):
        data["retryCount"] = 0
        if n % 9:
            data["sentAt"] = n
            return None
        data |= {"retryCount": 3, "why": "Gateway refused", "error": {"stack": "at f\n" * 900}}
        data["status"] = "failed"
        return FAILED

    assert read(jobs(change)).suspects.find(Filters()).rows == []


def test_a_search_for_a_tenant_compares_within_that_tenant(read):
    reader = read(jobs(lambda n, d: FAILED if (d["tenant"], d["plan"]) == ("t3", "a") else None))
    for search in ({"query": "data.tenant:t3"}, {"q": "t3 gateway"}, {"query": "t3 error:refused"}):
        assert terms(reader.suspects.find(Filters(**search))) == ["data.plan:a"]
    assert terms(reader.suspects.find(Filters(query="refused"))) == ["data.tenant:t3"]
    alone = reader.suspects.find(Filters(query="data.tenant:t3 data.plan:a"))
    assert alone.note.startswith("No other job")
    assert reader.suspects.find(Filters(errored=False)).note.startswith("No job of this search")


def test_missed_payloads_are_counted_and_are_no_missing_fields(read):
    missed = {"data": "", "payload": "missed"}
    findings = read(jobs(lambda n, _: None if n % 10 else FAILED | missed)).suspects.find(Filters())
    assert findings.rows == []
    assert "Payloads missed or cut: 60." in findings.note


def test_a_cut_payload_counts_by_its_true_size(read):
    cut = {"data": {"_hoofprint": "cut", "bytes": 3_000_000, "head": "{"}, "payload": "cut"}
    (row,) = read(jobs(lambda n, _: None if n % 10 else FAILED | cut)).suspects.find(Filters()).rows
    assert (row["field"], row["value"], row["term"]) == ("size", str(2**21), f"size:>={2**21}")
    assert row["summary"].startswith("the payload has 2 MiB or more: 100% of failures")


def test_the_fields_that_a_cut_payload_keeps_are_compared(read):
    def change(n, data):
        cut = {"data": json.loads(cut_json(data | {"pdf": "x" * 900}, 400, 999)), "payload": "cut"}
        return cut | (FAILED if data["tenant"] == "t3" else {})

    assert terms(read(jobs(change)).suspects.find(Filters())) == ["data.tenant:t3"]


def test_a_field_that_a_cut_may_have_taken_is_not_missing(read):
    def change(n, data):
        cut = json.loads(cut_json({"tenant": data["tenant"]}, 400, 30))
        return None if n % 10 else FAILED | {"data": cut, "payload": "cut"}

    assert read(jobs(change)).suspects.find(Filters()).rows == []


def test_a_value_that_a_cut_took_from_the_others_is_no_suspect(read):
    def change(n, data):
        cut = json.loads(cut_json({"tenant": data["tenant"]}, 400, 30))
        return {"data": cut, "payload": "cut"} if n % 10 else FAILED

    assert read(jobs(change)).suspects.find(Filters()).rows == []


def test_the_worker_that_threw_is_blamed_and_not_the_one_that_recovered(read):
    def change(n, data):
        at = START + n * SECOND
        runs = [[1, 2, at - 9, "retried", "bad", "Boom"], [at - 9, at - 5, at, "completed"]]
        recovered = {"runs": json.dumps(runs), "last_error": "Boom", "attempts": 2}
        return {"worker": f"good-{n % 3}"} | ({} if n % 10 else recovered)

    assert terms(read(jobs(change)).suspects.find(Filters())) == ["worker:bad"]


def test_a_retry_storm_has_suspects_before_any_job_has_failed(read):
    storm = {"attempts": 9, "last_error": "Timed out"}
    times = [START + n * 20 * SECOND + 500 for n in range(20)]
    stuck = [
        unfinished(
            f"u{at}", "retrying", at, data={"order": at, "tenant": "acme", "plan": "a"}, **storm
        )
        for at in times[:10]
    ]
    # These threw during the incident, and completed after it had closed.
    late = {"data": {"order": 0, "tenant": "acme", "plan": "b"}, "attempts": 2}
    late |= {"last_error": "Timed out"}
    healed = [
        finish(f"h{at}", at + HOUR, runs=json.dumps([[1, 2, at, "retried"]]), **late)
        for at in times[10:]
    ]
    thrown = [attempt(job, 1, at) for job, at in zip(stuck + healed, times, strict=True)]
    reader = read(jobs(lambda n, data: None) + healed, unfinished=stuck, attempts=thrown)
    (group,) = reader.error_groups.seen(Filters(), 9).rows
    incident = Filters(
        queue=("emails",),
        error_group=group["error_group"],
        since_ms=START,
        until_ms=START + 600 * SECOND,
    )

    (row,) = reader.suspects.find(incident).rows
    assert (row["term"], row["selected"], row["others"]) == ("data.tenant:acme", 20, 0)
    assert reader.suspects.find(replace(incident, state="Failed")).rows == []


@pytest.mark.parametrize("failing", [range(40), range(560, 600)])
def test_failures_in_a_row_are_compared_with_their_neighbours_under_a_warning(read, failing):
    def change(n, data):
        data["tenant"] = "acme" if n in failing else data["tenant"]
        return FAILED if n in failing else None

    findings = read(jobs(change)).suspects.find(Filters())
    assert terms(findings) == ["data.tenant:acme"]
    assert "in a row" in findings.note


def test_slow_jobs_are_slow_for_their_own_name(read):
    def change(n, data):
        data["export"] = n % 3 == 0
        ms = (
            (100 + n * 7 % 50)
            * (40 if data["export"] else 1)
            * (9 if data["tenant"] == "t5" else 1)
        )
        return {"name": "export" if data["export"] else "send", "duration_ms": ms}

    reader = read(jobs(change))
    for filters in (Filters(), Filters(name=("send",), query="duration:>500")):
        (row,) = reader.suspects.find(filters, "slow").rows
        assert row["summary"].startswith("data.tenant = t5: 100% of slow jobs")


def test_it_says_when_it_compared_only_some_jobs(read, monkeypatch):
    reader = read(jobs(lambda n, _: None if n % 10 else FAILED))
    assert not reader.suspects.find(Filters()).sampled
    monkeypatch.setattr(strata, "_MATCHING_SECONDS", 0)
    assert "a sample of 1 job " in reader.suspects.find(Filters()).note
