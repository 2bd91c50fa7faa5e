"""Whether the history file can be written, what it lacks, and how large it will grow."""

import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from collector.cli.diagnosis.traffic import Traffic
from collector.core.clock import DAY, HOUR, now_ms
from collector.core.errors import HoofprintError
from collector.core.settings import Settings, glob_matcher
from collector.core.wording import counted, show_size, some_of
from collector.model.record import COMPLETED, FAILED
from collector.sources.findings import Finding, fail, ok, warn
from collector.store import disk, lifetimes, shortage
from collector.store.database import (
    bytes_in_use,
    damage_message,
    format_of,
    is_damage,
    open_for_reading,
)
from collector.store.disk import bytes_on_disk
from collector.store.schema import FORMAT

_PAGE_CHECK_SECONDS = 30
_ROWS_TO_MEASURE = 10_000
# Until the file has rows to measure, a row's size is estimated from its payload's.
_ROW_BYTES = 400
_PAGE_SLACK = 1.07
_USUAL_INDEX_SHARE = 0.9
_USUAL_PAYLOAD_BYTES = 600


def check_storage(settings: Settings, traffic: list[Traffic]) -> Iterator[Finding]:
    if not settings.store_enabled:
        yield warn("STORE_ENABLED is false, so no history is kept.")
        return
    path = settings.store_db_path
    try:
        exists = format_of(path)
        folder = next(parent for parent in path.resolve().parents if parent.exists())
        _require_writable(path.resolve(), folder)
        free = disk.free_bytes(path)
        row_bytes = None
        if exists:
            with closing(open_for_reading(path, any_format=True)) as db:
                yield from _check_pages(db, path)
                (jobs,) = db.execute("select count(*) from jobs").fetchone()
                size = show_size(bytes_on_disk(path))
                yield ok(f"{path} is writable, and holds {counted(jobs, 'job')} in {size}.")
                if exists < FORMAT:
                    yield ok(f"The collector will upgrade it to format {FORMAT}.")
                if short := shortage.current(db):
                    level = fail if short.is_failure else warn
                    yield level(short.text)
                yield from _check_payloads(db, settings)
                row_bytes = bytes_in_use(db) / jobs if jobs >= _ROWS_TO_MEASURE else None
        else:
            yield ok(f"{path} can be created.")
    except HoofprintError as error:
        yield fail(str(error))
    except (OSError, sqlite3.Error) as error:
        yield fail(f"Cannot use {path}: {error}. Check STORE_DB_PATH and its permissions.")
    else:
        yield _forecast(settings, traffic, row_bytes, free)


def _require_writable(path: Path, folder: Path) -> None:
    if not folder.is_dir():
        raise HoofprintError(f"{folder} is not a folder. Set another STORE_DB_PATH.")
    beside = (Path(f"{path}{suffix}") for suffix in ("", "-wal", "-shm", ".lock"))
    for place in (folder, *filter(Path.exists, beside)):
        if not os.access(place, os.W_OK):
            raise HoofprintError(
                f"This user cannot write {place}. Change that, or set another STORE_DB_PATH."
            )
    if disk.is_full(path):
        raise disk.DiskFull(path)


def _check_pages(db: sqlite3.Connection, path: Path) -> Iterator[Finding]:
    deadline = time.monotonic() + _PAGE_CHECK_SECONDS
    # This check runs few of SQLite's steps, so only an interrupt ends it in time.
    timer = threading.Timer(_PAGE_CHECK_SECONDS, db.interrupt)
    timer.start()
    try:
        (verdict,) = db.execute("pragma quick_check(1)").fetchone()
    except sqlite3.DatabaseError as error:
        if not is_damage(error) and time.monotonic() >= deadline:
            advice = f"`sqlite3 {path} 'pragma quick_check'` reads all of it."
            yield warn(f"{path} is too large to be checked for damage here. {advice}")
            return
        verdict = str(error)
    finally:
        timer.cancel()
    if verdict != "ok":
        raise HoofprintError(damage_message(path, verdict.splitlines()[-1]))


def _check_payloads(db: sqlite3.Connection, settings: Settings) -> Iterator[Finding]:
    skips = glob_matcher(settings.store_skip_payload_queues)
    queues = db.execute(
        "select queue, sum(stored - with_payload) as lacking, sum(stored) from totals"
        " where split = 'error' and span = ? and start >= ?"
        " group by queue having lacking order by lacking desc",
        (HOUR, now_ms() - DAY),
    )
    if losses := [f"{q} ({lost:,} of {jobs:,})" for q, lost, jobs in queues if not skips(q)]:
        yield warn(f"Jobs of the last day that lack their payload: {some_of(losses)}.")


def _forecast(
    settings: Settings, traffic: list[Traffic], row_bytes: float | None, free: int
) -> Finding:
    room = f"{show_size(free)} is free on its disk."
    if not any(each.jobs_per_second for each in traffic):
        return ok(f"There is no traffic to foresee its size from. {room}")
    daily_jobs = daily_bytes = final_bytes = 0.0
    for each in traffic:
        payload = min(each.payload_bytes or _USUAL_PAYLOAD_BYTES, settings.store_max_field_bytes)
        jobs = each.jobs_per_second * 86_400
        index_share = _USUAL_INDEX_SHARE if each.index_share is None else each.index_share
        size = jobs * (row_bytes or _ROW_BYTES + (_PAGE_SLACK + index_share) * payload)
        daily_jobs += jobs
        daily_bytes += size
        for share, state in ((1 - each.failed_share, COMPLETED), (each.failed_share, FAILED)):
            days = lifetimes.lifetime(settings, state, each.queue.label) / DAY
            final_bytes += size * share * (days or float("inf")) if share else 0
    caps = (settings.store_max_bytes, settings.store_max_rows * daily_bytes / daily_jobs)
    final_bytes = min((final_bytes, *filter(None, caps)))
    pace = f"At the recent rate of {counted(round(daily_jobs), 'job')} a day"
    remedy = "Jobs will end early to fit it. Enlarge the disk, or keep them for less time."
    if final_bytes == float("inf"):
        growth = f"it grows by about {show_size(daily_bytes)} a day without end"
        return warn(f"{pace}, {growth}. {room} {remedy}")
    text = f"{pace}, it levels off at about {show_size(final_bytes)}."
    if final_bytes > disk.Space(bytes_on_disk(settings.store_db_path), 0, free).room:
        return warn(f"{text} Only {room} {remedy}")
    return ok(f"{text} {room}")
