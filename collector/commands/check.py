"""`hoofprint check`: say in plain words whether recording would work."""

import shutil
import sys
import textwrap
from collections.abc import Iterable
from contextlib import closing, suppress

import click

from collector.bullmq.keys import QueueNames
from collector.commands.options import with_settings
from collector.commands.terminal import say
from collector.diagnosis.access import Access
from collector.diagnosis.findings import FAIL, Finding
from collector.diagnosis.storage import check_storage
from collector.diagnosis.survey import Survey
from collector.diagnosis.traffic import Traffic, check_traffic, measure
from collector.errors import HoofprintError
from collector.history.prefix import recorded_prefix
from collector.redis_io.client import Redis
from collector.redis_io.wire import RedisDown
from collector.settings import Settings
from collector.wording import counted


@click.command()
@with_settings("REDIS_URL", "QUEUE_PREFIX", "STORE_DB_PATH")
def check(settings: Settings) -> None:
    """Diagnose the set-up. Exits with 0 only if recording would work.

    Changes nothing, in Redis or in the history.
    """
    names = QueueNames(settings)
    with suppress(HoofprintError):  # The last section says what is wrong with the file.
        names = QueueNames(settings, recorded_prefix(settings.store_db_path))
    report = _Report()
    traffic: list[Traffic] = []
    with closing(Redis(settings)) as redis:
        try:
            access = Access(redis, names, settings)
            report.section("Redis", access.check())
            survey = Survey(redis, names, can_scan="scan" not in access.lacking)
            report.section("Queues", survey.check())
            if traffic := measure(redis, survey.readable):
                report.section("Streams and payloads", check_traffic(traffic, settings))
        except RedisDown as error:
            report.add(Finding(FAIL, str(error)))
            say("")
    report.section("History file", check_storage(settings, traffic))
    if report.failures:
        raise HoofprintError(f"Recording would not work: {counted(report.failures, 'problem')}.")
    say("Recording would work." if settings.store_enabled else "Collecting metrics would work.")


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
