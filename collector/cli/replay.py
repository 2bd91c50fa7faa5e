"""`hoofprint replay`: run failures again. Nothing else of Hoofprint writes to a queue."""

import json
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing

import click

from collector.cli.filter_flags import with_filters
from collector.cli.options import with_settings
from collector.cli.replayer import Replayer, Step
from collector.cli.terminal import confirm, progress, say
from collector.core import extras
from collector.core.errors import HoofprintError, UsageError
from collector.core.lifetime import stop_on_signals
from collector.core.settings import Settings
from collector.core.wording import counted, show_duration
from collector.history import History
from collector.history.finishes import JobDetail
from collector.model.queues import QueueNames
from collector.model.record import COMPLETED
from collector.query.filters import Filters
from collector.query.parser import parse
from collector.query.search import from_filters
from collector.query.tree import AllOf
from collector.sources.connect import connect
from collector.store.database import open_for_reading, open_for_writing
from collector.store.lock import replay_lock
from collector.store.prefix import recorded_prefix
from collector.store.read import sqlite_history
from collector.store.read.connection import Connection

MAX_JOBS = 100_000
_PLANS = {
    "retried": "Retry {}, which the queue still holds.",
    "added": "Add {} anew from the history.",
    "skipped": "Skip {}.",
}


@click.command()
@with_settings("REDIS_URL", "QUEUE_PREFIX", "STORE_DB_PATH")
@with_filters
@click.option(
    "--rate",
    type=click.FloatRange(0, 10_000, min_open=True),
    default=50,
    metavar="N",
    help="Most jobs a second. Default: 50.",
)
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each job.")
def replay(settings: Settings, filters: Filters, rate: float, yes: bool, as_json: bool) -> None:
    """Run the matching failures again, unless a retry has already resolved them.

    Retries a job that its queue still holds, and adds a removed one anew from the history.
    Shows the plan and asks first. It can be interrupted and run again.
    """
    if filters.state == COMPLETED:
        raise UsageError("Replay runs only failed jobs again. Leave out --state.")
    extras.require("Replay", "replay")
    path = settings.store_db_path
    with ExitStack() as stack:
        history = sqlite_history(Connection(stack.enter_context(closing(open_for_reading(path)))))
        stack.enter_context(replay_lock(path))
        db = stack.enter_context(closing(open_for_writing(path)))
        names = QueueNames(settings, recorded_prefix(path))
        source = stack.enter_context(closing(connect(settings, names)))
        replayer = stack.enter_context(closing(Replayer(db, history, source)))

        keys = _unresolved(history, filters)
        plan = Counter((job["queue"], replayer.plan(job)) for job in _jobs(history, keys))
        runs = sum(jobs for (_, step), jobs in plan.items() if step.outcome != "skipped")
        _show(plan, runs / rate)
        if runs and not yes and not confirm(f"Run {counted(runs, 'job')} again?"):
            raise HoofprintError("Nothing was run again. Answer y, or pass --yes.")

        done: Counter[str] = Counter()
        stop = threading.Event()
        stop_on_signals(stop)  # The job in hand is finished first.
        for job in _jobs(history, keys):
            started = time.monotonic()
            # Without a yes, nothing may run that the plan has not shown.
            step = replayer.run(job) if runs else replayer.plan(job)
            if step.outcome != "skipped" and not runs:
                continue
            done[step.outcome] += 1
            if as_json:
                click.echo(json.dumps({"queue": job["queue"], "id": job["id"]} | step._asdict()))
            if stop.wait((step.outcome != "skipped") * (started + 1 / rate - time.monotonic())):
                break
    summary = ", ".join(f"{outcome} {done[outcome]:,}" for outcome in _PLANS).capitalize()
    say(f"{summary}.", err=as_json)
    if stop.is_set():
        raise HoofprintError("Interrupted. Run it again for the rest; it adds no job twice.")


def _unresolved(history: History, filters: Filters) -> list[int]:
    """Oldest first. Jobs that fail from now on, the replayed ones too, are not among them."""
    query = AllOf((from_filters(filters), parse("is:unresolved")))
    keys = history.finishes.keys(query, MAX_JOBS + 1)
    if len(keys) > MAX_JOBS:
        raise UsageError(f"Over {MAX_JOBS:,} failures match. Take them in parts, with --until.")
    return keys[::-1]


def _jobs(history: History, keys: list[int]) -> Iterator[JobDetail]:
    with progress(len(keys)) as advance:
        for key in keys:
            if job := history.finishes.get(None, record=key):  # Unless it has just expired.
                yield job
            advance(1)


def _show(plan: Counter[tuple[str, Step]], seconds: float) -> None:
    if not plan:
        say("No unresolved failure matches.", err=True)
    for (queue, step), jobs in sorted(plan.items(), key=str):
        line = _PLANS[step.outcome].format(counted(jobs, "job"))
        say(f"{queue}: {line} {step.reason or ''}".rstrip(), err=True)
    if seconds >= 10:
        say(f"At this --rate, that takes {show_duration(1000 * seconds)}.", err=True)
