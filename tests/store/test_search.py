"""Search finds what a person would paste, and every plan agrees with a plain scan."""

import json
import random
from contextlib import closing
from itertools import count
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from collector.model.record import Batch
from collector.query.filters import FilterError, Filters, parse_filters
from collector.query.text import tokens
from collector.query.tree import all_terms
from collector.query.words import parse_words
from collector.store.database import open_for_writing
from collector.store.search import prefixes, search
from collector.store.search.compiler import match_expression
from collector.store.write import store
from tests.support.history import finish

START = 1_767_225_600_000
UUID = "9b1deb4d-3b7d-4bad-9bdd-2b0d7b3dcb6d"
PAYLOADS = {
    "email": '{"to":"Ana.Silva+tag@example.com"}',
    "uuid": f'{{"order":"{UUID}"}}',
    "customer": '{"customer":"cus_1317"}',
    "url": '{"hook":"https://shop.example.org/v2/hooks?id=77&x=y"}',
    "newline": '{"body":"Dear you,\\nparcel\\tlost"}',
    "raw-accent": '{"item":"Crème brûlée"}',
    "escaped-accent": '{"item":"Cr\\u00e8me fra\\u00eeche"}',
    "combining-accent": '{"item":"Cre\\u0300me anglaise"}',
    "chinese": '{"note":"请把订单发送到北京市朝阳区"}',
    "japanese": json.dumps({"note": "ご注文の商品を発送しました"}),
    "nested": json.dumps({"body": json.dumps({"text": "first\nsecond Zoë"})}),
    "windows": json.dumps({"path": "C:\\new\\table"}),
    "german": '{"street":"Große Straße", "city":"Łódź"}',
    "surrogate": '{"text":"half \\ud800 way \\u0000 on \\ud83d\\udce6"}',
}


def ids(db, limit=1000, **parameters):
    found = search.newest(db, parse_filters(parameters), limit)
    return [db.execute("select id from jobs where seq = ?", (seq,)).fetchone()[0] for seq in found]


@pytest.fixture(scope="module")
def pasted(tmp_path_factory):
    db = open_for_writing(tmp_path_factory.mktemp("search") / "history.db")
    records = [finish(key, START + n, data=text) for n, (key, text) in enumerate(PAYLOADS.items())]
    records.append(finish("failure", START - 1, name="sync-job1", last_error="Délai dépassé"))
    store.commit(db, Batch(records))
    return db


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("ana.silva+tag@example.com", {"email"}),
        ("ANA.SIL", {"email"}),
        (UUID.upper(), {"uuid"}),
        (UUID[:11], {"uuid"}),
        ("cus_1317", {"customer"}),
        ("cus_1318", set()),
        ("https://shop.example.org/v2/hooks?id=77&x=y", {"url"}),
        ("parcel lost", {"newline"}),
        ("nparcel", set()),
        ("creme", {"raw-accent", "escaped-accent", "combining-accent"}),
        ("CRÈME fraiche", {"escaped-accent"}),
        ("Cr\\u00e8me bru", {"raw-accent"}),
        ("北京", {"chinese"}),
        ("京北", set()),
        ("商品", {"japanese"}),
        ("second zoe", {"nested"}),
        ("C:\\new\\table", {"windows"}),
        ("grosse strasse lodz", {"german"}),
        ("half way 📦", {"surrogate"}),
        ("sync-job1 delai", {"failure"}),
        ('"dear you"', {"newline"}),
        ('"you dear"', set()),
        ('"dear yo"', set()),
        ("“dear you”", {"newline"}),
        ('"failure sync"', set()),
        ("parcel OR creme", set()),
        ("parcel -- *", {"newline"}),
        ("!!!", set()),
        ("§clean", set()),
    ],
)
def test_finds_what_a_person_would_paste(pasted, query, expected):
    assert set(ids(pasted, q=query)) == expected


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.text(st.one_of(st.sampled_from("\"'*:^()-+{}\\\0 ¶§aAND"), st.characters())))
def test_no_query_is_a_syntax_error_and_both_forms_agree(pasted, query):
    filters = parse_filters({"q": query})
    plain = pasted.execute(
        "select rowid from jobs_fts where jobs_fts match ? order by rowid desc",
        (match_expression(filters.q or ""),),
    )
    if filters.q is not None:
        assert search.newest(pasted, filters, 100) == [seq for (seq,) in plain]


@pytest.fixture(scope="module")
def reused():
    with closing(open_for_writing(Path(":memory:"))) as db:
        yield db, count(1)


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.text(min_size=1, max_size=40), st.booleans())
def test_any_text_in_a_payload_finds_its_job(reused, text, escaped):
    query = parse_filters({"q": text}).q
    if query and tokens(query) and "\\" not in text:
        db, numbers = reused
        at = START + next(numbers)
        data = json.dumps({"text": text}, ensure_ascii=escaped)
        store.commit(db, Batch([finish("1", at, data=data)]))
        assert ids(db, q=text, since_ms=str(at)) == ["1"]


def matches(record, filters):
    fields = [record.id, record.name, record.data, record.trace_id, record.last_error]

    def has(phrase):
        *leading, last = phrase.tokens
        return any(
            words[at : at + len(leading)] == leading
            and (word.startswith(last) if phrase.is_prefix else word == last)
            for words in map(tokens, fields)
            for at, word in enumerate(words[len(leading) :])
        )

    errored = bool(record.last_error) or record.attempts > 1 or record.state == "Failed"
    return (
        record.queue in (filters.queue or [record.queue])
        and record.name in (filters.name or [record.name])
        and filters.state in (None, record.state)
        and filters.errored in (None, errored)
        and filters.stalled in (None, record.stalls > 0)
        and filters.trace_id in (None, record.trace_id)
        and (filters.since_ms or 0) <= record.finished_at < (filters.until_ms or 2**53)
        and (filters.min_duration_ms is None or record.duration_ms >= filters.min_duration_ms)
        and (not filters.q or all(has(term.phrase) for term in all_terms(parse_words(filters.q))))
    )


