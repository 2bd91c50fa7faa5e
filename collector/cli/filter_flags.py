"""The filters of /v1/search as flags, with times as people type them."""

import functools
import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Any

import click

from collector.cli.options import filled, parse_count
from collector.core.clock import DAY, HOUR, MINUTE, SECOND, now_ms
from collector.core.errors import UsageError
from collector.model.keys import LAST_MS
from collector.model.record import STATES
from collector.query.filters import parse_filters

_UNITS = {"s": SECOND, "m": MINUTE, "h": HOUR, "d": DAY, "w": 7 * DAY}
_AMOUNT = (
    r"([0-9]{1,9}(?:\.[0-9]+)?) *"
    r"(seconds?|secs?|minutes?|mins?|hours?|hrs?|days?|weeks?|[smhdw]) *"
)


def parse_time(text: str) -> int:
    """An age, an ISO 8601 time (local unless it has a zone), or epoch seconds or milliseconds."""
    text = text.strip()
    # Lower case only for `m`, since Grafana's `M` is a month.
    age = re.sub(r"M\b", "?", text).lower().removesuffix("ago")
    if re.fullmatch(f"(?:{_AMOUNT})+", age):
        parts = re.findall(_AMOUNT, age)
        return max(0, now_ms() - int(sum(float(n) * _UNITS[unit[0]] for n, unit in parts)))
    if re.fullmatch(r"[0-9]{10}|[0-9]{13}", text):
        return int(text.ljust(13, "0"))
    if re.match(r"[0-9]{4}-", text):
        with suppress(ValueError, OverflowError):
            moment = datetime.fromisoformat(re.sub(r" ?UTC$", "Z", text.upper()))
            return max(0, min(round(moment.timestamp() * 1000), LAST_MS))
    raise ValueError(
        f"{text!r} is no time. Give an age such as 30m, 2h or 7d, "
        "or a time such as 2026-01-31 or 2026-01-31T14:00Z."
    )


_FLAGS = (
    click.argument("words", nargs=-1, type=filled),
    click.option(
        "--query",
        type=filled,
        metavar="QUERY",
        help="Exact values, fields, OR and -negation, as in 'data.customer.id:42 -is:recovered'.",
    ),
    click.option(
        "--queue", multiple=True, type=filled, metavar="NAME", help="This queue. Repeatable."
    ),
    click.option(
        "--name", multiple=True, type=filled, metavar="NAME", help="This job name. Repeatable."
    ),
    click.option("--state", type=click.Choice(STATES, case_sensitive=False), help="This outcome."),
    click.option(
        "--errored/--no-errored",
        default=None,
        help="Failed or threw on some run, or did neither.",
    ),
    click.option("--stalled/--no-stalled", default=None, help="Lost by a worker, or never."),
    click.option("--trace-id", type=filled, metavar="ID", help="This trace or flow."),
    click.option("--error-group", type=filled, metavar="ID", help="This group of /v1/errors."),
    click.option("--min-duration-ms", type=parse_count, metavar="MS", help="Ran at least so long."),
    click.option(
        "--since",
        type=parse_time,
        metavar="TIME",
        help="Finished since: 2h, 7d, 2026-01-31T14:00Z.",
    ),
    click.option("--until", type=parse_time, metavar="TIME", help="Finished before."),
)
_PASSED_AS_TEXT = (
    *("query", "state", "errored", "stalled"),
    *("trace_id", "error_group", "min_duration_ms"),
)


def with_filters(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the filter flags, and their meaning as its `filters` argument."""

    @functools.wraps(command)
    def call(*arguments: Any, since: int | None, until: int | None, **options: Any) -> None:
        if since is not None and until is not None and since >= until:
            raise UsageError("--since is not before --until, so nothing can match. Swap them.")
        given = {name: options.pop(name) for name in _PASSED_AS_TEXT}
        texts = {name: str(value) for name, value in given.items() if value is not None}
        # Inside an array a name is literal, even `All`.
        texts |= {name: json.dumps(options.pop(name)) for name in ("queue", "name")}
        filters = parse_filters(texts | {"q": " ".join(options.pop("words"))})
        command(*arguments, filters=replace(filters, since_ms=since, until_ms=until), **options)

    for flag in reversed(_FLAGS):
        flag(call)
    return call
