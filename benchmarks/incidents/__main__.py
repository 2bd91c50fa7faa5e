"""`python -m benchmarks.incidents`."""

import json
from pathlib import Path

import click

from benchmarks.incidents import arrivals
from benchmarks.incidents.score import score
from collector.core.clock import DAY

_HALVES = {"tuning": 0, "held-out": 2001}  # The first seed of each.


@click.command()
@click.option("--arrivals", "path", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--half", type=click.Choice(list(_HALVES)), help="Only these seeds.")
@click.option("--queues", type=click.IntRange(1), default=27, help="In each half.")
@click.option("--days", type=click.IntRange(5), default=21)
@click.option("--explain", is_flag=True, help="List each miss and each false alarm.")
def main(path, half, queues, days, explain):
    """Score the incident rules on made-up queues, or list the incidents of a file of arrivals."""
    if path:
        for alarm in arrivals.alarms(arrivals.read(path)):
            line = {"kind": alarm.kind, "opened_at": alarm.opened_at, "summary": alarm.text}
            click.echo(json.dumps(line))
        return
    for name in [half] if half else _HALVES:
        rules, thresholds = score(range(_HALVES[name], _HALVES[name] + 2 * queues, 2), days)
        click.echo(f"{name}\n  rules:      {rules.row()}\n  thresholds: {thresholds.row()}")
        for traffic, each in [*rules.misses, *rules.false_alarms] * explain:
            day = (getattr(each, "start", 0) or each.opened_at) - traffic.start
            click.echo(f"  {traffic.seed} {traffic.shape}, day {day / DAY:.2f}: {each}")


if __name__ == "__main__":
    main()
