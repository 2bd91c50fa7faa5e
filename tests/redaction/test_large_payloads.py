"""A large payload is stored once, and what it holds besides words stays out of the index."""

import base64
import hashlib
import itertools
import json
import random
import sqlite3
from contextlib import closing

import pytest

from benchmarks import large_payloads
from collector.model.record import Batch
from collector.query import text
from collector.query.filters import Filters
from collector.query.parser import parse
from collector.store import indexes
from collector.store.database import bytes_in_use, open_for_writing
from collector.store.search.search import matches, newest
from collector.store.search.searched_tables import JOBS, UNFINISHED
from collector.store.write import rows, store
from tests.support.history import finish, unfinished

NOW = 1_700_000_000_000
FILE = random.Random(1).randbytes(3000)
BASE64 = base64.b64encode(FILE).decode()
FLOATS = [1.0, 2.5e-07, *(n / 997 for n in range(1, 200)), None, 1317]
HASHES = [hashlib.sha256(bytes([n])).hexdigest() for n in range(20)]
ROW = '<tr><td class="cell" style="font-family:Helvetica">Zürich</td></tr>\n'
HTML = (
    f"<html><head><style>\n{'p { margin: 0 } ' * 20} .late {{ color: teal }}</style></head>"
    f'{ROW * 20}<p>Dear <b>Ann</b>, write to <ann@example.com> about ord_77 🎉</p><img alt="logo"'
    f' src="data:image/png;base64,{BASE64}"><a href="https://shop.example/t/tok_91">Track it</a>'
    '<Invoice class="final">if a <b and c> d</Invoice>'
)
LARGE = {
    "html": HTML,
    "file": BASE64,
    "mime": base64.encodebytes(FILE[::-1]).decode(),
    "hashes": "\n".join(HASHES),
    "vector": FLOATS,
    "ids": list(range(5000, 5100)),
    "inner": json.dumps({"vector": FLOATS, "city": "Ghent"}),
    "price": 19.99,
}


@pytest.fixture
def db(tmp_path):
    with closing(open_for_writing(tmp_path / "history.db")) as db:
        yield db


def assert_sound(db):
    for index in indexes.ALL:
        fts = f"{index.table}_fts"
        db.execute(f"insert into {fts} ({fts}, rank) values ('integrity-check', 1)")


@pytest.fixture
def stored(db):
    job = finish("large", NOW, data=LARGE, result=json.dumps({"vector": FLOATS, "pdf": BASE64}))
    store.commit(db, Batch([job, finish("other", NOW)], changes=[unfinished("w", data=LARGE)]))
    return db


def count(db, query, table=JOBS):
    return len(list(matches(db, table, parse(query), 10)))


def test_words_and_ids_are_found_and_layout_is_not(stored):
    words = ["zurich", "ord_77", "ann@example.com", "tok_91", "logo", '"track it"', "🎉", "final"]
    words += ['"b and c"', HASHES[-1], "5099", "ghent", "19.99", "1317", BASE64[:40]]
    late = [text.tokens(each[2000:])[1] for each in (BASE64, LARGE["mime"])]
    omitted = ["helvetica", "teal", "cell", '"dear ann"', str(FLOATS[50]), *late]
    for word, wanted in [*((word, 1) for word in words), *((word, 0) for word in omitted)]:
        assert len(newest(stored, Filters(q=word), 10)) == wanted, word
        assert count(stored, word) == count(stored, word, UNFINISHED) == wanted, word
        assert count(stored, f"-{word}") == 2 - wanted, word


def test_a_field_query_finds_what_the_index_leaves_out(stored):
    values = [FLOATS[50], 1, 1.0, "2.5e-07", "2.5e*", str(FLOATS[50])[:6] + "*", "null", 1317]
    for root, value in itertools.product(("data", "result"), values):
        assert count(stored, f"{root}.vector:{value}") == 1, (root, value)
    assert count(stored, f"data.vector.50:{FLOATS[50]}") == 1
    assert count(stored, "data.vector:0.123456") == 0
    for length in (20, 100, 101, 1500):
        for path, value in (
            ("data.file", BASE64),
            ("result.pdf", BASE64),
            ("data.html", HTML[:12]),
        ):
            assert count(stored, f'{path}:"{value[:length]}"*') == 1, (path, length)


def test_deleting_leaves_the_index_empty(stored):
    assert_sound(stored)
    rows.delete(stored, [seq for (seq,) in stored.execute("select seq from jobs")])
    assert stored.execute("select * from jobs_terms").fetchall() == []


def test_the_words_of_format_2_never_change():
    """Rows are deleted from the index by this text. Another rule needs a new kind of row."""
    samples = (json.dumps(LARGE), json.dumps(LARGE, ensure_ascii=False), '"Crème\\n東京"')
    words = "".join(text.words("1", "Ørder", data, "t", "undefined", "x") for data in samples)
    assert hashlib.sha256(words.encode()).hexdigest()[:16] == "7e7c17adc7ae93f0"


def test_every_python_folds_alike():
    """Unicode 15, and so Python 3.12, brought characters such as U+1FA77."""
    folded = text.fold("".join(map(chr, range(0xE000, 0x20000))))
    assert hashlib.sha256(folded.encode()).hexdigest()[:16] == "9290e3ece99506c7"
    assert text.tokens("a\U0001fa77b ₹ 🎉") == ["a", "b", "🎉"]


@pytest.mark.parametrize("kind", large_payloads.KINDS)
def test_a_payload_is_not_stored_twice(db, kind):
    payloads = list(itertools.islice(large_payloads.payloads(kind), 20))
    before = bytes_in_use(db)
    store.commit(db, Batch([finish(n, NOW + n, data=data) for n, data in enumerate(payloads)]))
    assert bytes_in_use(db) - before < 2 * sum(map(len, payloads))
    assert len(newest(db, Filters(q="ord_1000007 gift"), 10)) == 1


def test_what_is_stored_in_short_reads_back_whole_in_plain_sqlite(db, tmp_path):
    runs = [
        f'[[{NOW - 900},{NOW - 20},{NOW + 7},"completed"]]',
        f'[[null,{NOW - 20},{NOW},"completed"]]',
        f'[[{NOW - 900},{NOW - 20},{NOW},"failed"]]',
        "[]",
    ]
    opts = ['{"attempts":3}', '{"attempts":3}', '{"jobId":"é"}', ""]
    wanted = list(zip(runs, opts, strict=True))
    for at in (NOW, NOW + 10):
        jobs = [finish(at + n, at, runs=r, opts=o, data=LARGE) for n, (r, o) in enumerate(wanted)]
        store.commit(db, Batch(jobs))
    with closing(sqlite3.connect(tmp_path / "history.db")) as plain:
        assert plain.execute("select runs, opts from job_details").fetchall() == wanted * 2
        assert plain.execute("select opts from job_records").fetchone() == (opts[0],)
        assert len(plain.execute("select rowid from jobs_fts('ghent')").fetchall()) == 8
    seqs = [seq for (seq,) in db.execute("select seq from jobs order by seq")]
    rows.delete(db, seqs[:5])
    assert db.execute("select opts, jobs from shared_opts").fetchall() == [(opts[0], 1)]
    rows.delete(db, seqs[5:])
    assert db.execute("select * from shared_opts").fetchall() == []
