"""The command that runs a list's failures again."""

import shlex

from collector.core.wording import iso
from collector.query.query_text import narrowed, term
from datasette_plugins.console.parts.page_url import PageUrl

_FLAGS = ("error_group", "trace_id", "min_duration_ms")
_TERMS = {"id": "id", "worker": "worker", "scheduler_id": "scheduler"}  # These have no flag.


def replay_command(here: PageUrl) -> str | None:
    """None if the list is filtered by a column, which the command line cannot say."""
    if here.column_filters():
        return None
    filters = here.filters()
    query = filters.query
    for name, field in _TERMS.items():
        if (value := getattr(filters, name)) is not None:
            query = narrowed(query, term(field, value))
    times = {"since": filters.since_ms, "until": filters.until_ms}
    flags = [
        *((name, value) for name in ("queue", "name") for value in getattr(filters, name) or ()),
        *((name.replace("_", "-"), getattr(filters, name)) for name in _FLAGS),
        *((name, ms and iso(ms)) for name, ms in times.items()),
        ("query", query),
    ]
    words = ["hoofprint", "replay"]
    words += [part for flag, value in flags if value for part in (f"--{flag}", str(value))]
    for name in ("errored", "stalled"):
        if (is_so := getattr(filters, name)) is not None:
            words.append(f"--{name}" if is_so else f"--no-{name}")
    return shlex.join([*words, "--", filters.q] if filters.q else words)
