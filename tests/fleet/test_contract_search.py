"""Finishes, attempts, unfinished jobs, facets and suspects: a fleet answers as a file does."""

import dataclasses
import json
from contextlib import closing
from dataclasses import asdict, is_dataclass
from typing import NamedTuple

import pytest
from msgspec.structs import replace

from collector.core.clock import DAY, HOUR, SECOND, now_ms
from collector.fleet.connection import ClickHouse
from collector.fleet.read import clickhouse_history, keys
from collector.fleet.read import facets as fleet_facets
from collector.fleet.read.suspects import ClickHousePopulation
from collector.grouping.groups import group_of
from collector.history import History
from collector.history.causes.samples import Population
from collector.query.columns import column_filter
from collector.query.filters import FilterError, Filters, parse_filters
from collector.query.search import from_filters
from collector.query.tree import AllOf, AnyOf, OneOf
from collector.store.database import open_for_reading
from collector.store.read import sqlite_history
from collector.store.read.connection import Connection
from tests.support.history import attempt, finish, seed, unfinished

NOW = now_ms()
START = NOW - 2 * HOUR
TRACE, OLD_TRACE = "4bf92f3577b34da6a3ce929d0e0e4736", "a" * 32
UUID = "123e4567-e89b-12d3-a456-426614174000"
ODD = 'it\'s "a\\b" {x:String} 100%_\t?'
REFUSED = "connect ECONNREFUSED 10.0.0.1:443"
EU = ("eu",)

OLD = [
    finish(
        "old",
        NOW - 3 * DAY,
        result='{"status":"archived"}',
        otel_trace_id=OLD_TRACE,
    )
]
PAYLOADS = {
    "odd": {"note": ODD, ODD: 1, "nul": "a\0b"},
    "scripts": '{"to":"José@Ex.com","city":"東京都","name":"Привет, Ünal"}',
    "escaped": {"to": "josé@ex.com", "path": "DOMAIN\\bob@ex.com", "text": "one\ntwo"},
    "plain": {"to": "jose@ex.com", "ref": UUID.upper(), "order": "ord_1234567"},
    "longer": {"to": "mary-jose@ex.com", "ref": f"x-{UUID}", "order": "ord_12345678"},
    "nested": {"body": json.dumps({"line": "first\nsecond"}), "grid": [[1, [2]], [{"x": 3}]]},
    "numbers": '{"big":123456789012345678901,"e":1e+21,"n":42.0,"half":"a\\ud83d","list":[]}',
    "wei": {"body": json.dumps({"wei": 2 * 10**19, "owes": -(10**19) + 1, "to": "eve"})},
    "large": {"file": "QUJD" * 900, "after": "tail"},
    "broken": "not {json",
}
RETRIED = finish(
    "twice",
    START + 50,
    created_at=START,
    state="Failed",
    last_error=REFUSED,
    data={"try": "early"},
    worker="w2",
    stacktrace=json.dumps(["Error: refused\n    at déliver (mail.js:1)"]),
    runs=json.dumps([[1, 2, 3, "retried", "w1", "Zeitüberschreitung"], [4, 5, 6, "failed"]]),
    attempts=2,
)
RECORDS = [
    *(finish(id, START + n, data=data) for n, (id, data) in enumerate(PAYLOADS.items())),
    finish(ODD, START + 20, queue=ODD, name=ODD, worker=ODD, duration_ms=None, scheduler_id="k"),
    finish("cut", START + 21, payload="cut", data={"_hoofprint": "cut", "bytes": 90_000}),
    finish(
        "traced",
        START + 22,
        unknown_runs=1,
        otel_trace_id=TRACE,
        logs='["Übergabe done"]',
        result='"ça"',
    ),
    finish("child", START + 23, trace_id="t1", parent_queue="p", parent_id="1", stalls=1),
    finish("twice", START + 24, queue="other"),
    RETRIED,
    finish(
        "twice",
        START + 90,
        created_at=START,
        attempts=3,
        last_error="Earlier",
        data={"try": "late"},
        result='{"sent":true}',
    ),
    *(
        finish(
            f"b{n}",
            NOW - DAY + n * 60 * SECOND,
            queue="bulk",
            name="ab"[n % 2],
            data={"tenant": f"t{n % 7}", "tags": ["x", n % 3]},
            duration_ms=n % 50 + 900 * (n % 35 == 3),
            **({"state": "Failed", "last_error": "Gateway said no"} if n % 14 == 5 else {}),
        )
        for n in range(1100)
    ),
]
WAITING = unfinished("open", "retrying", START, data={"to": "zoë@ex.com"}, attempts=1, worker="w1")
DROPPED = unfinished("dup1", "deduplicated", START, deduplication_id="once", kept_id="open")
UNFINISHED = [
    replace(WAITING, last_error=REFUSED, runs='[[1,2,3,"retried"],[4,5,null,null]]'),
    unfinished("gone", "removed", START - HOUR, queue=ODD),
    replace(DROPPED, count=2, dropped_ids='["dup1","dup2"]'),
]
ATTEMPTS = [
    attempt(RETRIED, 1, START + 30, "Zeitüberschreitung", stack="at rétry"),
    attempt(RETRIED, 2, START + 50, REFUSED, outcome="failed"),
    attempt(WAITING, 1, START + 60, REFUSED, worker="w1"),
    attempt(finish("expired", START), 1, START + 70, "", outcome="stalled", started_at=None),
]


