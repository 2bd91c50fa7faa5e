"""Suspects: what sets failed or slow jobs apart from others. docs/methods.md has the method."""

from dataclasses import dataclass, replace
from typing import Literal, TypedDict, get_args

from collector.core.wording import counted
from collector.history.page import Page

Selection = Literal["failed", "slow"]
SELECTIONS = get_args(Selection)
# How a job's field relates to a suspect's value.
Relation = Literal["equals", "starts_with", "present", "missing", "at_least"]
MAX_SUSPECTS = 5


class SuspectRow(TypedDict):
    field: str  # As in `query`: a path in `data`, `worker`, or `size` for the payload's bytes.
    value: str | None  # None for `present` and `missing`.
    selected: int
    selected_total: int
    others: int
    others_total: int
    relation: Relation
    term: str  # Selects these jobs in `query`.
    summary: str  # "data.tenant = acme: 94% of failures, 3% of the rest". It holds job text.
    p_value: float  # Corrected for the number of comparisons.
    payloads_missed: int


@dataclass(frozen=True)
class Findings(Page[SuspectRow]):
    """The suspects, strongest first, and what was compared. No rows is an answer too."""

    selected: int = 0  # The jobs that were compared, which may be a sample.
    others: int = 0
    sampled: bool = False
    payloads_missed: int = 0  # Among the jobs of both sides: not stored, or not whole.
    # Most selected jobs came in a row with no other between them, as they also do in an outage.
    is_consecutive: bool = False
    has_selection: bool = False  # Whether any job was selected, comparable or not.
    is_partial: bool = False  # The search for the selected jobs ended before the older ones.
    skipped: int = 0  # The suspects of earlier pages.

    def page(self, limit: int, offset: int) -> "Findings":
        rows, end = self.rows, offset + limit
        return replace(
            self, rows=rows[offset:end], has_more=len(rows) > end, skipped=len(rows[:offset])
        )

    @property
    def note(self) -> str:
        """What was compared, in sentences that hold no job text."""
        if not self.selected:
            if self.is_partial and not self.has_selection:
                return "The search used up its time. Narrow its time range or add a filter."
            if not self.has_selection:
                return "No job of this search is selected, so there is nothing to compare."
            return "No other job of the same queue and name is stored to compare these with."
        sample = "a sample of " if self.sampled else ""
        sentences = [] if self.rows or self.skipped else ["Nothing stands out."]
        sentences.append(
            f"Compared {sample}{counted(self.selected, 'job')} with "
            f"{counted(self.others, 'other')} of the same queue, name and time."
        )
        if self.is_partial:
            sentences.append("Only the newest matches were considered.")
        if self.payloads_missed:
            sentences.append(f"Payloads missed or cut: {self.payloads_missed:,}.")
        if self.rows and self.is_consecutive:
            sentences.append(
                "Most came in a row, so this may only be what was running during an outage."
            )
        return " ".join(sentences)
