"""The `query` language: what people type, and the jobs that it selects."""

import json
from contextlib import closing
from itertools import count, product

import pytest

from collector.history.budget import Budget
from collector.model.record import Batch
from collector.query import payloads
from collector.query.matching import path_test
from collector.query.parser import QueryError, parse
from collector.query.query_text import bare_id, looser, narrowed, path, term
from collector.query.tree import AtPath, OneOf
from collector.store.database import open_for_writing
from collector.store.search import search
from collector.store.search.searched_tables import ATTEMPTS, JOBS, UNFINISHED
from collector.store.write import store
from tests.query.query_promises import check
from tests.support.history import attempt, finish, unfinished

NOW = 1_900_000_000_000
UUID = "123e4567-e89b-42d3-a456-426614174000"
TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"
TRACEPARENT = f"00-{TRACE}-00f067aa0ba902b7-01"
RETRIED = json.dumps([[1, 2, 3, "retried", "", "Quota exceeded"], [3, 4, 5, "completed"]])
JOBS_BY_ID = {
    "ann": {"data": {"to": "Ann.Lee@example.com", "customer": {"id": 42}, "org": "megacorp"}},
    "mary": {"data": {"to": "mary-ann.lee@example.com", "customer": {"id": 420}}},
    "under": {"data": {"to": "ann_lee@example.com", "customer": {"id": 7}, "amount": 42}},
    "au": {"data": {"to": "ann.lee@example.com.au", "customer": {"id": "42"}, "amount": "99.5"}},
    "list": {"data": {"items": [{"sku": "a"}, {"sku": "b"}], "tags": ["x", 1.5], "my key": None}},
    "uuid": {"data": {"url": f"https://x.test/orders/{UUID}?a=1"}, "worker": "pod-1"},
    "longer": {"data": {"ref": f"{UUID}-2", "big": 2**63 + 1}, "worker": "pod-12"},
    "traced": {"otel_trace_id": TRACE, "result": '{"status":"sent"}', "duration_ms": 5001},
    "repeat:nightly:17": {"scheduler_id": "nightly", "logs": '["Zipped\\nfolder"]', "stalls": 1},
    "flaky": {"attempts": 3, "runs": RETRIED, "last_error": "TypeError: x", "wait_ms": 60_000},
    "failed": {"state": "Failed", "stacktrace": '["Error\\n at sendMail"]', "queue": "a b"},
}


def found(db, query, table=JOBS):
    keys = list(search.matches(db, table, parse(query), 100))
    sql = f"select id from {table.name} where seq = ?"
    return {db.execute(sql, (key,)).fetchone()[0] for key in keys}


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    with closing(open_for_writing(tmp_path_factory.mktemp("query") / "history.db")) as db:
        store.commit(db, Batch([finish(id, NOW, **job) for id, job in JOBS_BY_ID.items()]))
        yield db


@pytest.mark.parametrize(
    ("query", "ids"),
    [
        ("ann.lee@example.com", "ann"),
        ("<mailto:ANN.LEE@example.com>,", "ann"),
        ("ann.lee@example.com*", "ann mary under au"),
        ("data.customer.id:42", "ann au"),
        ("data.customer.id:42*", "ann mary au"),
        ("example -megacorp", "mary under au"),
        ("example -(megacorp OR mary) AND -data.amount:*", ""),
        ("data.amount:<100 data.amount:>=42.5", "au"),
        ("data.items.sku:b data.items.0.sku:a data.tags:1.50", "list"),
        ("data.items.1.sku:a", ""),
        ('data."my key":null', "list"),
        (f"data.big:{2**63 + 1}", "longer"),
        (f"data.big:{2**63}", ""),
        (UUID.upper(), "uuid"),
        (TRACE, "traced"),
        (TRACEPARENT, "traced"),
        (f"trace:{TRACEPARENT}", "traced"),
        ("trace:ann OR id:mary", "ann mary"),
        ("worker:pod-1", "uuid"),
        ("worker:pod-1*", "uuid longer"),
        ("scheduler:nightly is:stalled", "repeat:nightly:17"),
        ("repeat:nightly:17", "repeat:nightly:17"),
        ("TypeError: x", "flaky"),
        ("https://x.test/orders", "uuid"),
        ('{"customer":{"id":420}}', "mary"),
        ("sent result.status:sent result:sen", "traced"),
        ('folder log:"zipped folder"', "repeat:nightly:17"),
        ("quota error:exceeded is:recovered", "flaky"),
        ("error:sent OR log:sent OR sendMail", ""),
        ('stack:sendMail queue:"a b" state:failed is:unresolved', "failed"),
        ("duration:>5s OR wait:>=1m attempts:>2", "traced flaky"),
        ("duration:>5001ms OR wait:>1m", ""),
        ("duration:>5s OR wait:>=1min attempts:>2", "traced flaky"),
        ("?! ()", ""),
    ],
)
def test_a_query_selects_exactly_these_jobs(history, query, ids):
    assert found(history, query) == set(ids.split())


