"""Plugin: in Datasette's results, times become readable and keys link to their job."""

from typing import Any

from datasette import hookimpl
from markupsafe import Markup

from collector.model.keys import first_seq
from datasette_plugins.console.parts.display import when
from datasette_plugins.console.parts.pages import link
from datasette_plugins.history.pools import give_way
from datasette_plugins.site import Site

_ATTEMPT_COLUMNS = {"attempt", "ended", "ended_at", "outcome", "error", "stack"}
_PLAUSIBLE_MS = range(10**12, 10**13)
_PLAUSIBLE_KEYS = range(first_seq(_PLAUSIBLE_MS.start), first_seq(_PLAUSIBLE_MS.stop))


@hookimpl(specname="render_cell", tryfirst=True)  # type: ignore[untyped-decorator]
def take_turns() -> Any:
    return give_way  # Datasette awaits it, gets no text, and asks the next hook.


@hookimpl  # type: ignore[untyped-decorator]
def render_cell(row: Any, value: object, column: str, datasette: Site) -> str | None:
    if column == "record" and isinstance(value, str) and len(value) < 20 and value.isdecimal():
        value = int(value)
    if not isinstance(value, int):
        return None
    if column in ("seq", "record") and value in _PLAUSIBLE_KEYS:
        url = link(datasette, "/job", record=value)
        names = set(row.keys() if hasattr(row, "keys") else ())  # The API's rows are lists.
        if names & _ATTEMPT_COLUMNS:  # As a finish's key, it would lead to another job.
            if not names >= {"queue", "id"}:
                return None
            created_at = row["created_at"] if "created_at" in names else None
            url = link(datasette, "/job", queue=row["queue"], id=row["id"], created_at=created_at)
        return Markup('<a data-row href="%s">%s</a>') % (url, value)
    if column.endswith(("_at", "_ms", "_seen", "_since")) and value in _PLAUSIBLE_MS:
        return when(value, "ms")
    return None
