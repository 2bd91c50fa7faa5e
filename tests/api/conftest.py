"""One seeded history, and consoles on it, open or with credentials, with no Redis to reach."""

import itertools
import json
from contextlib import closing
from types import SimpleNamespace

import httpx
import pytest

from collector.core.clock import HOUR, now_ms
from collector.model.action import DEPLOY, MUTE, Action
from collector.model.record import Gap
from collector.store.database import open_for_writing
from collector.store.write import actions
from tests.api.guarded import locked_server
from tests.support import Console
from tests.support.history import attempt, finish, random_finishes, seed, unfinished
from tests.support.watched import incident, scheduler, seed_watched

START = (now_ms() // HOUR - 7) * HOUR + 123_456
CLIENT_NUMBERS = itertools.count(1)


def _flow(root_queue, root_id, children, at):
    below = {"trace_id": root_id, "root_queue": root_queue, "root_id": root_id}
    below |= {"parent_queue": root_queue, "parent_id": root_id, "execution_depth": 1}
    parts = [finish(f"{root_id}-{n}", at + n, queue="parts", **below) for n in range(children)]
    return [*parts, finish(root_id, at + children, queue=root_queue)]


def _export(number):
    """Those in one format fail."""
    fields = {"name": "export", "data": {"format": "csv"}}
    if number % 8 == 7:
        fields |= {"data": {"format": "xls"}, "state": "Failed", "last_error": "First try failed"}
    return finish(f"x{number}", START + 400 + number, **fields)


def _chosen_finishes():
    return [
        finish("twice", START + 10, state="Failed", last_error="First try failed"),
        finish("twice", START + 20, queue="orders"),
        finish(
            "twice",
            START + 30,
            attempts=2,
            data={"dessert": "Crème brûlée", "url": "https://shop.test/p?id=9", "note": "a\nbreak"},
            result='{"sent":true}',
            stacktrace='["Error: first"]',
            runs=json.dumps([[None, START, START + 5, "failed"], [1, 2, 3, "completed"]]),
            worker="mailer-1",
        ),
        finish("a/b c%2F?é#.json", START + 40),
        finish("bare", START + 50, queue="bare", payload="missed", data="", duration_ms=None),
        finish("kept", START + 60, queue="bare"),
        *(_export(n) for n in range(240)),
        *_flow("orders", "small", 3, START + 100),
        *_flow("orders", "7", 2, START + 200),
        *_flow("emails", "7", 1, START + 300),
    ]


def _incidents():
    return [
        incident("retry_storm", START + 500, closed_at=START + HOUR),
        incident("queue_stuck", START + 2 * HOUR, queue="orders"),
        incident("new_error", START + 3 * HOUR, closed_at=START + 4 * HOUR),
    ]


def _schedulers():
    run = {"id": "repeat:monthly:1", "state": "Failed", "finished_at": START - 960 * HOUR}
    late = {"status": "overdue", "problem": "late", "next_run_at": START - 240 * HOUR}
    return [
        scheduler("gone", status="removed", next_run_at=None, removed_at=START),
        scheduler("hourly", name="sync", pattern=None, every_ms=HOUR),
        scheduler("monthly", [run | {"duration_ms": 5}], queue="orders", tz="Europe/Oslo", **late),
    ]


@pytest.fixture(scope="session")
def history(tmp_path_factory):
    path = tmp_path_factory.mktemp("history") / "history.db"
    records = random_finishes(1500, START) + _chosen_finishes()
    gaps = [
        Gap("emails", START, START + 1000, "trimmed", 12),
        Gap("orders", START + HOUR, START + 2 * HOUR, "reset", None),
    ]
    again = {"queue": "orders", "attempts": 3, "max_attempts": 9, "due_at": START + HOUR}
    jobs = [unfinished("twice", "retrying", START + 70, trace_id="small", **again)]
    jobs += [unfinished(f"u{n}", since=START + n) for n in range(3)]
    attempts = [attempt(jobs[0], n + 1, START + 80 + n, "", outcome="stalled") for n in range(3)]
    seed(path, records, gaps, recorded_since=START, unfinished=jobs, attempts=attempts)
    seed_watched(path, _incidents(), _schedulers())
    with closing(open_for_writing(path)) as db:
        mute = Action(MUTE, "ann", "", {"queue": "emails", "kind": "backlog"})
        actions.add(db, mute, Action(DEPLOY, "ci", "v1", at=START))
    return SimpleNamespace(path=path, records=records, start=START, make_flow=_flow)


@pytest.fixture(scope="session")
def api(history):
    with Console(history.path.parent) as server:
        yield server


@pytest.fixture
def serve(start_console, history):
    """Start another console, on the seeded history unless a setting names another."""
    return lambda **settings: start_console(**{"STORE_DB_PATH": history.path} | settings)


@pytest.fixture(scope="session")
def locked(history, tmp_path_factory):
    with locked_server(history, tmp_path_factory.mktemp("locked")) as server:
        yield server


@pytest.fixture(scope="session")
def prefixed(history, tmp_path_factory):
    with locked_server(history, tmp_path_factory.mktemp("base"), BASE_URL="ops/jobs") as server:
        yield server


@pytest.fixture
def client(cleanup):
    """A browser or script at an address of its own, so that tests do not share the login limit."""

    def start(url, source=None, **headers):
        headers = {"x-forwarded-for": f"198.51.100.{next(CLIENT_NUMBERS)}"} | headers
        transport = httpx.HTTPTransport(local_address=source, verify=False)
        options = {"timeout": 60, "trust_env": False, "transport": transport}
        return cleanup.enter_context(httpx.Client(base_url=url, headers=headers, **options))

    return start
