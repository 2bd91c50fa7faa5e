"""`hoofprint check`: say in plain words whether recording would work."""

import shutil
import sys
import textwrap
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress

import click

from collector.cli.diagnosis.shipping import check_shipping, is_shipped
from collector.cli.diagnosis.storage import check_storage
from collector.cli.diagnosis.traffic import Traffic, check_traffic, measure
from collector.cli.options import with_settings
from collector.cli.terminal import say
from collector.core.errors import HoofprintError, SourceDown, UsageError
from collector.core.settings import Settings, glob_matcher
from collector.core.wording import counted
from collector.incidents import heartbeat, notices, receivers
from collector.model.queues import Queue, QueueNames
from collector.sources.connect import connect
from collector.sources.findings import FAIL, Finding, fail, ok, warn
from collector.store.prefix import recorded_prefix


@click.command()
@with_settings("REDIS_URL", "QUEUE_PREFIX", "STORE_DB_PATH")
@click.option("--notify", is_flag=True, help="Send each receiver a trial notice, and a heartbeat.")
def check(settings: Settings, notify: bool) -> None:
    """Diagnose the set-up. Exits with 0 only if recording would work.

    Changes nothing, in the queues, in the history or in ClickHouse.
    """
    has_receivers = settings.notify_urls or settings.notify_routes
    if notify and not (has_receivers or settings.notify_heartbeat_url):
        raise UsageError("--notify has nobody to notify. Set NOTIFY_URLS or NOTIFY_ROUTES.")
    names = QueueNames(settings)
    with suppress(HoofprintError):  # A later section says what is wrong with the file.
        names = QueueNames(settings, recorded_prefix(settings.store_db_path))
    report = _Report()
    queues: list[Queue] = []
    traffic: list[Traffic] = []
    with closing(connect(settings, names)) as source:
        try:
            queues = source.check(report.section)
            if traffic := measure(source, queues):
                report.section("Streams and payloads", check_traffic(traffic, settings))
        except SourceDown as error:
            report.add(fail(str(error)))
            say("")
    report.section("History file", check_storage(settings, traffic))
    if has_receivers:
        report.section("Notices", _check_notices(settings, queues))
    problems = report.failures
    if settings.clickhouse_url or is_shipped(settings):
        report.section("ClickHouse", check_shipping(settings))
    can_ship = report.failures == problems
    if notify:
        report.section("Trial notices", _send_trial_notices(settings))
    if problems:
        raise HoofprintError(f"Recording would not work: {counted(problems, 'problem')}.")
    if not can_ship:
        raise HoofprintError("Recording would work, but shipping to ClickHouse would not.")
    if report.failures:
        raise HoofprintError("Recording would work, but a trial notice did not arrive.")
    say("Recording would work." if settings.store_enabled else "Collecting metrics would work.")


def _check_notices(settings: Settings, queues: list[Queue]) -> Iterator[Finding]:
    try:
        count = counted(len(receivers.from_settings(settings)), "URL")
    except HoofprintError as error:
        yield fail(str(error))
        return
    yield ok(f"Apprise accepts {count}. `hoofprint check --notify` sends a trial notice.")
    if not settings.console_public_url:
        yield warn("Notices will have no link. Set CONSOLE_PUBLIC_URL.")
    for glob in dict.fromkeys(route.queues for route in settings.notify_routes or ()):
        if queues and not any(map(glob_matcher((glob,)), (queue.label for queue in queues))):
            yield warn(f"NOTIFY_ROUTES names {glob}, which matches no queue at present.")


def _send_trial_notices(settings: Settings) -> Iterator[Finding]:
    for receiver in receivers.from_settings(settings):
        reasons = map(receiver.send, notices.trial(settings, receiver.is_pager))
        yield _trial(receiver.name, next(filter(None, reasons), None))
    if url := settings.notify_heartbeat_url:
        yield _trial("NOTIFY_HEARTBEAT_URL", heartbeat.fetch(url))


def _trial(name: str, reason: str | None) -> Finding:
    if reason:
        return fail(f"{name} did not take it. {reason}")
    return ok(f"{name} took it.")


class _Report:
    def __init__(self) -> None:
        self.failures = 0

    def section(self, title: str, findings: Iterable[Finding]) -> None:
        say(title)
        for finding in findings:
            self.add(finding)
        say("")

    def add(self, finding: Finding) -> None:
        self.failures += finding.level == FAIL
        lines = [finding.text]
        if sys.stdout.isatty():
            width = max(40, shutil.get_terminal_size().columns - 9)
            lines = textwrap.wrap(finding.text, width, break_on_hyphens=False)
        for number, line in enumerate(lines):
            say(f"  {'' if number else finding.level:4}  {line}")
