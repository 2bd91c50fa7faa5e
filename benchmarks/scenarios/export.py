"""The CPU time of exporting 100,000 rows as CSV, and of printing them as a table."""

import csv
import io
import os
import subprocess
import sys
from collections.abc import Iterator

from benchmarks import histories, rig
from benchmarks.report import Row, at_most, check


def run(bench: rig.Bench) -> Iterator[Row]:
    rows = bench.size(100_000, 10_000)
    history = histories.warm(histories.history(rows))
    with rig.hoofprint(bench.folder, "serve", STORE_DB_PATH=history) as app:
        for label, options in (("CSV", {}), ("CSV for a spreadsheet", {"_spreadsheet": 1})):
            before = rig.process_seconds(app.pid)
            text = app.get("/console.csv", _all=1, **options).text
            seconds = rig.process_seconds(app.pid) - before
            check(len(list(csv.reader(io.StringIO(text)))) == rows + 1, f"The {label} lacks rows.")
            yield at_most(f"{rows:,} rows as {label}", seconds, 2.5, " CPU s")
    before = sum(os.times()[2:4])
    table = subprocess.check_output(
        [sys.executable, "-m", "collector", "search", "--limit", "0"],
        env=os.environ | {"STORE_DB_PATH": str(history)},
    )
    check(table.count(b"\n") == rows + 1, "The table lacks rows.")
    yield at_most(f"{rows:,} rows as a table", sum(os.times()[2:4]) - before, 2.5, " CPU s")
