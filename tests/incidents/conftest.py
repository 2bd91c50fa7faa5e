"""A history to replay traffic into, and receivers of notices on loopback."""

import pytest

from tests.incidents.receiver import Receiver
from tests.incidents.replay import Replay


@pytest.fixture
def replay(tmp_path):
    replay = Replay(tmp_path / "history.db")
    yield replay
    replay.db.close()


@pytest.fixture
def start_receiver(cleanup):
    return lambda **options: cleanup.enter_context(Receiver(**options))
