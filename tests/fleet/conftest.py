import pytest

from tests.support.clickhouse import FaultyEngine, Fleet

# These put the same questions to the same engine as the others, but through whole processes.
ONLY_ON_THE_NEWEST = (
    *("chart", "console", "dashboards", "demo", "grants", "links", "postgres", "ship_command"),
)
_REUSED = []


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
    _REUSED.append(Fleet(engine))
    return _REUSED[0]


@pytest.hookimpl(trylast=True)  # After the fixtures, which end the faults of a test.
def pytest_runtest_teardown(item, nextitem):
    """Idle tables would take half a percent of a core for the rest of the suite."""
    if _REUSED and nextitem and nextitem.path.parent != item.path.parent:
        _REUSED[0].drop()


@pytest.fixture
def fleet(reused_fleet):
    """No rows, but perhaps an earlier test's tables, since making them takes most of a test."""
    yield reused_fleet
    reused_fleet.empty()