class Readers(NamedTuple):
    file: History
    fleet: History
    number: int  # The file's, in the fleet's keys.

    def key(self, seq):
        return keys.join(seq, self.number)

    def same(self, ask):
        """`ask(reader, key)` gets a function that turns the file's key into that reader's."""
        expected = plain(ask(self.file, int), int)
        assert plain(ask(self.fleet, self.key), lambda key: keys.split(key)[0]) == expected
        return expected


def plain(answer, seq_of):
    """An answer without its instances, and with the file's keys."""
    if is_dataclass(answer):
        return plain(asdict(answer), seq_of)
    if isinstance(answer, dict):
        return {
            plain(name, seq_of): seq_of(int(value))
            if name in ("record", "key")
            else plain(value, seq_of)
            for name, value in answer.items()
            if name != "instance"
        }
    if isinstance(answer, list | tuple):
        return [plain(item, seq_of) for item in answer]
    return seq_of(answer) if type(answer) is int and answer > 2**64 else answer


@pytest.fixture(scope="module")
def shipped(reused_fleet, tmp_path_factory):
    """The instance `us` has some of the same queues, ids and times as `eu`, for other jobs."""
    folder, fleet = tmp_path_factory.mktemp("search"), reused_fleet
    seed(folder / "eu.db", OLD + RECORDS, (), START, unfinished=UNFINISHED, attempts=ATTEMPTS)
    twin = replace(RETRIED, data='{"try":"abroad"}', created_at=RETRIED.created_at - 1)
    thrown = attempt(twin, 2, START + 50, REFUSED, outcome="failed")
    waiting = [replace(job, data='{"to":"abroad"}') for job in UNFINISHED]
    seed(folder / "us.db", [twin], unfinished=waiting, attempts=[thrown])
    for instance in ("eu", "us"):
        fleet.ship(folder / f"{instance}.db", instance)
    yield fleet, folder / "eu.db"
    fleet.empty()


@pytest.fixture(scope="module")
def both(shipped):
    fleet, path = shipped
    ((number,),) = fleet.rows("select distinct file from jobs where instance = 'eu'")
    settings = fleet.settings(CLICKHOUSE_URL=fleet.reader_url)
    with closing(open_for_reading(path)) as db, closing(ClickHouse(settings)) as store:
        yield Readers(sqlite_history(Connection(db)), clickhouse_history(store), number)


def eu(**parameters):
    """The file ignores the instance."""
    filters = parse_filters({name: str(value) for name, value in parameters.items()})
    return dataclasses.replace(filters, instance=EU)


