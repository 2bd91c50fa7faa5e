"""Fixtures that start real servers and end them with the test.

For a wider scope, use the classes of tests.support as context managers.
"""

import contextlib
import gc
import shlex
import signal

import pytest

pytest.register_assert_rewrite("tests.support", "tests.grafana.checks", "tests.helm.pod")

from tests.support import BullMQ, Console, Hoofprint, Process, RedisServer  # noqa: E402
from tests.support.browser import _chromium, browser, context, page  # noqa: E402, F401
from tests.support.history import make_history, open_history  # noqa: E402

_LOG_TAIL_CHARACTERS = 6000
# These take the longest. They start first, so that no process is left with one at the end.
_SLOWEST = (
    "cli/test_demo.py",
    "service/faults/",
    "fleet/",
    "console/",
    "grafana/test_against_the_demo.py",
    "test_wheel.py",
    "helm/",
    "sources/postgres/",
    "incidents/",
    "service/",
    "sources/",
    "api/",
    "frozen/",
    "store/",
    "cli/",
    "test_benchmarks.py",
)

Hoofprint.may_fork = True
# A script's `make test &` ignores SIGINT, and the programs that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def cleanup():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def db(tmp_path):
    """An empty history file."""
    with contextlib.closing(open_history(tmp_path / "history.db")) as connection:
        yield connection


@pytest.fixture
def start_redis(cleanup, tmp_path_factory):
    """Start a RedisServer: `start_redis("--maxmemory", "10mb", binary="valkey")`."""

    def start(*config, **options):
        server = RedisServer(tmp_path_factory.mktemp("redis"), *config, **options)
        return cleanup.enter_context(server)

    return start


@pytest.fixture
def redis_server(start_redis):
    return start_redis()


@pytest.fixture
def start_bullmq(cleanup):
    """Start a BullMQ: `start_bullmq(server, version="6", prefix="shop")`."""
    return lambda *arguments, **options: cleanup.enter_context(BullMQ(*arguments, **options))


@pytest.fixture
def bullmq(start_bullmq, redis_server):
    """The newest BullMQ 5 on `redis_server`."""
    return start_bullmq(redis_server)


@pytest.fixture
def make_hoofprint(cleanup, tmp_path):
    """Make a Hoofprint without starting it. All those of one test share a history file."""

    def make(*arguments, **settings):
        hoofprint = Hoofprint(tmp_path, *arguments, **settings)
        cleanup.callback(hoofprint.close)
        return hoofprint

    return make


@pytest.fixture
def start_console(cleanup, tmp_path):
    """Start a Console, on the history file of the test's Hoofprints."""
    return lambda *flags, **settings: cleanup.enter_context(Console(tmp_path, *flags, **settings))


@pytest.fixture
def start_hoofprint(make_hoofprint, request):
    """Start a Hoofprint, on `redis_server` unless a setting says where Redis is."""

    def start(*arguments, **settings):
        if not settings.keys() & {"REDIS_URL", "REDIS_ADDR", "REDIS_SENTINEL_ADDRS"}:
            settings["REDIS_URL"] = request.getfixturevalue("redis_server").url
        hoofprint = make_hoofprint(*arguments, **settings)
        # Migrating is a fifth of a collector's start. `run` still makes its own file.
        if arguments == ("collect",) and not settings.keys() & {"STORE_DB_PATH", "STORE_ENABLED"}:
            make_history(hoofprint.db_path)
        return hoofprint.start()

    return start


@pytest.fixture
def hoofprint(start_hoofprint):
    """`hoofprint run` on `redis_server`."""
    return start_hoofprint()


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    def rank(item):
        places = (n for n, path in enumerate(_SLOWEST) if item.nodeid.startswith(f"tests/{path}"))
        return next(places, len(_SLOWEST))

    items.sort(key=rank)


def pytest_collection_finish():
    """Or every full garbage collection would walk all the tests and the libraries they import."""
    gc.freeze()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.failed:
        for process in Process.recent:
            with contextlib.suppress(FileNotFoundError):
                title = f"Log of {shlex.join(process.command)[:200]}"
                report.sections.append((title, process.log[-_LOG_TAIL_CHARACTERS:]))
    if report.when == "teardown":
        Process.recent[:] = [process for process in Process.recent if process.running]
    return report
