"""Run the scenarios and print one Markdown table."""

import importlib
import json
import os
import platform
import re
import sqlite3
import subprocess
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType

import click
import psutil

from benchmarks import report
from benchmarks.load import NODE_MODULES
from benchmarks.rig import Bench
from tests.support import program

DEFAULT = (
    *("drain", "redis_cost", "idle", "payloads", "latency", "sustained", "steady"),
    *("unfinished", "scrape", "queues"),
    *("search", "query", "statistics", "console", "heavy_sql", "export", "upkeep", "growth"),
    *("size", "causes", "large", "postgres"),
)
ALL = (*DEFAULT, "ten_million", "fleet", "interfaces")


def _scenario(name: str) -> ModuleType:
    return importlib.import_module(f"benchmarks.scenarios.{name}")


def _machine() -> str:
    cpu_info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpu_info.read_text() if cpu_info.exists() else "")
    redis, node = (
        re.search(r"\d+\.\d+\.\d+", subprocess.getoutput(f"'{program(name)}' --version"))[0]
        for name in ("redis-server", "node")
    )
    bullmq = json.loads((NODE_MODULES / "bullmq-5" / "package.json").read_text())["version"]
    return (
        f"{model[1] if model else platform.machine()}, {os.cpu_count()} cores shared by all"
        f" processes, {psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()};"
        f" Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}, Redis {redis},"
        f" Node {node}, BullMQ {bullmq}."
    )


@click.command(
    epilog="\b\n"
    + "\n".join(f"{name:12} {_scenario(name).__doc__.splitlines()[0]}" for name in ALL)
)
@click.argument("scenarios", nargs=-1, type=click.Choice(ALL), metavar="[SCENARIO]...")
@click.option("--quick", is_flag=True, help="Tiny sizes, only to show that the scenarios work.")
@click.option("--reuse", is_flag=True, help="Reuse the last backlog and the baseline's drains.")
def main(scenarios: tuple[str, ...], quick: bool, reuse: bool) -> None:
    """Measure Hoofprint against its targets, by default in all but the last three.

    Large files are built once and kept in benchmarks/.cache. The exit code is 1 if jobs were
    lost or replies were wrong; a missed target only shows in the table.
    """
    click.echo(_machine())
    if quick:
        click.echo("\nQuick sizes: these figures say nothing about the targets.")
    click.echo(f"\n{report.HEADER}")
    failed = []
    for name in scenarios or DEFAULT:
        started = time.monotonic()
        with TemporaryDirectory(prefix="hoofprint-bench-") as folder:
            try:
                for row in _scenario(name).run(Bench(Path(folder), quick, reuse)):
                    click.echo(row)
            except (report.CheckFailed, AssertionError) as error:
                click.echo(report.Row(name, "a check failed", met=False))
                report.progress(str(error))
                failed.append(name)
        report.progress(f"{name} took {time.monotonic() - started:.0f} s")
    if failed:
        raise click.ClickException(f"Checks failed in {', '.join(failed)}.")


if __name__ == "__main__":
    main()
