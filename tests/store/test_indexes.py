"""Dropping deleted words from a search index, in whatever shape merges have left it."""

from contextlib import closing
from pathlib import Path

import pytest

from collector.store import indexes
from collector.store.database import open_for_writing, transaction
from collector.store.write import rows
from tests.support.history import finish


@pytest.mark.parametrize("kept_words", [0, 3000])
def test_no_deleted_word_outlives_drop_deleted(tmp_path, monkeypatch, kept_words):
    monkeypatch.setattr(indexes, "_PAGES_PER_WRITE", 10)  # So the larger index is not made anew.
    with closing(open_for_writing(tmp_path / "history.db")) as db:
        db.execute("pragma synchronous = off")

        def add(id, data):
            with transaction(db):
                rows.add(db, [finish(id, data=data)])

        def delete(id):
            (seq,) = db.execute("select seq from jobs where id = ?", (id,)).fetchone()
            with transaction(db):
                rows.delete(db, [seq])

        add("kept", [f"kept{n}" for n in range(kept_words)])
        add("first", [f"first{n}" for n in range(3000)])
        for n in range(3):  # Each merge adds a level.
            add(f"other{n}", [])
            list(indexes.JOBS.merge(db))
        delete("first")
        # The other segments sink to the level of one that is larger.
        add("holder", ["zqxleaked", *(f"held{n}" for n in range(10_000))])
        delete("holder")
        list(indexes.JOBS.drop_deleted(db))
        blocks = b"".join(block for (block,) in db.execute("select block from jobs_fts_data"))
        assert b"qxleaked" not in blocks
        db.execute("insert into jobs_fts (jobs_fts, rank) values ('integrity-check', 1)")


def test_an_index_survives_any_number_of_merges():
    with closing(open_for_writing(Path(":memory:"))) as db:
        for n in range(1100):
            with transaction(db):
                rows.add(db, [finish(n, data=[f"word{n}" for n in range(0 if n else 1500)])])
            list(indexes.JOBS.merge(db))
        assert db.execute("select count(*) from jobs_fts('word7')").fetchone()[0] == 1
