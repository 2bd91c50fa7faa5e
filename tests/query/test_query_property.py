"""Generated queries select the same rows as a plain evaluation. tests/fleet/ asks ClickHouse."""

from contextlib import closing
from functools import partial

import pytest

from collector.store.database import open_for_writing
from collector.store.search import candidates, prefixes, search
from collector.store.search.searched_tables import ATTEMPTS, JOBS, UNFINISHED
from tests.support.generated_queries import check_generated_queries, seed_jobs


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    path = tmp_path_factory.mktemp("property") / "history.db"
    rows = seed_jobs(path)
    with closing(open_for_writing(path)) as db:
        yield db, rows


@pytest.mark.parametrize("table", [JOBS, UNFINISHED, ATTEMPTS], ids=lambda table: table.name)
@pytest.mark.parametrize("is_large", [False, True], ids=["small", "as if large"])
def test_generated_queries_select_what_plain_python_selects(history, table, is_large, monkeypatch):
    if is_large:  # Prefixes are then common, and the newest rows and the lookups soon run out.
        monkeypatch.setattr(prefixes, "_MAX_SPELLINGS", 0)
        monkeypatch.setattr(prefixes, "_CHEAP_MATCHES", 3)
        monkeypatch.setattr(candidates, "_MANY", 20)
        monkeypatch.setattr(search, "_SCAN_ROWS", 7)
        monkeypatch.setattr(search, "_FEW_CANDIDATES", 2)
        monkeypatch.setattr(search, "_BEAT", 7)
        monkeypatch.setattr(search, "_PATIENCE", 0.5)
    db, rows = history
    matches = partial(search.matches, db, table)
    check_generated_queries(rows[table.name], matches, f"{table.name} {is_large}", 150)
