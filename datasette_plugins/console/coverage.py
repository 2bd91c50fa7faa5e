"""What a page's queues and time range lack. `_coverage.html` puts it into words.

A view passes `coverage=read_coverage(reader, filters, subject)` to its template, which does
`{% from "_coverage.html" import coverage_notes %}` and `{{ coverage_notes(coverage) }}`.
"""

from dataclasses import dataclass, replace
from typing import Literal

from collector.core.clock import HOUR, MINUTE
from collector.history import HistoryReader
from collector.history.coverage import CutPayloads, GapRow, Report, unrepaired
from collector.query.filters import Filters

# What the page shows. Counts and charts outlive the rows that the others need.
Subject = Literal["counts", "finishes", "attempts", "unfinished", "flow"]

# Cut payloads have no index, so only so many rows are looked at. An empty result is worth more.
_ROWS_CHECKED = 20_000
_ROWS_CHECKED_IF_EMPTY = 500_000


@dataclass(frozen=True)
class PageCoverage:
    subject: Subject
    filters: Filters
    report: Report
    is_empty: bool
    gaps: list[GapRow]  # Those that are not repaired.
    late_starts: list[tuple[str, int]]  # Queues whose recording began after the range did.
    expired: dict[str, int]  # By what has expired, such as "Completed jobs".
    counted: int | None  # What counts and charts give for a list that has lost rows.
    counts_since: int | None  # Set if the range reaches back to where counts have expired too.
    cut: CutPayloads | None
    unfinished_problems: dict[str, list[str]]
    unknown_instances: list[str]  # Chosen in a fleet, but misspelt or retired.


def read_coverage(
    reader: HistoryReader,
    filters: Filters,
    subject: Subject = "counts",
    *,
    with_unfinished: bool = False,
    is_empty: bool = False,
    has_other_filters: bool = False,
) -> PageCoverage:
    """Find out what the page must say beside its rows or numbers.

    `with_unfinished` is for a page that shows unfinished jobs besides its subject. An empty list
    also says what is not lacking. `has_other_filters` means some that `filters` cannot hold.
    """
    report = reader.coverage.report(filters)
    expired = _expired(reader, filters, subject, report)
    is_searched = (filters.q or filters.query) and subject == "finishes"
    rows_checked = _ROWS_CHECKED_IF_EMPTY if is_empty else _ROWS_CHECKED
    shows_unfinished = with_unfinished or subject == "unfinished"
    return PageCoverage(
        subject,
        filters,
        report,
        is_empty,
        gaps=unrepaired(report.gaps),
        late_starts=_late_starts(report, filters),
        expired=expired,
        counted=_counted(reader, filters, subject) if expired and not has_other_filters else None,
        counts_since=_counts_since(reader, filters, report) if subject == "counts" else None,
        cut=reader.coverage.cut_payloads(filters, rows_checked) if is_searched else None,
        unfinished_problems=reader.unfinished.problems(filters) if shows_unfinished else {},
        unknown_instances=unknown_instances(reader, filters),
    )


def unknown_instances(reader: HistoryReader, filters: Filters) -> list[str]:
    known = {row["instance"] for row in reader.coverage.instances()} if filters.instance else ()
    return [name for name in filters.instance or () if known and name not in known]


def _late_starts(report: Report, filters: Filters) -> list[tuple[str, int]]:
    """A range without a start begins with the history. Finding all queues takes a moment."""
    if not report.starts:
        return []
    begin = filters.since_ms or min(report.starts[0][1] + MINUTE, filters.until_ms or 2**63)
    return [(queue, start) for queue, start in report.starts if start > begin]


def _expired(
    reader: HistoryReader, filters: Filters, subject: Subject, report: Report
) -> dict[str, int]:
    if subject == "unfinished":
        return {}
    if subject == "attempts":
        reached = reader.coverage.attempts_expired_to(filters.instance)
        return {"Failed attempts": reached} if reached > (filters.since_ms or 0) else {}
    return {f"{state} jobs": time_ms for state, time_ms in report.expired.items()}


def _counted(reader: HistoryReader, filters: Filters, subject: Subject) -> int | None:
    """The number that led to this list, if the totals know all of its filters."""
    rest = replace(filters, queue=None, since_ms=None, until_ms=None)
    if reader.coverage.counts_expire or not (filters.since_ms or filters.until_ms):
        return None
    if subject == "attempts" and rest.is_empty():
        return sum(reader.attempts.per_queue(filters).values())
    rest = replace(rest, name=None, state=None, errored=None, error_group=None)
    if subject != "finishes" or not rest.is_empty():
        return None
    steps = reader.statistics.timeseries(filters).rows
    finished = sum(step["completed"] + step["failed"] for step in steps)
    errored = sum(step["recovered"] + step["failed"] for step in steps)
    return {None: finished, True: errored, False: finished - errored}[filters.errored]


def _counts_since(reader: HistoryReader, filters: Filters, report: Report) -> int | None:
    if not (report.expired and report.starts):
        return None
    oldest = reader.coverage.oldest_count(filters.instance)
    begin = max(filters.since_ms or 0, report.starts[0][1])
    return oldest if oldest and oldest > begin + HOUR else None
