"""The statement of coverage: what an answer could not see, in the words that every interface uses.

A note keeps its times and names apart from its words, because each interface writes those in its
own way. Where no text from a job may stand, as in a header, names are only counted.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from collector.core.clock import HOUR, MINUTE, SECOND
from collector.core.wording import counted, iso, some_of
from collector.history import History
from collector.history.coverage import ATTEMPTS, GapRow, earliest
from collector.model.keys import LAST_MS
from collector.model.record import STATES
from collector.query.filters import Filters
from collector.query.search import from_filters
from collector.query.tree import named_values

# What the answer holds. Counts and charts outlive the rows that the others need.
Subject = Literal["counts", "finishes", "attempts", "unfinished", "flow"]

# Only so many rows are checked for payloads that are not whole. An empty result is worth more.
_ROWS_CHECKED = 20_000
_FINISHES_CHECKED_IF_EMPTY = 500_000
_UNFINISHED_CHECKED_IF_EMPTY = 100_000
_WRITTEN_WITHIN_MS = 5 * SECOND  # A job that waits is stored a few seconds after it was read.
_GAPS_NAMED = 10
_INSTANCES_NAMED = 3
_SILENCES = {
    "silent": "is silent",
    "behind": "is behind",
    "not_reading": "is not reading its queues",
}
_GAP_REASONS = {
    "trimmed": "BullMQ trimmed events before they were read",
    "reset": "the database lost the event stream",
    "dropped": "the write buffer was full",
    "write_failed": "a write failed",
    "unshipped": "rows left the history file before ClickHouse had them",
    "file_lost": "the history file was lost or damaged",
}
# By the `problem` of the view `unfinished_coverage`.
_UNFINISHED_PROBLEMS = {
    "off": "they are not recorded, because STORE_UNFINISHED is false",
    "refused": "Redis refuses a command that is needed to list them (`hoofprint check` names it)",
    "left_out": "some were left out, because the table or the write buffer was full",
    "reading": "they are still being read",
}


class Names(NamedTuple):
    noun: str
    names: Sequence[str]

    def named(self) -> str:
        return f"the {self.noun}{'s' * (len(self.names) > 1)} {some_of(self.names)}"

    def counted(self) -> str:
        return counted(len(self.names), self.noun)


class Note:
    """A sentence or two. Its parts are our own words, times in milliseconds, and names."""

    def __init__(self, *parts: str | int | Names, details: Sequence["Note"] = ()) -> None:
        self.parts = parts
        self.details = details

    def text(
        self,
        time: Callable[[int], str] = iso,
        names: Callable[[Names], str] = Names.counted,
        words: Callable[[str], str] = str,
    ) -> str:
        text = "".join(
            words(p) if isinstance(p, str) else time(p) if isinstance(p, int) else names(p)
            for p in self.parts
        )
        return text[0].upper() + text[1:]


@dataclass(frozen=True)
class Statement:
    warnings: list[Note]  # What is missing though it should be there.
    remarks: list[Note]  # What the history was never able or meant to hold.
    is_empty: bool
    gaps: list[GapRow]

    def texts(self) -> list[str]:
        """Without any text that came from a job or a request."""
        return [note.text() for note in (*self.warnings, *self.remarks)]


class _Survey:
    """One answer, and what is known of its queues and its time range."""

    def __init__(
        self, history: History, filters: Filters, subject: Subject, is_empty: bool
    ) -> None:
        self.history, self.filters = history, filters
        self.subject, self.is_empty = subject, is_empty
        self.recordings = history.coverage.recordings(filters.instance, filters.queue)
        self.starts = earliest((each.queue, each.since) for each in self.recordings)
        self.start = min(self.starts.values(), default=None)
        self.stored = history.statistics.stored(filters, ["queue"])
        self.expiries = history.coverage.expiries(filters)
        states = [filters.state] if filters.state else STATES
        self.expired = {f"{state} jobs": self.expiries[state] for state in states}


def read_coverage(
    history: History,
    filters: Filters,
    subject: Subject = "counts",
    *,
    with_unfinished: bool = False,
    is_empty: bool = False,
    has_other_filters: bool = False,
) -> Statement:
    """What an answer must say beside its rows or numbers. It says nothing if nothing is lacking.

    `with_unfinished` is for an answer that has unfinished jobs besides its subject. An empty one
    ends with what it did see. `has_other_filters` means some that `filters` cannot hold.
    """
    survey, gaps = _Survey(history, filters, subject, is_empty), history.coverage.gaps(filters).rows
    with_unfinished = with_unfinished or subject == "unfinished"
    warnings = [
        *unknown_names(history, filters),
        *lateness(history, filters),
        *_gaps(gaps, subject),
    ]
    if survey.start is not None and filters.until_ms and filters.until_ms <= survey.start:
        warnings.append(Note("This range ends before recording began."))
    # That rows end early matters only to a range that has lost some.
    shortage = history.coverage.shortage()
    if shortage and (shortage.is_failure or any(survey.expired.values())):
        warnings.append(Note(shortage.text))
    if with_unfinished:
        warnings += _unfinished_problems(history, filters)
    remarks = []
    if subject != "unfinished":  # They are read from the source, however old they are.
        remarks += [*_late_starts(survey), *_expired(survey, has_other_filters)]
    if subject == "attempts" and (repaired := sum(map(_is_repaired, gaps))):
        some = counted(repaired, "repaired gap")
        remarks.append(Note(f"Repair brings back finishes only, so attempts in {some} are lost."))
    held, lacks = _payloads(survey, with_unfinished)
    remarks += lacks
    if is_empty:
        remarks.append(_extent(survey, held, bool(warnings or remarks)))
    return Statement(warnings, remarks, is_empty, gaps)


def unknown_names(history: History, filters: Filters) -> Iterator[Note]:
    """The chosen queues and instances that are misspelt, or else retired."""
    known = {row["instance"] for row in history.coverage.instances()} if filters.instance else ()
    if unknown := [name for name in filters.instance or () if known and name not in known]:
        yield Note("No collector ships as ", Names("instance", unknown), " that you chose.")
    queues = tuple(dict.fromkeys(named_values(from_filters(filters), "queue")))
    known = history.coverage.known_queues(queues, filters.instance) if queues else ()
    if unknown := [name for name in queues if name not in known]:
        yield Note("Nothing is recorded of ", Names("queue", unknown), " that you chose.")


def lateness(history: History, filters: Filters) -> Iterator[Note]:
    """Why the end of the time range has not arrived."""
    silent = history.coverage.silent(filters)
    for instance, complete_to, reason in silent[:_INSTANCES_NAMED]:
        extent = ("is complete only up to ", complete_to) if complete_to else ("may be incomplete",)
        if instance:
            who = Names("instance", [instance])
            yield Note(who, f" {_SILENCES[reason]}, so its history ", *extent, ".")
        else:
            yield Note(
                *("No collector has been reading every queue to its end since ", complete_to),
                ", so later jobs may not be here yet. `hoofprint check` tells why.",
            )
    if others := [silence.instance for silence in silent[_INSTANCES_NAMED:]]:
        yield Note("The latest history of ", Names("other instance", others), " is missing too.")


def gap_note(gap: GapRow) -> Note:
    if _is_repaired(gap):
        missing = "No job is missing."
    elif gap["status"] == "open":
        missing = "Repair has not ended, so the missing jobs are not counted yet."
    elif gap["jobs_missing"]:
        missing = f"About {counted(gap['jobs_missing'], 'job is', 'jobs are')} missing."
    else:
        missing = "How many jobs are missing cannot be counted."
    lost = "" if gap["events_lost"] is None else f"{counted(gap['events_lost'], 'event')} lost, "
    return Note(
        *("In ", Names("queue", [gap["queue"]])),
        *((" of ", Names("instance", [gap["instance"]])) if "instance" in gap else ()),
        *(", from ", gap["from_ms"], " to ", gap["to_ms"]),
        f", {_GAP_REASONS.get(gap['reason'], gap['reason'])}. ",
        f"{lost}{counted(gap['jobs_recovered'], 'job')} recovered. {missing}",
    )


def unrepaired(gaps: list[GapRow]) -> list[GapRow]:
    return [gap for gap in gaps if not _is_repaired(gap)]


def _is_repaired(gap: GapRow) -> bool:
    return gap["status"] == "repaired"


def _gaps(all_gaps: list[GapRow], subject: Subject) -> Iterator[Note]:
    if not (gaps := unrepaired(all_gaps)):
        return
    counts = [gap["jobs_missing"] for gap in gaps if gap["jobs_missing"]]
    missing = f"about {counted(sum(counts), 'job')}" if counts else "an unknown number of jobs"
    more = " and an unknown number more" * (0 < len(counts) < len(gaps))
    details = list(map(gap_note, gaps[:_GAPS_NAMED]))
    if older := gaps[_GAPS_NAMED:]:
        details.append(Note(f"`/v1/gaps` lists {counted(len(older), 'older gap')}."))
    yield Note(
        "These numbers may be wrong" if subject == "counts" else "Some jobs may be missing",
        f": this range holds {counted(len(gaps), 'gap')} in the history,",
        f" with {missing} missing{more}.",
        details=details,
    )


def _unfinished_problems(history: History, filters: Filters) -> Iterator[Note]:
    for problem, queues in history.coverage.unfinished_problems(filters).items():
        whose = () if problem == "off" else (" of ", Names("queue", queues))
        yield Note("Unfinished jobs", *whose, f" may be missing: {_UNFINISHED_PROBLEMS[problem]}.")


def _late_starts(survey: _Survey) -> Iterator[Note]:
    filters = survey.filters
    if (first := survey.start) is not None:
        *_, (queue, last) = survey.starts.items()
        # Finding all queues takes a moment, so those of the first minute began together.
        together, since = first + MINUTE, filters.since_ms or 0
        if not survey.is_empty and (since or first) < first:  # An empty one says so.
            yield Note("History is recorded since ", first, ".")
        begin = max(since, first, min(together, filters.until_ms or LAST_MS))
        if last > begin and survey.subject != "flow":
            yield Note("The last to join was ", Names("queue", [queue]), ", at ", last, ".")
        joined = earliest((each.instance, each.since) for each in survey.recordings)
        if late := [instance for instance, at in joined.items() if at > max(since, together)]:
            who, last = Names("instance", late), joined[late[-1]]
            yield Note("Recording began later in ", who, ", in the latest at ", last, ".")
    if others := {queue for queue, *_ in survey.stored} - survey.starts.keys():
        others -= survey.history.coverage.starts(filters.instance, others).keys()
    if others:
        yield Note(
            *("No collector has followed ", Names("queue", sorted(others))),
            ", so only the jobs that were copied in are here.",
        )


def _expired(survey: _Survey, has_other_filters: bool) -> Iterator[Note]:
    history, filters, subject = survey.history, survey.filters, survey.subject
    of_attempts = {"Failed attempts": survey.expiries[ATTEMPTS]}
    parts: list[str | int | Names] = []
    for what, expiries in (of_attempts if subject == "attempts" else survey.expired).items():
        for to_ms, queues in expiries:
            parts += [f"{' ' * bool(parts)}{what}"]
            parts += [" of ", Names("queue", queues)] if queues else []
            parts += [" up to ", to_ms, " have expired."]
    if not parts:
        return
    if history.coverage.counts_expire:
        parts += [" They are not counted here either."] * (subject == "counts")
    elif subject == "counts":
        parts += [" They are still counted here, so a list may hold fewer than its number."]
    elif not has_other_filters and (count := _counted(history, filters, subject)):
        parts += [f" Counts and charts still include them, and give {count:,} for this list."]
    if subject == "counts" and survey.start is not None:
        oldest = history.coverage.oldest_count(filters.instance)
        if oldest and oldest > max(filters.since_ms or 0, survey.start) + HOUR:
            parts += [" No count is kept from before ", oldest, "."]
    yield Note(*parts)


def _counted(history: History, filters: Filters, subject: Subject) -> int | None:
    """The number that led to this list, if the totals know all of its filters."""
    rest = replace(filters, queue=None, since_ms=None, until_ms=None)
    if not (filters.since_ms or filters.until_ms):
        return None
    if subject == "attempts" and rest.is_empty():
        return history.statistics.failed_attempts(filters)
    rest = replace(rest, name=None, state=None, errored=None, error_group=None)
    if subject != "finishes" or not rest.is_empty():
        return None
    steps = history.statistics.finishes_per_step(filters)
    finished = sum(step["completed"] + step["failed"] for step in steps)
    errored = sum(step["recovered"] + step["failed"] for step in steps)
    return {None: finished, True: errored, False: finished - errored}[filters.errored]


def _payloads(survey: _Survey, with_unfinished: bool) -> tuple[list[str], list[Note]]:
    """How many jobs the range holds, in words, and whose payloads could not be searched."""
    history, filters, subject = survey.history, survey.filters, survey.subject
    has_words, is_empty = bool(filters.q or filters.query), survey.is_empty
    held, missed, cut, checked, notes = [], [], [], [], []
    if subject in ("counts", "finishes"):
        kind = f"{(filters.state or 'finished').lower()} job"
        held.append(counted(sum(rows for _, rows, _ in survey.stored), kind))
        missed.append((sum(rows - kept for _, rows, kept in survey.stored), kind))
        if has_words and subject == "finishes":
            most = _FINISHES_CHECKED_IF_EMPTY if is_empty else _ROWS_CHECKED
            payloads, among_newest = history.coverage.cut_payloads(filters, most)
            cut.append((payloads, kind))
            checked.append((among_newest or 0, "finished job"))
    if with_unfinished and not filters.state and (has_words or is_empty):
        most = _UNFINISHED_CHECKED_IF_EMPTY if is_empty else _ROWS_CHECKED
        found, kind = history.coverage.stored_unfinished(filters, most), "unfinished job"
        held.append("at least " * bool(found.among_newest) + counted(found.rows, kind))
        if has_words:
            missed.append((found.without_payload, kind))
            cut.append((found.cut, kind))
            checked.append((found.among_newest or 0, kind))
        if has_words and found.dropped:
            jobs = counted(found.dropped, "job was", "jobs were")
            notes.append(f"{jobs} dropped by deduplication, which keeps only ids and keys.")
    if jobs := _listed(missed):
        notes.append(f"No payload is stored for {jobs}, so it cannot be searched.")
    if jobs := _listed(cut):
        notes.append(f"The payload of {jobs} was cut or withheld, and so not fully searched.")
    if (jobs := _listed(checked)) and (is_empty or _listed(cut)):
        notes.append(f"Only the newest {jobs} were checked for payloads that are not whole.")
    return held, list(map(Note, notes))


def _listed(counts: list[tuple[int, str]]) -> str:
    return " and ".join(counted(number, noun) for number, noun in counts if number)


def _extent(survey: _Survey, held: list[str], lacks_some: bool) -> Note:
    """The one line that an empty answer always has."""
    holds = f"This range holds {' and '.join(held)}. " if held else ""
    if survey.start is None:
        which = "any of these queues" if survey.filters.queue else "a queue yet"
        return Note(f"{holds}No collector has followed {which}. `hoofprint check` tells why.")
    start = (f"{holds}History is recorded since ", survey.start)
    if not (complete_to := survey.history.coverage.complete_to(survey.filters.instance)):
        return Note(*start, ". No collector has noted up to when it is complete.")
    complete_to = max(survey.start, complete_to - _WRITTEN_WITHIN_MS)
    return Note(*start, f", and is {'otherwise ' * lacks_some}complete up to ", complete_to, ".")
