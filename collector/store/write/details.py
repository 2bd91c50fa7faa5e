"""The wide half of a finish, stored in `job_contents` and read through the view `job_details`.

Two things that most jobs repeat are stored in short: options, and the times of a single run.
"""

import sqlite3
from collections import Counter

import orjson

from collector.model.record import Record
from collector.query.text import needs_folding
from collector.store.bulk_sql import insert_rows, select_rows
from collector.store.database import as_json
from collector.store.indexes import GIVEN
from collector.store.write.more_words import more_words

_INSERT = """insert or fail into job_contents (
  seq, needs_folding, more_words, data, shared_opts, opts, result, stacktrace, runs, logs, progress
)"""


def add(db: sqlite3.Connection, seqs: list[int], records: list[Record]) -> None:
    shared = _share(db, Counter([record.opts for record in records]))
    rows = [
        (
            seq,
            needs_folding(job),
            more_words(job),
            job.data,
            shared.get(job.opts, 0),
            "" if job.opts in shared else job.opts,
            job.result,
            job.stacktrace,
            _short_runs(job),
            job.logs,
            job.progress,
        )
        for seq, job in zip(seqs, records, strict=True)
    ]
    insert_rows(db, _INSERT, rows)


def delete(db: sqlite3.Connection, seqs: list[int]) -> None:
    """Shared options go with their last job, so that a purge leaves none behind."""
    left = db.execute(
        f"""update shared_opts set jobs = jobs - gone from (
          select shared_opts as id, count(*) as gone from job_contents where {GIVEN} group by 1
        ) as used where used.id = shared_opts.id returning id, jobs""",
        (as_json(seqs),),
    ).fetchall()
    db.executemany("delete from shared_opts where id = ?", [(id,) for id, n in left if not n])
    db.execute(f"delete from job_contents where {GIVEN}", (as_json(seqs),))


def recount(db: sqlite3.Connection) -> None:
    """After rows of either table were lost with a damaged page."""
    lost = "shared_opts and shared_opts not in (select id from shared_opts)"
    db.execute(f"update job_contents set shared_opts = 0 where {lost}")
    db.execute("update shared_opts set jobs = 0")
    db.execute(
        """update shared_opts set jobs = found from (
          select shared_opts as id, count(*) as found from job_contents group by 1
        ) as used where used.id = shared_opts.id"""
    )
    db.execute("delete from shared_opts where jobs = 0")


def _share(db: sqlite3.Connection, jobs_by_opts: Counter[str]) -> dict[str, int]:
    """The ids of the options that are shared already, or that several of these jobs have."""
    repeated = [(opts, 0) for opts, jobs in jobs_by_opts.items() if jobs > 1 and opts]
    insert_rows(db, "insert or ignore into shared_opts (opts, jobs)", repeated)
    known = "shared_opts where opts in (select value from json_each(?))"
    ids = dict(select_rows(db, "opts, id", known, as_json(list(jobs_by_opts))))
    insert_rows(
        db,
        "with used (id, more) as (",
        [(id, jobs_by_opts[opts]) for opts, id in ids.items()],
        ") update shared_opts set jobs = jobs + more from used where used.id = shared_opts.id",
    )
    return ids


def _short_runs(job: Record) -> str:
    """A single run that completed, as the milliseconds from each of its times to the finish.

    This saves 47 bytes, which is 3% of a typical row.
    """
    at = job.finished_at
    match orjson.loads(job.runs) if job.runs.endswith(',"completed"]]') else None:
        case [[ready, started, ended, _]] if ready and started and ended:
            return f" [{at - ready},{at - started},{at - ended}]"
    return job.runs
