"""The filters of /v1/search as flags, with times as people type them."""

import functools
import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import click

from collector.cli.options import filled, parse_count
from collector.core.errors import UsageError
from collector.model.record import STATES
from collector.query.filters import PARAMETERS, parse_filters, parse_time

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


def with_filters(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the filter flags, and their meaning as its `filters` argument.

    A flag of the command's own that is named like a filter joins them.
    """

    @functools.wraps(command)
    def call(*arguments: Any, since: int | None, until: int | None, **options: Any) -> None:
        if since is not None and until is not None and since >= until:
            raise UsageError("--since is not before --until, so nothing can match. Swap them.")
        given = {name: options.pop(name) for name in PARAMETERS if name in options}
        texts = {name: str(value) for name, value in given.items() if value is not None}
        # Inside an array a name is literal, even `All`.
        texts |= {name: json.dumps(given[name]) for name in ("queue", "name")}
        filters = parse_filters(texts | {"q": " ".join(options.pop("words"))})
        command(*arguments, filters=replace(filters, since_ms=since, until_ms=until), **options)

    for flag in reversed(_FLAGS):
        flag(call)
    return call
