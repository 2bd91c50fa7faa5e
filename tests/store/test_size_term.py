"""`size:` in a query."""

import json

import pytest

from collector.core.settings import load
from collector.model.record import Batch
from collector.query.filters import parse_filters
from collector.redaction.privacy import Privacy
from collector.store.search import search
from collector.store.write import store
from tests.support.history import finish


@pytest.mark.parametrize(
    ("query", "expected"),
    [("size:>=4", "cut wide"), ("size:>20kb", "cut"), ("size:<4", "tiny"), ("-size:>0", "missed")],
)
def test_it_compares_the_bytes_that_the_payload_had(db, query, expected):
    cut = finish("cut", data={"_hoofprint": "cut", "bytes": 10**6, "head": ""}, payload="cut")
    others = [
        finish("tiny"),
        finish("wide", data='"é"'),
        finish("missed", data="", payload="missed"),
    ]
    store.commit(db, Batch([cut, *others]))
    seqs = search.newest(db, parse_filters({"query": query}), 10)
    found = (id for seq, id in db.execute("select seq, id from jobs") if seq in seqs)
    assert sorted(found) == expected.split()


@pytest.mark.parametrize("wrap", [lambda value: value, lambda value: [value]])
def test_a_cut_payload_is_found_by_its_size_and_its_small_fields(db, wrap):
    payload = {"file": {"type": "Buffer", "data": [255] * 120_000}, "customerId": "c7", "bytes": 1}
    cleaned = Privacy(load({})).json(json.dumps(wrap(payload)).encode())
    store.commit(db, Batch([finish("cut", data=cleaned.text, payload=cleaned.status)]))
    for query in ("size:>500kb", "data.customerId:c7", "c7"):
        assert len(search.newest(db, parse_filters({"query": query}), 10)) == 1, query