def ids(page):
    return {row["id"] for row in page["rows"]}


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        (f"data.note:{json.dumps(ODD)} data.{json.dumps(ODD)}:1", {"odd"}),
        (f"queue:{json.dumps(ODD)} id:{json.dumps(ODD[:9])}* worker:* scheduler:k", {ODD}),
        ('"a b" data.nul:a* "100 nul" OR "x string" -name:send', {ODD}),
        ('京都 привет "unal"', {"scripts"}),
        ("jose@ex.com", {"plain"}),
        ("JOSÉ@ex.com", {"scripts", "escaped"}),
        ('bob@ex.com "one two"', {"escaped"}),
        (UUID, {"plain"}),
        ("ord_1234567", {"plain", "longer"}),
        ('"first second" data.grid:2 data.grid.x:>2.5 data.grid.0.0:1', {"nested"}),
        ("data.big:>123456789012345678900 data.e:1e+21 data.n:42 data.list:*", {"numbers"}),
        ("data.body.to:eve data.body.wei:20000000000000000000 data.body.owes:<0", {"wei"}),
        ("tail OR json OR size:>80kb", {"large", "broken", "cut"}),
        (f"{TRACE} log:ubergabe result:ca", {"traced"}),
        (f"trace:{OLD_TRACE} result:archived result.status:archived archived", {"old"}),
        ("is:stalled trace:t1", {"child"}),
        ("is:uncertain", {"traced"}),
        ("zeituber stack:deliver error:econnrefused -is:unresolved state:failed", {"twice"}),
        ("... OR nowhere", set()),
    ],
)
def test_queries_on_awkward_text(both, query, expected):
    assert ids(both.same(lambda r, _: r.finishes.search(eu(query=query), 50))) == expected


@pytest.mark.parametrize(
    "filters",
    [
        {"q": "ord_123 ex.com"},
        {"q": "b", "queue": "bulk", "name": "a", "min_duration_ms": 900},
        {"id": "twice", "errored": "true"},
        {"error_group": group_of(REFUSED).id},
        {"since_ms": START + 2, "until_ms": START + 21, "state": "Completed", "stalled": "false"},
    ],
)
def test_filters_and_pages(both, filters):
    first = both.same(lambda r, _: r.finishes.search(eu(**filters), 1))
    last = first["rows"][0]["record"]
    both.same(lambda r, key: r.finishes.search(eu(**filters), 50, key(last)))


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({"name__contains": '"A\\b', "id__like": "C_t", "id__glob": "[l-n]*e[^r]"}, 3),
        ({"duration_ms__isnull": "1", "stalls": "1.0", "resolved_at__gt": "5"}, 3),
        ({"id__in": '["odd","cut",7]', "attempts__in": "2,x", "wait_ms__gt": "text"}, 3),
        ({"id__endswith": "ED", "parent_id__notblank": "1", "finished_at__lte": str(START)}, 6),
        ({"resolved_at__not": "5", "id__startswith": "CU", "id__date": "2026-01-31"}, 2),
        ({"attempts__notin": "1,2", "worker__notlike": "", "id__arraycontains": "x"}, 3),
    ],
)
def test_column_filters(both, filters, expected):
    fields = both.file.finishes.fields()
    terms = AnyOf(tuple(column_filter(*pair, fields) for pair in filters.items()))
    query = AllOf((from_filters(eu()), column_filter("queue__not", "bulk", fields), terms))
    assert len(both.same(lambda r, _: r.finishes.keys(query, 50))) == expected


def test_a_job_with_its_details(both):
    latest = both.same(lambda r, _: r.finishes.get("twice", ("emails",), None, EU))
    failure = latest["other_finishes"][0]["record"]
    failed = both.same(lambda r, key: r.finishes.get(None, record=key(failure)))
    assert failed["resolved_at"] == START + 90
    assert both.same(lambda r, key: r.finishes.get("odd", record=key(failure))) is None
    for id in ("old", "child", ODD):
        assert both.same(lambda r, _, id=id: r.finishes.get(id))["id"] == id


