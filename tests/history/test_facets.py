"""Facets and hints, compared with counting in plain Python."""

import json
from collections import Counter
from contextlib import closing

import pytest

from collector.core.clock import HOUR, now_ms
from collector.history.tallies import path_hints
from collector.query import query_text
from collector.query.filters import FilterError, Filters
from collector.query.parser import parse
from collector.query.tree import Compare
from collector.redaction.cutting import cut_json
from collector.store.database import open_for_reading
from collector.store.read import facets as sqlite_facets
from tests.history.trials import reader_of
from tests.support.history import finish, seed

START = now_ms() - 5 * HOUR
ODD = [42, "42", 42.0, 2**70, None, True, "", "a b", ["x", "x", "y"], {"inner": 1}, "\ud800"]
RECORDS = [
    finish(
        n,
        START + n * 9001,
        name="rare" if n < 7 else ("send", "sync")[n % 2],
        worker=f"pod-{n % 3}",
        duration_ms=n,
        data={"word": "invoice", "customer": {"id": n % 40, "tier": "Gold" if n % 5 else "tin"}},
        result=f'{{"status":"{"sent" if n % 4 else "held"}"}}',
    )
    for n in range(1307)
]


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    path = tmp_path_factory.mktemp("facets") / "history.db"
    odd = [finish(n, START - 1 - n, queue="odd", data={"a.b": v}) for n, v in enumerate(ODD[:-1])]
    odd += [finish("lone", START - 50, queue="odd", data={"lone": ODD[-1]})]
    odd += [finish("bare", START - 99, queue="odd", data="", payload="missed")]
    seed(path, RECORDS + odd)
    with closing(open_for_reading(path)) as db:
        yield reader_of(db)


def counts(facet):
    return {row["value"]: row["count"] for row in facet.rows}


@pytest.mark.parametrize("filters", [Filters(q="invoice"), Filters(queue=("emails",))])
def test_counts_are_exact_beyond_a_thousand_matches(reader, filters):
    fields = ["name", "worker", "data.customer.tier", "result.status"]
    facets = reader.facets.count(filters, fields, 10, seconds=5)
    assert list(map(counts, facets.values())) == [
        {"send": 650, "sync": 650, "rare": 7},
        Counter(record.worker for record in RECORDS),
        {"Gold": 1045, "tin": 262},
        {"sent": 980, "held": 327},
    ]
    assert {(f.matches, f.counted, f.sampled, f.note) for f in facets.values()} == {
        (1307, 1307, False, "")
    }


def test_totals_need_no_time_and_heed_the_range_to_the_millisecond(reader):
    filters = Filters(since_ms=RECORDS[5].finished_at, until_ms=RECORDS[1200].finished_at)
    facet = reader.facets.count(filters, ["name"], 10, seconds=0)["name"]
    assert (counts(facet), facet.sampled) == (Counter(r.name for r in RECORDS[5:1200]), False)


def test_a_sample_says_so_and_keeps_every_name(reader, monkeypatch):
    monkeypatch.setattr(sqlite_facets, "_FINDING", 0)
    facet = reader.facets.count(Filters(q="invoice"), ["name"], 10)["name"]
    assert (facet.sampled, facet.matches, counts(facet)["rare"]) == (True, None, 1)
    assert "newest matches" in facet.note
    later = Compare("duration_ms", "gt", 6)
    facet = reader.facets.count(Filters(q="invoice"), ["name"], 10, also=later, seconds=5)["name"]
    assert counts(facet).keys() == {"send", "sync"}
    facet = reader.facets.count(Filters(q="invoice"), ["name"], 10, seconds=0)["name"]
    assert (counts(facet)["rare"], facet.sampled) == (0, True)


def test_a_sample_of_payloads_knows_the_number_of_matches(reader, monkeypatch):
    monkeypatch.setattr(sqlite_facets, "_READING", 0)
    facet = reader.facets.count(Filters(q="invoice"), ["data.word"], 10)["data.word"]
    assert counts(facet) == {"invoice": facet.counted}
    assert facet.note == f"Counted in a sample of {facet.counted} of 1,307 matches."


def test_each_value_has_as_many_jobs_as_its_term_finds(reader):
    field = 'data."a.b"'
    facet = reader.facets.count(Filters(queue=("odd",)), [field], 20)[field]
    assert counts(facet).keys() == {"42", str(2**70), "null", "true", "", "a b", "x", "y"}
    for value, count in counts(facet).items():
        found = reader.finishes.keys(parse(query_text.term(field, value)), 99)
        assert len(found) == count, value
    assert counts(reader.facets.count(Filters(), ["data.lone"], 9)["data.lone"]) == {"\ufffd": 1}


def test_pages_hold_each_value_once(reader):
    field = "data.customer.id"
    pages = [reader.facets.count(Filters(), [field], 20, offset)[field] for offset in (0, 20)]
    assert [page.has_more for page in pages] == [True, False]
    assert counts(pages[0]) | counts(pages[1]) == Counter(str(n % 40) for n in range(1307))


@pytest.mark.parametrize(
    "field", ["tenant", "data", "data.", "seq; --", "data.a:1 data.b", "", '"']
)
def test_an_unknown_field_is_refused_with_the_choices(reader, field):
    with pytest.raises(FilterError, match=r"field takes a path such as data\.customer\.id"):
        reader.facets.count(Filters(), [field], 10)


def test_a_cut_payload_hints_at_its_own_paths_alone():
    cut = json.loads(cut_json({"tenant": "acme", "pdf": "x" * 900}, 400, 999))
    withheld = {"_hoofprint": "withheld", "bytes": 9, "reason": "too deep"}
    hints = path_hints([{"data": cut, "result": withheld}], "", 9)
    assert [hint.text for hint in hints] == ["data.pdf", "data.tenant"]


def test_hints_complete_paths_and_values(reader):
    def texts(hints):
        return [hint.text for hint in hints]

    hints, anything = reader.facets, Filters(query="half typed (")
    assert texts(hints.paths(anything, "data.cu", 9)) == ["data.customer.id", "data.customer.tier"]
    assert texts(hints.paths(anything, "STAT", 9)) == ["result.status"]
    assert 'data."a.b".inner' in texts(hints.paths(Filters(queue=("odd",)), "", 9))
    assert texts(hints.values(anything, "data.customer.tier", "g", 9)) == ["Gold"]
    assert texts(hints.values(anything, "worker", "pod-1", 9)) == ["pod-1"]
    assert hints.values(anything, "name", "r", 9) == [("rare", 7)]
