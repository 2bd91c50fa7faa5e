"""One healthy queue with enough workers, whose jobs arrive as a CSV file of counts says."""

import csv
import math
import random
from collections import Counter
from datetime import UTC, datetime
from itertools import pairwise

import click

from benchmarks.incidents.queue import Queue
from benchmarks.incidents.watch import LIMITS, Rules
from collector.core.clock import SECOND

_SAMPLED = 200  # Of a row's jobs, so many get a time of their own, and the rest come evenly.


def read(path):
    """Each row's time in milliseconds and its jobs, oldest first."""
    rows = Counter()
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        for number, row in enumerate(csv.reader(file), 1):
            cells = [cell.strip() for cell in row]
            if not any(cells) or [cell.lower() for cell in cells] == ["timestamp", "value"]:
                continue
            try:
                text, value = cells
                time, jobs = datetime.fromisoformat(text), float(value)
                if not 0 <= jobs < math.inf:
                    raise ValueError
            except ValueError:
                raise click.UsageError(
                    f"Line {number} of {path} is {','.join(row)[:80]!r}. "
                    "Write a time and a count, as in 2027-01-02 09:30:00,57."
                ) from None
            rows[int(time.replace(tzinfo=time.tzinfo or UTC).timestamp() * SECOND)] += round(jobs)
    if len(rows) < 2:
        raise click.UsageError(f"{path} needs at least two rows of timestamp,value.")
    return sorted(rows.items())


def alarms(rows):
    """A row's jobs arrive at random between its time and the next row's."""
    chance, step = random.Random(0), LIMITS.step
    end = 2 * rows[-1][0] - rows[-2][0]
    added = Counter()
    for (start, jobs), (until, _) in pairwise([*rows, (end, 0)]):
        steps = range(start // step, max(until // step, start // step + 1))
        evenly = max(0, jobs - _SAMPLED) // len(steps)
        added.update(dict.fromkeys(steps, evenly))
        added.update(chance.choices(steps, k=jobs - evenly * len(steps)))
    first = rows[0][0] // step
    queue = Queue(0, 2 * (1 + max(added.values())) * SECOND / step, 200, 0.5, has_mishaps=False)
    rules = Rules(first * step)
    for each in range(first, end // step):
        rules.see(queue.step(each * step, (each + 1) * step, added[each]))
    return rules.all
