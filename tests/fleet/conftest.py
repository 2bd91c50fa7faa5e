import pytest

from tests.support.clickhouse import FaultyEngine, Fleet

# These put the same questions to the same engine as the others, but through whole processes.
ONLY_ON_THE_NEWEST = (
    *("chart", "console", "dashboards", "demo", "grants", "links", "postgres", "ship_command"),
)


def pytest_itemcollected(item):
    """A command that a test starts imports the newest engine, whichever the test itself has."""
    module = item.path.stem.removeprefix("test_")
    if "engine" in item.fixturenames and module not in ONLY_ON_THE_NEWEST:
        item.add_marker("each_engine")


@pytest.fixture(scope="session")
def engine(tmp_path_factory):
    """A process can hold only one engine."""
    engine = FaultyEngine(tmp_path_factory.mktemp("clickhouse"))
    yield engine
    engine.close()


@pytest.fixture
def new_fleet(engine):
    """A database that does not exist yet."""
    fleet = Fleet(engine)
    yield fleet
    fleet.drop()


@pytest.fixture(scope="session")
def reused_fleet(engine):
    return Fleet(engine)


@pytest.fixture
def fleet(reused_fleet):
    """No rows, but perhaps an earlier test's tables, since making them takes most of a test."""
    yield reused_fleet
    reused_fleet.empty()
