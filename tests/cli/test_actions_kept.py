"""Actions outlast a backup and a salvage, and a purge takes only the text that it names."""

from contextlib import closing

import pytest

from collector.model.action import MUTE, NOTE, Action
from collector.store.database import open_for_reading, open_for_writing
from collector.store.write import actions
from tests.support.history import finish, seed

ANN = "ann.lee@example.com"
TAKEN = [
    Action(NOTE, "bob", "1@1", {"queue": "emails", "text": f'Told "{ANN}"'}, at=1),
    Action(MUTE, "bob", "", {"queue": "ord*", "text": f"Asked for by {ANN}"}, at=2),
    Action(NOTE, "bob", "1@1", {"queue": "emails", "text": f"Told mary-{ANN}"}, at=3),
]


@pytest.fixture(autouse=True)
def history(cli):
    seed(cli.db_path, [finish(1)])
    with closing(open_for_writing(cli.db_path)) as db:
        actions.add(db, *TAKEN)


def texts(path):
    with closing(open_for_reading(path)) as db:
        return [
            text for (text,) in db.execute("select details ->> 'text' from actions order by at")
        ]


@pytest.mark.parametrize("flags", [[], ["--salvage"]])
def test_a_copy_has_them(cli, tmp_path, flags):
    cli("backup", *flags, tmp_path / "copy.db")
    assert texts(tmp_path / "copy.db") == [action.details["text"] for action in TAKEN]


def test_a_purge_erases_notes_and_reasons_within_its_queues(cli):
    cli("purge", "--query", ANN, "--queue", "orders", "--yes")
    assert texts(cli.db_path)[:2] == [f'Told "{ANN}"', "(purged)"]

    cli("purge", "--query", ANN, "--yes")
    assert texts(cli.db_path) == ["(purged)", "(purged)", f"Told mary-{ANN}"]
    stored = b"".join(file.read_bytes() for file in cli.db_path.parent.glob("history.db*"))
    assert b"Asked for by" not in stored
