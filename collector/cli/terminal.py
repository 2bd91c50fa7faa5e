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

_HEADINGS = ("FINISHED", "QUEUE", "NAME", "ID", "STATE", "ATTEMPTS", "MS", "ERROR")
_UNFINISHED_HEADINGS = ("ADDED", "QUEUE", "NAME", "ID", "STATUS", "ERROR")
_CELL_LENGTH = 80


def say(text: str, *, err: bool = False) -> None:
    """One line. Notes that a pipe should not get go to standard error."""
    _echo(printable(text), err)


def _echo(text: str, err: bool = False) -> None:
    encoding = (sys.stderr if err else sys.stdout).encoding
    click.echo(text.encode(encoding, "backslashreplace").decode(encoding), err=err)


class Table:
    """Prints finishes, or else unfinished jobs, a page at a time. Its columns only ever grow."""

    def __init__(self, *, of_unfinished: bool = False, is_fleet: bool = False) -> None:
        headings = ("INSTANCE",) * is_fleet + (_UNFINISHED_HEADINGS if of_unfinished else _HEADINGS)
        self._cells: Callable[[Row], list[str]] = _unfinished_cells if of_unfinished else _cells
        self._unprinted: list[Sequence[str]] = [headings]
        self._widths = [0] * len(headings)

    def _line(self, row: Row) -> list[str]:
        return ([_cell(row["instance"])] if "instance" in row else []) + self._cells(row)

    def print(self, rows: Sequence[Row]) -> None:
        lines, self._unprinted = [*self._unprinted, *map(self._line, rows)], []
        columns = []
        for place, cells in enumerate(zip(*lines, strict=True)):
            widths = {cell: _width(cell) for cell in set(cells)}
            most = self._widths[place] = max(self._widths[place], *widths.values())
            columns.append([cell + " " * (most - widths[cell]) for cell in cells])
        if lines:
            _echo("\n".join("  ".join(cells).rstrip() for cells in zip(*columns, strict=True)))


def _cells(row: Row) -> list[str]:
    names = ("queue", "name", "id", "state", "attempts", "duration_ms", "last_error")
    return [show_time(row["finished_at"]), *(_cell(row[name]) for name in names)]


def _unfinished_cells(row: Row) -> list[str]:
    status, rest, time_ms = status_text(row)
    added = row["created_at"] and show_time(row["created_at"])
    fate = status + rest + (show_time(time_ms) if time_ms else "")
    cells = (added or None, row["queue"], row["name"], row["id"], fate, row["last_error"])
    return list(map(_cell, cells))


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
