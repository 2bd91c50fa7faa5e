"""After `hoofprint purge` the text is nowhere in the files' bytes, and nothing brings it back."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from time import monotonic
from types import SimpleNamespace

import pytest

from collector.core.clock import HOUR, now_ms
from collector.model.record import Gap
from collector.redaction.cutting import cut_json
from collector.store import checkpoints
from collector.store.gaps import MARGIN_MS
from collector.store.purge import scrub as purge_scrub
from tests.support.checks import closed_gaps
from tests.support.history import attempt, finish, random_finishes, seed, sweep, unfinished

SECRET = "ZqxLeakedValue"
# Byte 121 of the -shm file is the lock that SQLite holds during a checkpoint.
CHECKPOINTING = """
import fcntl, sys
with open(sys.argv[1], "r+b") as shm:
    fcntl.lockf(shm, fcntl.LOCK_EX, 1, 121)
    print(flush=True)
    sys.stdin.read()
"""


def holds(path, text):
    """Whether any file of the history has the text: as it is, in lower case or as an index tag.

    The index leaves out the start that a term shares with the one before, so ends count too.
    """
    content = b"".join(file.read_bytes() for file in path.parent.glob(f"{path.name}*"))
    forms = (text.encode(), text.lower().encode(), text.encode().hex().encode())
    return any(form[4:] in content for form in forms)


def assert_consistent(cli):
    cli.rows("insert into jobs_fts (jobs_fts, rank) values ('integrity-check', 1)")
    by_name = "queue, name, state from {} group by 2, 3, 4 having n order by 2, 3, 4"
    rows = cli.rows("select count(*) as n, " + by_name.format("jobs"))
    for span in (60_000, 3_600_000):
        source = f"totals where split = 'name' and span = {span}"
        assert cli.rows("select sum(stored) as n, " + by_name.format(source)) == rows


@pytest.fixture
def others(cli):
    records = random_finishes(200, now_ms() - 6 * HOUR)
    seed(cli.db_path, records)
    return sorted(record.id for record in records)


@pytest.mark.parametrize(
    "fields",
    [
        {"data": {"note": f"first line\n{SECRET}"}},
        {"id": SECRET},
        {"name": f"mail {SECRET}"},
        {"trace_id": SECRET},
        {"state": "Failed", "last_error": f"Key {SECRET} is refused"},
        {"state": "Failed", "last_error": f"Order {SECRET}7 has no lines"},
        {"result": json.dumps({"echo": SECRET})},
        {"stacktrace": json.dumps([f"Error: no\n{SECRET}\n  at run"])},
        {"opts": json.dumps({"de": {"id": SECRET}})},
        {"parent_id": SECRET},
        {"root_id": SECRET},
        {"scheduler_id": SECRET},
        {"worker": SECRET},
    ],
    ids=lambda fields: list(fields)[-1],
)
def test_text_goes_from_whichever_field_holds_it(cli, others, fields):
    seed(cli.db_path, [finish(**{"id": "holder"} | fields)])
    assert holds(cli.db_path, SECRET)
    assert "Erased 1 job." in cli("purge", SECRET, "--yes").stdout
    assert not holds(cli.db_path, SECRET)
    assert cli.ids() == others
    assert cli.rows("select sum(jobs) from hourly_totals") == [(201,)]
    assert_consistent(cli)


def test_text_goes_from_summaries_and_free_pages_after_its_rows_have_expired(cli, others):
    old = now_ms() - 400 * HOUR
    fields = {"name": SECRET, "last_error": f"No {SECRET}", "data": [SECRET] * 5000}
    seed(cli.db_path, [finish("old", old, state="Failed", **fields)])
    assert sweep(cli.db_path, now_ms()) == 1 and holds(cli.db_path, SECRET)
    assert "No stored job matches" in cli("purge", SECRET, "--yes").stdout
    assert not holds(cli.db_path, SECRET)
    assert cli.rows(f"select name, jobs from hourly_totals where hour_ms <= {old}") == [
        ("__other__", 1)
    ]


def test_purge_after_purge_leaves_no_word_in_an_index_of_any_shape(cli):
    for turn, words in enumerate((0, 5000, 5000, 0)):
        for batch in range(1 + 6 * turn):
            data = [f"{SECRET}{batch}x{SECRET}", *range(words)]
            seed(cli.db_path, [finish(f"keep{batch}"), finish("holder", data=data)])
        with closing(sqlite3.connect(cli.db_path)) as db, db:  # Retention, half through a merge.
            db.execute("insert into jobs_fts (jobs_fts, rank) values ('merge', -1)")
        cli("purge", SECRET, "--yes")
        assert not holds(cli.db_path, SECRET)
    assert_consistent(cli)


def test_a_purge_by_trace_takes_names_and_errors_that_only_those_jobs_had(cli):
    now = now_ms()
    failed = {"state": "Failed", "trace_id": "customer"}
    seed(
        cli.db_path,
        [
            finish("kept", now - 9, state="Failed", last_error="No user kept@example.com"),
            finish("a", now, last_error=f"No user {SECRET}@example.com", **failed),
            finish("b", now, name=SECRET, last_error=f"{SECRET} said no", **failed),
        ],
    )
    cli("purge", "--trace-id", "customer", "--yes")
    assert not holds(cli.db_path, SECRET)
    assert cli.rows("select pattern, sample from error_groups order by 1") == [
        ("(purged)", ""),
        ("No user <email>", "No user kept@example.com"),
    ]
    assert_consistent(cli)


def test_only_what_matches_goes(cli):
    seed(
        cli.db_path,
        [
            finish("exact", data=["alice@example.com"]),
            finish("accented", result='"Al\\u00edce@example.com"'),
            finish("escaped", stacktrace='["No alice\\u0040example.com"]'),
            finish("longer", data=["malice@example.com"]),
            finish("elsewhere", queue="All", data=["alice@example.com"]),
            finish("apart", name="alice", data=["example.com"]),
        ],
    )
    said = cli("purge", "alice@example.com", "--queue", "emails", "--yes").stdout
    assert cli.ids() == ["accented", "apart", "elsewhere", "longer"]
    assert "In 1 of them the words are in a stack trace" in said
    assert "leaves 2 jobs with the text inside longer words" in said
    cli("purge", "--queue", "All", "--yes")
    assert cli.ids() == ["accented", "apart", "longer"]
    cli("purge", "alice@example.com", "--substring", "--yes")
    assert cli.ids() == ["apart"]


@pytest.mark.parametrize(
    "word", ["1798", "attempt", "completed", "true", "redacted", "worker.js", "cut"]
)
def test_words_never_match_what_bullmq_or_hoofprint_wrote(cli, word):
    at = 1_798_000_000_000
    ours = {
        "opts": json.dumps({"attempts": 3, "timestamp": at, "removeOnComplete": True}),
        "runs": json.dumps([[at, at, at + 1, "retried", "", "No"], [at, at, at + 2, "completed"]]),
        "stacktrace": json.dumps(["Error: No\n    at run (/app/worker.js:1798:7)"]),
        "result": cut_json(["x" * 2000], 300, 1798),
        "data": {"attempt": 1, "isCompleted": True, "password": "[redacted]"},
    }
    kept = [finish(f"repeat:daily:{at + n}", at + n, **ours) for n in range(3)]
    seed(cli.db_path, [*kept, finish("holder", at, data={"note": f"See {word}"})])
    with closing(sqlite3.connect(cli.db_path)) as db, db:
        db.execute(
            "insert into incidents (kind, queue, subject, wording, selection, opened_at)"
            " values ('retry_storm', 'emails', 'No', '1798 jobs are retrying on ⟦No⟧', ?, 1)",
            (json.dumps({"errored": "true", "since_ms": str(at)}),),
        )
    assert "Erased 1 job." in cli("purge", word, "--yes").stdout
    assert cli.ids() == [job.id for job in kept]
    assert cli.rows("select subject from incidents") == [("No",)]


def test_a_key_goes_if_it_is_an_address_or_an_id_and_is_otherwise_told_of(cli):
    keys = {"mail": "ann@example.com", "id": "ann_1317", "field": "annotation"}
    seed(cli.db_path, [finish(id, data={key: 1}) for id, key in keys.items()])
    assert "This leaves 1 job with the text" in cli("purge", "ann", "--yes").stdout
    assert cli.ids() == ["field"]
    assert "Erased 1 job." in cli("purge", "ann", "--substring", "--yes").stdout


def test_it_asks_first(cli, others):
    for answer in ("n\n", "\n", ""):
        result = cli("purge", "--queue", "emails", input=answer, exit_code=1)
        assert "Nothing was erased. Answer y, or pass --yes." in result.stderr
        assert cli.ids() == others
    ((emails,),) = cli.rows("select count(*) from jobs where queue = 'emails'")
    assert f"Erase {emails} jobs for good?" in cli("purge", "--queue", "emails", input="y\n").stderr
    assert len(cli.ids()) == len(others) - emails


def test_a_reader_in_the_way_is_named_and_a_rerun_finishes(cli, others, monkeypatch):
    monkeypatch.setattr(purge_scrub, "_READER_WAIT_SECONDS", 0.01)
    seed(cli.db_path, [finish("holder", data=[SECRET])])
    with closing(sqlite3.connect(cli.db_path)) as reader:
        reader.execute("begin")
        reader.execute("select count(*) from jobs").fetchall()
        said = cli("purge", SECRET, "--yes", exit_code=1).stderr
        assert "may still be in the bytes" in said and "run the same purge again" in said
        reader.rollback()
        cli("purge", SECRET, "--yes")
        assert cli.db_path.with_name("history.db-wal").stat().st_size == 0
    assert not holds(cli.db_path, SECRET) and cli.ids() == others


def test_it_waits_for_another_programs_checkpoint(cli, others, monkeypatch):
    """A collector that writes meanwhile may be copying the log into the file."""
    seed(cli.db_path, [finish("holder", data=[SECRET])])
    command = [sys.executable, "-c", CHECKPOINTING, f"{cli.db_path}-shm"]
    with closing(sqlite3.connect(cli.db_path)) as keeps_the_log:
        keeps_the_log.execute("select * from meta").fetchall()
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
            other.stdout.readline()
            waits = []

            def sleep(seconds):
                waits.append(seconds)
                if len(waits) == 100:
                    other.communicate()

            monkeypatch.setattr(
                checkpoints, "time", SimpleNamespace(sleep=sleep, monotonic=monotonic)
            )
            cli("purge", SECRET, "--yes")
        assert len(waits) == 100
        assert cli.db_path.with_name("history.db-wal").stat().st_size == 0
    assert not holds(cli.db_path, SECRET)


def test_beside_a_collector_neither_repair_nor_backfill_brings_it_back(start_hoofprint, bullmq):
    collector = start_hoofprint("collect")
    bullmq.run("emails", data={"fail": f"Refused {SECRET}"}, jobId=SECRET)
    bullmq.run("emails", data={"result": SECRET})
    (kept,) = bullmq.run("emails")
    collector.wait_until(lambda: collector.count() == 3)
    assert holds(collector.db_path, SECRET)

    assert collector.call("purge", SECRET, "--yes").returncode == 0
    assert not holds(collector.db_path, SECRET)

    # Repair reads a margin beyond a gap, and closes it once that margin has passed.
    end = kept["finished_at"] - MARGIN_MS
    seed(collector.db_path, gaps=[Gap("emails", end - HOUR, end, "trimmed", None)])
    assert "Added 0 jobs" in collector.call("backfill").stdout
    (later,) = bullmq.run("emails")
    assert [gap["jobs_recovered"] for gap in closed_gaps(collector)] == [0]
    collector.wait_until(lambda: collector.count("id = ?", later["id"]))
    assert collector.count() == 2 and not holds(collector.db_path, SECRET)


def test_a_query_erases_one_customer_from_every_table(cli, others):
    now, email = now_ms(), "zqxann.lee@example.com"
    error = {"state": "Failed", "last_error": f"No mailbox {email}"}
    hers = finish("hers", data={"customer": {"id": 42}, "to": email}, **error)
    waiting = unfinished("waiting", data={"customer": {"id": "42"}, "to": email})
    similar = finish("similar", data={"customer": {"id": 420}, "amount": 42})
    other = unfinished("other", data={"customer": {"id": 7}, "amount": 42})
    head = json.dumps({"customer": {"id": 42}})
    cut = finish("cut", payload="cut", data={"_hoofprint": "cut", "head": head})
    tries = [attempt(job, 1, now - 9, f"Slow {job.id}") for job in (hers, waiting, similar, other)]
    seed(cli.db_path, [hers, similar, cut], unfinished=[waiting, other], attempts=tries)
    result = cli("purge", "--query", "data.customer.id:42", "--yes")
    assert "Erased 2 jobs" in result.stdout
    assert "This leaves 1 job whose payload or result was cut" in result.stdout
    assert cli.ids() == sorted([*others, "similar", "cut"])
    assert cli.rows("select id from unfinished") == [("other",)]
    assert cli.rows("select id from attempts order by id") == [("other",), ("similar",)]
    assert not holds(cli.db_path, "zqxann.lee")
    assert_consistent(cli)


def test_an_address_in_a_query_goes_from_unsearched_fields_and_from_summaries(cli):
    email = "zqxann@example.com"
    hers = finish("hers", stacktrace=json.dumps([f"Error: no\n{email}"]))
    named = finish("named", name=f"digest for {email}")
    seed(cli.db_path, [hers, named, finish("similar", data={"to": f"{email}.au"})])
    with closing(sqlite3.connect(cli.db_path)) as db, db:
        for address in (email, f"mary-{email}"):
            db.execute(
                "insert into incidents (kind, queue, subject, wording, selection, opened_at)"
                " values ('job_stuck', 'emails', ?, '', '{}', 1)",
                (f"digest for {address}",),
            )
            db.execute(
                "insert into schedulers (queue, scheduler_id, name, status, first_seen)"
                " values ('emails', ?, 'digest', 'removed', 1)",
                (f"digest:{address}",),
            )
    cli("purge", "--query", email, "--yes")
    assert cli.ids() == ["similar"]
    subjects = cli.rows("select subject from incidents order by id")
    assert subjects == [("(purged)",), (f"digest for mary-{email}",)]
    assert cli.rows("select scheduler_id from schedulers") == [(f"digest:mary-{email}",)]
    assert not cli.rows("select 1 from totals where name like '%zqxann%'")


@pytest.mark.parametrize("query", ["-megacorp", "a OR -b", "-(a b) -c", "?!"])
def test_a_query_without_a_positive_term_is_refused(cli, query):
    seed(cli.db_path, [finish(1)])
    result = cli("purge", f"--query={query}", "--queue", "emails", "--yes", exit_code=2)
    assert "not negated" in result.stderr
    assert cli.ids() == ["1"]


@pytest.mark.parametrize("asked", [[SECRET], ["--query", SECRET]])
def test_text_goes_from_shared_options_and_from_what_the_index_omits(cli, others, asked):
    html = "<p>Hello</p>" * 200 + f'<p class="{SECRET}">'
    opts = json.dumps({"de": {"id": SECRET}})
    seed(cli.db_path, [finish("a", opts=opts), finish("b", opts=opts), finish("c", data=[html])])
    assert "Erased 3 jobs." in cli("purge", *asked, "--yes").stdout
    assert not holds(cli.db_path, SECRET)
    assert_consistent(cli)
