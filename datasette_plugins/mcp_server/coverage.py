"""What the history lacks: the tool `coverage`, and the notes that the other tools add."""

from collector.core.wording import counted
from collector.history import HistoryReader
from collector.history.instances import Silence
from collector.history.unfinished import PROBLEMS
from collector.query.filters import Filters
from datasette_plugins.console.coverage import (
    PageCoverage,
    Subject,
    read_coverage,
    unknown_instances,
)
from datasette_plugins.console.display import iso
from datasette_plugins.console.incidents import Watch
from datasette_plugins.mcp_server.reply import Reply, Row, link, pick
from datasette_plugins.mcp_server.tool import Limit, Offset, Queue, Since, Tool, Until

_MOST_GAPS = 10


class Coverage(Tool):
    """Which queues are recorded and since when, and where the history has gaps. Call it to learn
    the names of the queues, and before concluding that something never happened."""

    queue: Queue = ""
    since: Since = ""
    until: Until = ""
    limit: Limit = 30
    offset: Offset = 0

    def read(self, reader: HistoryReader) -> Reply:
        filters = self.filters()
        coverage = read_coverage(reader, filters, "finishes", with_unfinished=True, is_empty=True)
        queues = reader.coverage.queues(filters, self.limit, self.offset)
        notes = _notes(coverage) or ["Nothing is known to be missing from this range."]
        if queues.has_more:
            notes.append("There are more queues. Raise `offset` by the number that you got.")
        if older := coverage.gaps[_MOST_GAPS:]:
            notes.append(f"{counted(len(older), 'older gap is', 'older gaps are')} not listed.")
        columns = ("queue", "recorded_since", "rows", "newest_finished_at", "payload_share")
        gaps = [
            pick(gap, "instance", "queue", "reason", "status", "jobs_missing")
            | {"since": iso(gap["from_ms"]), "until": iso(gap["to_ms"])}
            for gap in coverage.gaps[:_MOST_GAPS]
        ]
        rows = [pick(row, *columns, "unfinished_problem") for row in queues.rows]
        data = {"queues": rows, "gaps": gaps}
        if instances := _instances(reader, filters):
            data["instances"] = instances
        return Reply(link("/", filters), data, notes)


def _instances(reader: HistoryReader, filters: Filters) -> list[Row]:
    """All of a fleet, so that their names can be learnt. Those with a problem come first."""
    problems = {
        silence.instance: {"problem": silence.reason, "complete_to": iso(silence.complete_to)}
        for silence in reader.coverage.silent(Filters(until_ms=filters.until_ms))
    }
    rows = [
        pick(row, "instance", "last_seen", "lag_ms") | problems.get(row["instance"], {})
        for row in reader.coverage.instances()
    ]
    return sorted(rows, key=lambda row: "problem" not in row)


def coverage_notes(
    reader: HistoryReader,
    filters: Filters,
    subject: Subject = "counts",
    *,
    with_unfinished: bool = False,
    is_empty: bool = False,
) -> list[str]:
    """Why an answer about these queues and this range may not be whole."""
    return _notes(
        read_coverage(reader, filters, subject, with_unfinished=with_unfinished, is_empty=is_empty)
    )


def watch_notes(reader: HistoryReader, filters: Filters) -> list[str]:
    """Why the incidents and schedulers may not be current."""
    watch = Watch.of(reader, filters)
    notes = _unknown_queue(bool(filters.queue and not reader.coverage.queues(filters).rows))
    notes += _unknown_instance(unknown_instances(reader, filters))
    if watch.silent:
        notes.append(_silent(watch.silent))
    elif not watch.last_at:
        notes.append("No collector has watched these queues, so finding nothing proves nothing.")
    elif not watch.is_current:
        notes.append(f"No collector has watched since {iso(watch.last_at)}, so this may be stale.")
    return notes


def _unknown_queue(is_unknown: bool) -> list[str]:
    return ["No queue of that name is recorded. `coverage` lists the queues."] if is_unknown else []


def _unknown_instance(names: list[str]) -> list[str]:
    return ["No collector ships under that name. `coverage` lists the instances."] if names else []


def _silent(silent: list[Silence]) -> str:
    instances = counted(len(silent), "instance is", "instances are")
    since = iso(min(silence.complete_to for silence in silent))
    return f"{instances} silent or behind, so history after {since} may be missing. See `coverage`."


def _notes(coverage: PageCoverage) -> list[str]:
    report = coverage.report
    notes = _unknown_queue(bool(report.unknown_queues))
    notes += _unknown_instance(coverage.unknown_instances)
    if not report.followed_queues:
        notes.append("No queue has been followed yet. `hoofprint check` tells why.")
    elif report.unfollowed_queues:
        queues = counted(len(report.unfollowed_queues), "queue")
        notes.append(f"No collector has followed {queues}, so only copied jobs are stored there.")
    if report.silent:
        notes.append(_silent(report.silent))
    elif report.unread_since:
        notes.append(f"The collector has read nothing since {iso(report.unread_since)}.")
    if coverage.gaps:
        gaps = counted(len(coverage.gaps), "gap")
        notes.append(f"Jobs may be missing: this range has {gaps}, which `coverage` lists.")
    if report.starts and (coverage.late_starts or coverage.is_empty):
        first, last = iso(report.starts[0][1]), iso(report.starts[-1][1])
        latest = f", and for the latest queue at {last}" if last != first else ""
        notes.append(f"Recording began at {first}{latest}.")
    if late := report.late_instances:
        instances = counted(len(late), "instance")
        notes.append(f"Recording began later in {instances}, in the latest at {iso(late[-1][1])}.")
    is_counted = coverage.subject == "counts" and not report.counts_expire
    still = ", but are still counted" if is_counted else ""
    notes += [
        f"{what} up to {iso(ms)} have expired{still}." for what, ms in coverage.expired.items()
    ]
    if coverage.counts_since:
        notes.append(f"No count is kept from before {iso(coverage.counts_since)}.")
    if coverage.subject == "finishes" and (missed := report.stored.without_payload):
        jobs = f"{missed:,} of the range's {counted(report.stored.rows, 'finish', 'finishes')}"
        notes.append(f"The payload is not stored for {jobs}.")
    if coverage.cut and coverage.cut.payloads:
        payloads = counted(coverage.cut.payloads, "payload was", "payloads were")
        notes.append(f"At least {payloads} cut when stored, and so not fully searched.")
    for problem, names in coverage.unfinished_problems.items():
        queues = counted(len(names), "queue")
        notes.append(f"Unfinished jobs of {queues} may be missing: {PROBLEMS[problem]}.")
    return notes