def test_windows_and_the_rows_of_keys(both):
    everything = from_filters(eu())
    newest, covers, *_ = both.same(lambda r, _: r.finishes.newest_window(everything, None, 60))
    assert covers == "newest"
    assert both.same(lambda r, _: r.finishes.slowest_window(everything, 60))[1] == "slowest"
    some = newest[:30]
    for ask in (
        lambda finishes, keys: finishes.previews(keys[::-1], 25),
        lambda finishes, keys: finishes.export(keys, with_stacks=True),
        lambda finishes, keys: finishes.values(keys, "duration_ms"),
        lambda finishes, keys: finishes.facet(keys, "queue", 2),
        lambda finishes, keys: finishes.facet(keys, "resolved_at", 2),
    ):
        assert both.same(lambda r, key, ask=ask: ask(r.finishes, list(map(key, some))))
    assert {*both.fleet.finishes.fields()} == {*both.file.finishes.fields(), "instance"}


def test_many_matches_in_an_older_period_come_newest_first(both):
    older = from_filters(eu(queue="bulk"))
    assert len(both.same(lambda r, _: r.finishes.keys(older, 20))) == 20


def test_a_search_that_runs_out_of_time_says_so(both):
    window = both.fleet.finishes.newest_window(OneOf("id", ("old",)), None, 0)
    assert (window.keys, window.is_partial) == ([], True)
    rest = both.fleet.finishes.keys(OneOf("id", ("old",)), 9, window.stop.key)
    assert rest == both.fleet.finishes.keys(OneOf("id", ("old",)), 9) != []
    facet = both.fleet.facets.count(eu(query="-nowhere"), ["queue"], 9, seconds=0)["queue"]
    assert (facet.sampled, facet.matches) == (True, None)
    assert {row["value"]: row["count"] for row in facet.rows}["bulk"] == 0


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({"q": "econnrefused"}, ["open", "twice"]),
        ({"q": "zoe"}, ["open"]),
        ({"query": "data.try:late state:completed stack:retry"}, ["twice"]),
        ({"query": "zeituberschreitung OR data.try:early OR data.try:abroad"}, ["twice"]),
        ({"query": "data.try:early OR data.try:late OR data.try:>5"}, ["twice", "twice"]),
        ({"query": "-data.to:* -duration:5", "since_ms": START + 40}, ["expired"]),
        ({"state": "Completed"}, ["twice", "twice"]),
        ({"errored": False}, []),
        ({"errored": True}, ["open", "twice", "twice"]),
        ({"stalled": True}, ["expired"]),
        ({"stalled": False}, ["open", "twice", "twice"]),
        ({"min_duration_ms": 5}, ["open", "twice", "twice"]),
        ({"min_duration_ms": 6}, []),
    ],
)
def test_attempts(both, filters, expected):
    page = both.same(lambda r, _: r.attempts.search(eu(**filters), 9))
    assert [row["id"] for row in page["rows"]] == expected


def test_the_attempts_of_a_job_and_of_queues(both):
    page = both.same(lambda r, _: r.attempts.of_job("emails", "twice", START, 9, "eu"))
    own = [row["key"] for row in page["rows"]]
    stacked = both.same(lambda r, key: r.attempts.newest_with_stack(list(map(key, own))))
    assert (len(own), stacked["stack"]) == (2, "at rétry")
    assert both.same(lambda r, _: r.statistics.failed_attempts(eu(since_ms=START + 50))) == 3


def test_unfinished_jobs(both):
    def found(statuses=None, **filters):
        return both.same(lambda r, _: r.unfinished.search(eu(**filters), statuses, 9))

    assert ids(found(query="zoë@ex.com error:connect", errored="true")) == {"open"}
    assert ids(found(("removed", "retrying"), since_ms=START + 5)) == {"open"}
    assert len(found(id="dup2")["rows"]) == len(found(q="once")["rows"]) == 1
    listed = [row["key"] for row in found()["rows"]]
    for seq in listed:
        assert both.same(lambda r, key, seq=seq: r.unfinished.get(key(seq)))
    assert both.same(lambda r, key: r.unfinished.previews(list(map(key, listed)), 9))

    def dropped(reader):
        kept = reader.unfinished.search(eu(id="open"), None, 5).rows
        return [row["count"] for rows in reader.unfinished.dropped_for(kept) for row in rows]

    assert both.same(lambda r, _: dropped(r)) == [2]
    assert both.same(lambda r, _: r.statistics.retrying(eu())) == {"emails": 1}
    both.same(lambda r, _: r.coverage.unfinished_problems(eu()))


