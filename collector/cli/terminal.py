"""What the one-shot commands print. Job text passes through here, so it cannot drive a terminal."""

import sys
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import click

from collector.core.logs import printable
from collector.core.wording import show_time
from collector.model.status_text import status_text

Row = Mapping[str, Any]

_CELL_LENGTH = 80


def say(text: str, *, err: bool = False) -> None:
    """One line. Notes that a pipe should not get go to standard error."""
    _echo(printable(text), err)


def _echo(text: str, err: bool = False) -> None:
    encoding = (sys.stderr if err else sys.stdout).encoding
    click.echo(text.encode(encoding, "backslashreplace").decode(encoding), err=err)


class Table:
    """Prints finishes, or else unfinished jobs, a page at a time. Its columns only ever grow."""

    def __init__(self) -> None:
        self._widths: dict[int, int] = {}

    def print(self, rows: Sequence[Row]) -> None:
        described = list(map(_by_heading, rows))
        lines = [list(map(_cell, row.values())) for row in described]
        if described and not self._widths:
            lines.insert(0, list(described[0]))
        columns = []
        for place, cells in enumerate(zip(*lines, strict=True)):
            widths = {cell: _width(cell) for cell in set(cells)}
            most = self._widths[place] = max(self._widths.get(place, 0), *widths.values())
            columns.append([cell + " " * (most - widths[cell]) for cell in cells])
        if lines:
            _echo("\n".join("  ".join(cells).rstrip() for cells in zip(*columns, strict=True)))


def _by_heading(row: Row) -> dict[str, object]:
    instance = {"INSTANCE": row["instance"]} if "instance" in row else {}
    job = {"QUEUE": row["queue"], "NAME": row["name"], "ID": row["id"]}
    if "status" in row:
        status, rest, time_ms = status_text(row)
        time = {"ADDED": show_time(row["created_at"]) if row["created_at"] else None}
        fate = {"STATUS": status + rest + (show_time(time_ms) if time_ms else "")}
    else:
        time = {"FINISHED": show_time(row["finished_at"])}
        fate = {"STATE": row["state"], "ATTEMPTS": row["attempts"], "MS": row["duration_ms"]}
    return {**instance, **time, **job, **fate, "ERROR": row["last_error"]}


@lru_cache(maxsize=4096, typed=True)
def _cell(value: object) -> str:
    text = printable("" if value is None else str(value)) or "-"
    return text if len(text) <= _CELL_LENGTH else text[: _CELL_LENGTH - 1] + "…"


def _width(text: str) -> int:
    letters = "" if text.isascii() else text
    return len(text) + sum(unicodedata.east_asian_width(letter) in "WF" for letter in letters)


def confirm(question: str) -> bool:
    try:
        return click.confirm(question, err=True)
    except click.Abort:  # There is no terminal to answer, or the answer was Ctrl-C.
        return False


@contextmanager
def progress(total: int) -> Iterator[Callable[[int], None]]:
    """Yields a function to call with each number of jobs read. Only a terminal shows the bar."""
    with click.progressbar(
        length=total, label="Jobs", show_pos=True, file=sys.stderr, hidden=not sys.stderr.isatty()
    ) as bar:
        yield bar.update
