"""Fuzzes the `query` language with atheris: any text is searched, or refused with its cause.

Run it as `python -m tests.fuzz.query -max_total_time=60 -max_len=300`.
"""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["collector.store", "lark"]):
    from tests.query.query_promises import check

from collector.store.database import open_for_writing
from tests.query.test_query import JOBS_BY_ID, NOW, TRACEPARENT, UUID
from tests.support.history import attempt, finish, seed, unfinished

SEEDS = (
    'ann.lee@example.com OR -(queue:a* AND "a phrase") data."a b".0:>=1.5',
    f"{UUID} trace:{TRACEPARENT} is:unresolved state:f* duration:>5s wait:<1m attempts:2",
    'error:x stack:"y z"* log:é result:北京 result.a:"\\u0041" id:8 name:“n” worker:* scheduler:s',
)


def main():
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as corpus:
        jobs = [finish(id, NOW, **job) for id, job in JOBS_BY_ID.items()]
        file = Path(folder, "history.db")
        seed(file, jobs, unfinished=[unfinished("u")], attempts=[attempt(jobs[0], 1, NOW)])
        db = open_for_writing(file)
        for number, text in enumerate(SEEDS):
            Path(corpus, str(number)).write_text(text)
        atheris.Setup([*sys.argv, corpus], lambda raw: check(db, raw.decode(errors="replace")))
        atheris.Fuzz()


if __name__ == "__main__":
    main()
