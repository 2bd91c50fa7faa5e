import pytest

from collector.history.database import open_for_writing


@pytest.fixture
def db(tmp_path):
    connection = open_for_writing(tmp_path / "history.db")
    yield connection
    connection.close()