@pytest.mark.parametrize("filters", [{}, {"query": "-tail", "since_ms": START}])
def test_facets(both, filters):
    fields = ["name", "duration", "worker", "data.tags", "data.grid", "data.e", "result.sent"]
    facets = both.same(lambda r, _: r.facets.count(eu(**filters), fields, 3, seconds=60))
    assert facets["result.sent"]["rows"][0]["value"] == "true"
    assert not any(facet["sampled"] for facet in facets.values())


@pytest.mark.parametrize(
    ("filters", "statuses"), [({}, None), ({}, ("retrying",)), ({"q": "econnrefused"}, None)]
)
def test_facets_of_unfinished_jobs(both, filters, statuses):
    fields = ["status", "queue", "name", "worker", "data.to"]
    facets = both.same(
        lambda r, _: r.facets.count_unfinished(eu(**filters), statuses, fields, 3, seconds=60)
    )
    assert facets["status"]["rows"] and not any(facet["sampled"] for facet in facets.values())


def test_a_facet_of_the_newest_payloads_says_so(both, monkeypatch):
    monkeypatch.setattr(fleet_facets, "_MOST_PAYLOADS", 14)
    facet = both.fleet.facets.count(eu(queue="bulk"), ["data.tenant"], 9)["data.tenant"]
    assert [row["count"] for row in facet.rows] == [2] * 7
    assert facet.note == "Counted in 14 of the newest among 1,100 matches."


def test_hints(both):
    recent = eu(since_ms=START)
    assert both.same(lambda r, _: r.facets.paths(recent, "t", 9))[0] == ["data.to", 4]
    assert len(both.same(lambda r, _: r.facets.values(recent, "data.to", "JOS", 9))) == 3
    assert both.same(lambda r, _: r.facets.values(recent, "queue", "it", 9)) == [[ODD, 1]]


@pytest.mark.parametrize(
    ("selection", "filters", "term"),
    [("failed", {"until_ms": NOW}, "data.tenant:t5"), ("slow", {}, "data.tenant:t3")],
)
def test_suspects(both, selection, filters, term, monkeypatch):
    for population in (Population, ClickHousePopulation):
        monkeypatch.setattr(population, "patience", 10_000)
    findings = both.same(lambda r, _: r.suspects.find(eu(**filters), selection))
    assert findings["rows"][0]["term"] == term


def test_jobs_of_two_instances_are_kept_apart(both):
    reader, failed = both.fleet, Filters(id="twice", state="Failed")
    (first,) = reader.finishes.search(failed, 1).rows
    (second,) = reader.finishes.search(failed, 9, int(first["record"])).rows
    assert {first["instance"], second["instance"]} == {"eu", "us"}
    twin = reader.finishes.get("twice", instance=("us",))
    assert (twin["other_finishes"], twin["resolved_at"]) == ([], None)
    for filters in (Filters(q="abroad"), Filters(query="is:unresolved")):
        assert [row["instance"] for row in reader.attempts.search(filters, 9).rows] == ["us"]
    waiting = reader.unfinished.search(Filters(id="open", query="-instance:eu"), None, 9).rows
    assert [row["data"] for row in waiting] == ['{"to":"abroad"}']
    assert reader.statistics.retrying(Filters()) == {"emails": 2}
    facet = reader.facets.count(failed, ["instance"], 9)["instance"]
    assert [(row["value"], row["count"]) for row in facet.rows] == [("eu", 1), ("us", 1)]
    assert "No other job" in reader.suspects.find(Filters(instance=("us",))).note


def test_a_file_refuses_the_field_instance(both):
    with pytest.raises(FilterError, match="fleet only"):
        both.file.finishes.keys(from_filters(Filters(query="odd OR instance:eu")), 9)
    with pytest.raises(FilterError, match="fleet only"):
        both.file.facets.count(Filters(), ["instance"], 9)