@pytest.mark.parametrize(
    ("spellings", "cheap", "scan"), [(16, 20_000, 6000), (2, 20_000, 6000), (2, 5, 6000), (2, 5, 7)]
)
def test_every_plan_equals_a_plain_scan(db, monkeypatch, spellings, cheap, scan):
    # Small thresholds send a small history down the paths of a large one.
    monkeypatch.setattr(prefixes, "_MAX_SPELLINGS", spellings)
    monkeypatch.setattr(prefixes, "_CHEAP_MATCHES", cheap)
    monkeypatch.setattr(search, "_SCAN_ROWS", scan)
    chance = random.Random(7)
    records = [
        finish(
            n,
            START + n * 10,
            queue=chance.choice(["a", "A", "a b"]),
            name=chance.choice(["send", "sendmail", ""]),
            state=chance.choice(["Completed", "Completed", "Failed"]),
            attempts=chance.choice([1, 1, 2]),
            stalls=chance.choice([0, 0, 2]),
            duration_ms=int(chance.lognormvariate(4, 2)),
            trace_id=chance.choice([str(n), "flow-1", "flow-12"]),
            data={"user": f"user{chance.randrange(150)}", "ref": f"cus_{chance.randrange(30)}"},
        )
        for n in range(300)
    ]
    store.commit(db, Batch(chance.sample(records, len(records))))
    options = {
        "q": ["user1", "u", "cus_1", "cus_1 user2", '"cus_1"', "send", "flow-1", "1", "ser"],
        "queue": [("a",), ("A", "a b")],
        "name": [("send",), ("",)],
        "state": ["Completed", "Failed"],
        "errored": [True, False],
        "stalled": [True, False],
        "trace_id": ["flow-1", "17"],
        "min_duration_ms": [0, 7, 55, 100, 1234],
        "since_ms": [START + 1000],
        "until_ms": [START + 2000],
    }
    for _ in range(120):
        names = {"q", *chance.sample(list(options), chance.randrange(3))} - {chance.choice("qxyz")}
        filters = Filters(**{name: chance.choice(options[name]) for name in sorted(names)})
        expected = [r.finished_at for r in reversed(records) if matches(r, filters)]
        first = search.newest(db, filters, 20)
        rest = search.newest(db, filters, 1000, before=first[-1]) if first else []
        assert [seq >> 10 for seq in first + rest] == expected, filters


@pytest.mark.parametrize("parameters", [{}, {"q": "creme", "queue": "emails"}, {"errored": "1"}])
def test_a_page_is_read_in_key_order_without_sorting(pasted, parameters):
    statements = []
    pasted.set_trace_callback(statements.append)
    ids(pasted, **parameters)
    pasted.set_trace_callback(None)
    (page,) = [sql for sql in statements if "seq < " in sql]
    plan = [row[3] for row in pasted.execute(f"explain query plan {page}")]
    assert len(plan) == 1
    assert "VIRTUAL TABLE INDEX" in plan[0] or "USING INTEGER PRIMARY KEY" in plan[0]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("emails", ("emails",)),
        (["a", "b", "a"], ("a", "b")),
        ('["a,b", "All", ".*"]', ("a,b", "All", ".*")),
        ("{a,b}", ("a", "b", "{a,b}")),
        ("{tag}", ("{tag}",)),
        ("[odd", ("[odd",)),
        *((everything, None) for everything in ("", " ", ".*", "All", "[]")),
    ],
)
def test_queue_filter_spellings(given, expected):
    assert parse_filters({"queue": given}).queue == expected


def test_one_instance_may_come_in_braces():
    assert parse_filters({"instance": "{eu}"}).instance == ("{eu}", "eu")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("state", "done"),
        ("since_ms", "yesterday"),
        ("errored", "maybe"),
        ("until_ms", "1767225600"),
        ("q", "x" * 2001),
    ],
)
def test_a_malformed_filter_is_named(name, value):
    with pytest.raises(FilterError, match=f"^{name} takes"):
        parse_filters({name: value})


@pytest.mark.parametrize(
    ("text", "found", "is_looked_up"), [("ord_1", 5, False), ("ord_3", 0, True)]
)
def test_a_common_prefix_is_looked_up_only_if_a_sample_lacks_it(
    db, monkeypatch, text, found, is_looked_up
):
    monkeypatch.setattr(prefixes, "_CHEAP_MATCHES", 5)
    monkeypatch.setattr(search, "_SCAN_ROWS", 20)
    monkeypatch.setattr(search, "_BEAT", 7)
    # Order numbers passed 2000 some time ago.
    orders = ({"id": f"ord_{1800 + n}", "box": 3000 + n} for n in range(260))
    store.commit(
        db, Batch([finish(f"a{n}", START + n, data=data) for n, data in enumerate(orders)])
    )
    statements = []
    db.set_trace_callback(statements.append)

    assert len(search.newest(db, Filters(q=text), 5)) == found
    assert any(f'"ord {text[-1]}"*' in sql for sql in statements) == is_looked_up
