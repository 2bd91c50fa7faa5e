"""What the tools share. A tool is a class: its fields are the arguments, and `read` answers.

Its name, docstring and field descriptions are what an assistant is told about it.
"""

from abc import abstractmethod
from dataclasses import replace
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from collector.history import History
from collector.query.filters import FilterError, Filters, exact, parse_filters, parse_time
from datasette_plugins.mcp_server.reply import Reply

Queue = Annotated[str, Field(description="One queue's exact name. Empty means all.")]
Name = Annotated[str, Field(description="One exact job name.")]
Since = Annotated[str, Field(description="An age (30m, 2h, 7d) or a time (2026-01-31T14:00Z).")]
Until = Annotated[str, Field(description="Like `since`. Empty means now.")]
Limit = Annotated[int, Field(ge=1, le=50)]
Offset = Annotated[int, Field(ge=0, le=10**6, description="How many rows to skip.")]


class Tool(BaseModel):
    # If a misspelt filter were ignored, the answer would be wrong and look right.
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    instance: Annotated[str, Field(description="One collector's exact name. Empty means all.")] = ""

    @abstractmethod
    def read(self, history: History) -> Reply:
        """Runs in one of the history's threads, within its time limit."""

    def filters(self) -> Filters:
        """Those of the tool's arguments that are filters."""
        given = self.model_dump()
        texts = {name: given.get(name) for name in ("query", "error_group", "id", "trace_id")}
        texts |= {
            name: exact(given[name]) for name in ("instance", "queue", "name") if given.get(name)
        }
        since, until = (_time(name, given.get(name, "")) for name in ("since", "until"))
        if since is not None and until is not None and since >= until:
            raise FilterError("since is not before until, so nothing can match. Swap them.")
        return replace(parse_filters(texts), since_ms=since, until_ms=until)


class Listing(Tool):
    """Rows of a time range, a page at a time."""

    queue: Queue = ""
    since: Since = ""
    until: Until = ""
    limit: Limit = 10
    offset: Offset = 0


class Selecting(Tool):
    """The jobs that match a query."""

    query: str = ""
    queue: Queue = ""
    name: Name = ""
    error_group: Annotated[str, Field(description="An `error_group` of another reply.")] = ""
    since: Since = ""
    until: Until = ""


def _time(name: str, text: str) -> int | None:
    try:
        return parse_time(text) if text.strip() else None
    except ValueError as error:
        raise FilterError(f"{name}: {error}") from None
