"""The reader's searches, asked directly and compared with plain SQL."""

import math
import random
from contextlib import closing
from itertools import count

import pytest
from datasette.filters import Filters as DatasetteFilters

from collector.core.clock import HOUR, now_ms
from collector.history.budget import Budget
from collector.history.finishes import WINDOW_SIZE
from collector.query.filters import Filters
from collector.query.search import from_filters
from collector.query.tree import AllOf, Compare, OneOf
from collector.store.database import open_for_reading
from collector.store.read import sqlite_history
from collector.store.read.connection import Connection
from collector.store.search import prefixes
from datasette_plugins.console.parts.page_url import PageUrl
from datasette_plugins.console.search.search import parse_search
from tests.support.history import finish, seed

START = now_ms() - HOUR


@pytest.fixture(scope="module")
def db(tmp_path_factory):
    path = tmp_path_factory.mktemp("windows") / "history.db"
    chance = random.Random(1)
    records = [
        finish(
            n,
            START + n * chance.choice([1, 1, 50]),
            duration_ms=chance.choice([None, 5, 5, chance.randrange(3000)]),
            stalls=n % 7 == 0,
            worker=chance.choice(['["a", "b"]', '["b"]', "[]"]),
            wait_ms=chance.randrange(10),
            data={"order": f"ord_{chance.randrange(3000)}"},
        )
        for n in range(4000)
    ]
    seed(path, records)
    with closing(open_for_reading(path)) as connection:
        yield connection


@pytest.fixture(scope="module")
def reader(db):
    return sqlite_history(Connection(db))


def words_and(words, *terms):
    return AllOf((from_filters(Filters(q=words)), *terms))


SEARCHES = [
    (AllOf(), "true"),
    (words_and("ord_1"), "data like '%ord_1%'"),
    (Compare("wait_ms", "gt", 2), "wait_ms > 2"),
    (words_and("ord_2", OneOf("wait_ms", (2, 3))), "data like '%ord_2%' and wait_ms in (2, 3)"),
    (words_and("order", Compare("wait_ms", "lt", 8)), "wait_ms < 8"),
    (words_and("ord_1", OneOf("stalled", (False,))), "data like '%ord_1%' and not stalls"),
]


def expected(db, where, order="seq desc", values=()):
    sql = f"select seq from job_records as jobs where {where} order by {order}"
    return [seq for (seq,) in db.execute(sql, values)]


@pytest.mark.parametrize(("query", "where"), SEARCHES)
def test_a_partial_window_is_the_newest_with_none_left_out(db, reader, monkeypatch, query, where):
    monkeypatch.setattr(prefixes, "_CHEAP_MATCHES", 5)
    whole = reader.finishes.newest_window(query, None, math.inf)
    assert (whole.keys, whole.is_partial) == (expected(db, where)[:WINDOW_SIZE], False)
    hurried = reader.finishes.newest_window(query, None, -1)
    assert hurried.is_partial
    assert hurried.keys == whole.keys[: len(hurried.keys)]


@pytest.mark.parametrize(
    "query",
    [
        *(query for query, _ in SEARCHES),
        *(
            from_filters(Filters(query=text))
            for text in ("-data.order:ord_1*", "data.order:ord_1*")
        ),
        from_filters(Filters(query="ord_2 wait:>7 -data.order:ord_21*")),
    ],
)
def test_going_on_from_each_stop_finds_every_match_once(reader, monkeypatch, query):
    monkeypatch.setattr(prefixes, "_CHEAP_MATCHES", 5)
    budget = Budget(1, count().__next__)  # It lasts until the search next looks at the time.
    found, stops = reader.finishes.keys(query, 9999, None, budget), 0
    while budget.stop:
        before, budget = budget.stop.key, Budget(1 if stops % 2 else -1, count().__next__)
        found += reader.finishes.keys(query, 9999, before, budget)
        stops += 1
    assert stops and found == reader.finishes.keys(query, 9999) != []


@pytest.mark.parametrize(("query", "where"), SEARCHES)
def test_the_slowest_are_the_slowest_of_all_matches(db, reader, query, where):
    found = reader.finishes.slowest_window(query, math.inf)
    ranked = expected(db, where, "duration_ms desc, seq desc")
    assert set(found.keys) == set(ranked if found.covers == "all" else ranked[:200])


OPERATORS = ("exact", "in", "gt", "gte", "lt", "lte", "like", "glob", "isnull")


@pytest.mark.parametrize("operator", OPERATORS)
def test_a_column_filter_selects_what_it_does_in_datasette(db, reader, operator):
    cases = [("duration_ms", "5"), ("duration_ms", "5, 7"), ("id", "012"), ("id", "1%")]
    cases += [("errored", "0"), ("state", "Completed"), ("queue", "emails,"), ("worker", "[]")]
    cases += [("id", '["1", 2]'), ("finished_at", str(START + 99))]
    for column, text in [("worker", "a")] if "array" in operator else cases:
        pair = (f"{column}__{operator}", text)
        [condition], values = DatasetteFilters([pair]).build_where_clauses("jobs")
        found = reader.finishes.keys(parse_search(reader, PageUrl("", (pair,))), 5000)
        assert found == expected(db, condition, values=values), pair


def test_the_reader_takes_a_time_as_it_is(reader):
    """As the text of a URL, these would be an age and a refused number of seconds."""
    assert reader.finishes.search(Filters(since_ms=1000, trace_id="0"), 1).rows
    assert not reader.finishes.search(Filters(until_ms=10**9), 1).rows