@pytest.mark.parametrize(
    ("query", "character", "remedy"),
    [
        ('a "b c', 3, "quotation mark is never closed"),
        ("a (b (c)", 3, "bracket is never closed"),
        ("a) b", 2, "a term must stand here"),
        ("a OR", 5, "a term must follow"),
        ("x state:done", 9, "completed, failed, waiting"),
        ("is:late", 4, "recovered, stalled, uncertain, unresolved"),
        ("duration:>5y", 10, "duration:>5s"),
        ("data.a:>x", 8, "takes a number"),
        ("queue:(a OR b)", 7, "one value"),
        ("(" * 9 + "a" + ")" * 9, 9, "up to 8 deep"),
        ("a " * 201, 401, "200 terms"),
        ("a" * 2001, 2001, "2000 characters"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_cannot_be_read_is_pointed_at(query, character, remedy):
    with pytest.raises(QueryError, match=f"at character {character} .*{remedy}"):
        parse(query)


@pytest.mark.parametrize(
    "query",
    [
        " OR ".join(f"w{number}" for number in range(200)),
        " ".join(f"id:{number}" for number in range(200)),
        "".join(f"(a{n} OR data.b:{n} " for n in range(8)) + ")" * 8,
        "".join(f"-(state:failed OR is:unresolved {n} " for n in range(8)) + ")" * 8,
        "a." * 1000,
        "result:" + ".".join(map(str, range(500))),
        "data" + ".a" * 990 + ":1",
        'a\0b \ud800 "\\ud800\\u0000" name:"\\u0000" § ¤ ¶ NEAR(a b) {x}: ^y * wait:>9999999999d',
    ],
    ids=range(8),
)
def test_the_largest_and_oddest_queries_run_on_every_table(history, query):
    assert check(history, query)


@pytest.mark.parametrize("query", ["instance:eu", "a instance:*", "-(a OR instance:e*)"])
def test_a_file_refuses_the_fleets_field_in_any_place(history, query):
    assert not check(history, query)


@pytest.mark.parametrize(
    ("query", "loose"),
    [
        ("ann@example.com", "ann@example.com*"),
        ("data.customer.id:42 -queue:a state:failed", '"42"* -queue:a state:failed'),
        ("(name:send OR id:8) data.n:>1", '(name:send* OR "8"*) data.n:>1'),
        ("invoice -ann@example.com queue:a*", None),
    ],
)
def test_the_looser_form_gives_up_exact_values(query, loose):
    assert looser(query) == loose


def test_a_bare_id_is_one_term_without_a_field():
    ids = ["8", "repeat:nightly:17", UUID]
    assert list(map(bare_id, [*ids, ' "a b" '])) == [*ids, "a b"]
    assert set(map(bare_id, ["8 9", "-8", "id:8", "8*", "(8)", '"8', ""])) == {None}


@pytest.mark.parametrize("text", ["a", "", "a b", 'say "hi"\\', ">5", "x*", "(", "OR", "é\n“.:"])
def test_a_written_term_means_its_value(text):
    assert parse(term(path("data", [text, 0]), text)) == AtPath("data", (text, "0"), "exact", text)
    assert parse(term("queue", text, exclude=True)).term == OneOf("queue", (text,))


def test_a_further_term_applies_to_the_whole_query():
    assert narrowed("a OR b", term("data.ok", True)) == "(a OR b) data.ok:true"
    assert [narrowed(query, "c") for query in ("a (b OR d)", None)] == ["a (b OR d) c", "c"]


def test_a_failure_is_unresolved_until_a_retry_completes(db):
    job = {"created_at": NOW - 50, "last_error": "Down"}
    store.commit(db, Batch([finish(id, NOW, state="Failed", **job) for id in "ab"]))
    store.commit(db, Batch([finish("a", NOW + 9, attempts=2, **job)]))
    assert found(db, "is:unresolved") == {"b"}


def test_an_attempt_is_found_by_its_own_error_and_by_its_job(db):
    done = finish("done", NOW, attempts=2, data={"customer": 42})
    job = unfinished("open", "retrying", NOW, attempts=1, data={"customer": 420})
    tries = [attempt(done, 1, NOW - 9, "Quota"), attempt(job, 1, NOW, "Refused")]
    store.commit(db, Batch([done], changes=[job], attempts=tries))
    assert found(db, "data.customer:42 quota", ATTEMPTS) == {"done"}
    assert found(db, "state:retrying", ATTEMPTS) == {"open"}
    assert found(db, "state:retrying data.customer:420", UNFINISHED) == {"open"}


@pytest.mark.parametrize(
    "query",
    ["-tenant", "-(tenant OR queue:b)", "-ten*", " OR ".join(f"id:x{n}" for n in range(190))],
    ids=range(4),
)
def test_no_row_is_read_where_an_index_decides(db, query):
    store.commit(db, Batch([finish(n, NOW + n, data={"tenant": n}) for n in range(300)]))
    statements = []
    db.set_trace_callback(statements.append)
    assert found(db, query) == set()
    assert not [sql for sql in statements if "job_details" in sql or "jobs_text" in sql]


def test_a_search_that_reads_every_row_ends_early_only_by_saying_where(db):
    store.commit(db, Batch([finish(n, NOW + n, data={"n": n}) for n in range(600)]))
    budget = Budget(1, count().__next__)  # It lasts until the search next looks at the time.
    assert not list(search.matches(db, JOBS, parse("-data.n:>0"), 10, budget=budget))
    assert NOW < budget.stop.time_ms < NOW + 600
    assert found(db, "-data.n:>0") == {"0"}


def test_a_rare_condition_skips_the_rows_of_a_common_word(db, monkeypatch):
    monkeypatch.setattr(search, "_BEAT", 3)
    jobs = [finish(n, NOW + n, data={"tenant": n}, wait_ms=n % 150) for n in range(300)]
    store.commit(db, Batch(jobs))
    statements = []
    db.set_trace_callback(statements.append)
    assert found(db, "tenant wait:7") == {"7", "157"}
    assert any("wait_ms" in sql and "jobs_fts" not in sql for sql in statements)


@pytest.mark.parametrize(
    "query",
    ["-data.a.n:*", "data.a.n:>1000", "-data.a.n:<1000", "-data.a.kind:x", "-result.ok:true"],
)
def test_sqlite_rules_out_plain_payloads_without_python(db, query, monkeypatch):
    jobs = [
        finish(n, NOW, data={"a": {"n": n, "kind": "x"}}, result='{"ok":true}') for n in range(9)
    ]
    store.commit(db, Batch(jobs))
    monkeypatch.delattr(payloads, "decode")
    assert found(db, query) == set()


def test_sql_judges_a_comparison_as_python_does(db):
    values = [0, 5, 5.000000001, -7, 1e300, "7", "-7", "7x", "x", "", None, True, [], [1, 9], ["9"]]
    shapes = [
        *({"a": {"n": value}} for value in values),
        *({"a": [{"n": 1}, {"n": value}]} for value in values),
        *({"a": json.dumps({"n": value})} for value in values),
        *({"a": [{}], "b": {"n": value}} for value in values),
    ]
    store.commit(db, Batch([finish(n, NOW + n, data=data) for n, data in enumerate(shapes)]))
    for sign, bound in product((">", ">=", "<", "<="), ("0", "5", "-7", "9" * 99)):
        holds = path_test(parse(query := f"data.a.n:{sign}{bound}"))
        wanted = {str(n) for n, d in enumerate(shapes) if holds(payloads.decode(json.dumps(d)))}
        assert found(db, query) == wanted, query
        assert found(db, f"-{query}") == set(map(str, range(len(shapes)))) - wanted, query
