"""What the history lacks: the tool `coverage`, and the notes that the other tools add."""

from collector.core.wording import counted, iso
from collector.history import History
from collector.history.statement import lateness, read_coverage, unknown_names, unrepaired
from collector.query.filters import Filters
from datasette_plugins.console.incidents import Watch
from datasette_plugins.mcp_server.reply import Reply, Row, link, more_rows, pick
from datasette_plugins.mcp_server.tool import Limit, Listing

_MOST_GAPS = 10


class Coverage(Listing):
    """Which queues are recorded and since when, and where the history has gaps. Call it to learn
    the names of the queues, and before concluding that something never happened."""

    limit: Limit = 30

    def read(self, history: History) -> Reply:
        filters = self.filters()
        coverage = read_coverage(history, filters, "finishes", with_unfinished=True, is_empty=True)
        queues = history.coverage.queues(filters, self.limit, self.offset)
        notes = coverage.texts() + more_rows(queues, "queues")
        open_gaps = unrepaired(coverage.gaps)
        if older := open_gaps[_MOST_GAPS:]:
            notes.append(f"{counted(len(older), 'older gap is', 'older gaps are')} not listed.")
        columns = ("queue", "recorded_since", "rows", "newest_finished_at", "payload_share")
        gaps = [
            pick(gap, "instance", "queue", "reason", "status", "jobs_missing")
            | {"since": iso(gap["from_ms"]), "until": iso(gap["to_ms"])}
            for gap in open_gaps[:_MOST_GAPS]
        ]
        rows = [pick(row, *columns, "unfinished_problem") for row in queues.rows]
        data = {"queues": rows, "gaps": gaps}
        if instances := _instances(history, filters):
            data["instances"] = instances
        return Reply(link("/", filters), data, notes)


def _instances(history: History, filters: Filters) -> list[Row]:
    """All of a fleet, so that their names can be learnt. Those with a problem come first."""
    problems = {
        silence.instance: {"problem": silence.reason, "complete_to": iso(silence.complete_to)}
        for silence in history.coverage.silent(Filters(until_ms=filters.until_ms))
    }
    rows = [
        pick(row, "instance", "last_seen", "lag_ms") | problems.get(row["instance"], {})
        for row in history.coverage.instances()
    ]
    return sorted(rows, key=lambda row: "problem" not in row)


def watch_notes(history: History, filters: Filters) -> list[str]:
    """Why the incidents and schedulers may not be current."""
    watch = Watch.of(history, filters)
    notes = [note.text() for note in unknown_names(history, filters)]
    if watch.silent:
        notes += [note.text() for note in lateness(history, Filters(instance=filters.instance))]
    elif not watch.last_at:
        notes.append("No collector has watched these queues, so finding nothing proves nothing.")
    elif not watch.is_current:
        notes.append(f"No collector has watched since {iso(watch.last_at)}, so this may be stale.")
    return notes
