"""Refusing a feature whose extra is not installed, with a command that installs it."""

import shlex
import sys
from importlib.util import find_spec
from pathlib import Path

from collector.core.errors import HoofprintError

_MODULES = {
    "chdb": ("chdb", "clickhouse_connect"),
    "clickhouse": ("clickhouse_connect",),
    "demo": ("bullmq",),
    "mcp": ("mcp",),
    "notify": ("apprise",),
    "postgres": ("psycopg",),
    "replay": ("bullmq",),
}


class MissingExtra(HoofprintError):
    pass


def require(feature: str, *extras: str) -> None:
    missing = [extra for extra in extras if not all(map(find_spec, _MODULES[extra]))]
    if missing:
        names = " and ".join(f"`{extra}`" for extra in missing)
        # Datasette depends on pip, so even an environment made by pipx or uv has it.
        command = shlex.join([sys.executable, "-m", "pip", "install", *_requirements(missing)])
        raise MissingExtra(
            f"{feature} needs the extra{'s' if missing[1:] else ''} {names}. Run: {command}"
        )


def _requirements(extras: list[str]) -> list[str]:
    """Never `hoofprint[extra]`: on a package index, that name is not ours."""
    from importlib.metadata import requires  # Slow to import, and needed only here.

    markers = {f"extra == '{extra}'" for extra in extras}
    lines = (line.partition("; ") for line in requires("hoofprint") or ())
    found = [(requirement, marker) for requirement, _, marker in lines if marker in markers]
    if {marker for _, marker in found} != markers:  # An editable install, older than its source.
        return ["--editable", f"{Path(__file__).parents[2]}[{','.join(extras)}]"]
    return [requirement for requirement, _ in found]
