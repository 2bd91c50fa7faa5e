"""`hoofprint purge` reaches ClickHouse, also for rows that the file no longer has."""

import json
import sqlite3
import threading
from contextlib import closing
from dataclasses import replace

from collector.core.clock import DAY, HOUR, now_ms
from collector.fleet import schema
from collector.fleet.connection import in_parameters
from collector.fleet.purge import requests as purge_requests
from collector.fleet.purge.erase import carry_out
from collector.fleet.purge.scan import Purge, find
from collector.fleet.schema import TABLES
from collector.fleet.shipping.shipper import connect
from collector.query.erasure import Erasure
from collector.query.filters import Filters
from collector.store.database import open_for_reading
from collector.store.purge import scan as purge_scan
from tests.support import wait_for
from tests.support.history import attempt, finish, seed, sweep, unfinished

ANN = "ann.lee@example.com"


def tables_holding(fleet, text):
    """Without `final`, so that an earlier version of a row counts too."""
    sql = "select '{0}' from {0} where position(toString(tuple(*)), {{text:String}}) limit 1"
    found = fleet.rows(" union all ".join(map(sql.format, TABLES)), text=text)
    return [table for (table,) in found]


def fill(path, at):
    failed = {"state": "Failed", "last_error": f"No mailbox for {ANN}"}
    waiting = unfinished("waiting", since=at, data={"to": ANN})
    retried = finish("retried", at + 3, data={"to": ANN}, attempts=2)
    jobs = [
        finish("failed", at, **failed),
        finish("in-options", at + 1, opts=json.dumps({"note": ANN.replace("@", "\u0040")})),
        finish("other", at + 2, data={"to": f"mary-{ANN}"[:-1]}),
        retried,
    ]
    thrown = attempt(retried, 1, at, "The invoice of Lee is overdue")
    seed(path, jobs, unfinished=[waiting], attempts=[thrown])
    with closing(sqlite3.connect(path)) as db, db:
        db.execute(
            "insert into incidents (kind, queue, subject, wording, selection, opened_at, closed_at,"
            " cause) values ('job_stuck', 'emails', ?1, '⟦' || ?1 || '⟧', '{}', ?2, ?2, ?3)",
            (f"send to {ANN}", at, json.dumps({"field": "data.to", "value": ANN})),
        )
        db.execute(
            "insert into schedulers (queue, scheduler_id, name, status, first_seen)"
            " values ('emails', ?, 'digest', 'ok', 1)",
            (f"digest:{ANN}",),
        )


def test_it_erases_this_instances_rows_and_quotes_and_fleet_erases_the_rest(
    fleet, make_hoofprint, tmp_path
):
    hoofprint = make_hoofprint("ship", CLICKHOUSE_URL=fleet.url, INSTANCE_NAME="eu")
    fill(hoofprint.db_path, now_ms() - 30 * DAY)
    fleet.ship(hoofprint.db_path)
    sweep(hoofprint.db_path, now_ms(), STORE_TOTALS_TTL_DAYS=1)
    assert hoofprint.count() == 0
    seed(tmp_path / "us.db", [finish("abroad", data={"to": ANN})])
    fleet.ship(tmp_path / "us.db", "us")
    quoting = {"error_groups", "incidents", "schedulers", "unfinished"}
    assert quoting < set(tables_holding(fleet, ANN))

    result = hoofprint.call("purge", "--query", ANN, "--yes")

    assert "Found 4 jobs and 1 failed attempt in ClickHouse, of eu." in result.stdout
    assert result.returncode == 0, result.stderr
    assert fleet.rows("select id from jobs order by id") == [("abroad",), ("other",)]
    assert tables_holding(fleet, ANN) == ["jobs"]
    assert tables_holding(fleet, "invoice of Lee") == []
    assert fleet.rows("select kind, wording from incidents") == [("job_stuck", "⟦(purged)⟧")]

    assert "Erased 1 job" in hoofprint.call("purge", "--fleet", "--query", ANN, "--yes").stdout
    assert tables_holding(fleet, ANN) == []


def test_it_says_when_clickhouse_still_has_them_and_the_shipper_finishes_it(fleet, make_hoofprint):
    settings = {"INSTANCE_NAME": "eu", "CLICKHOUSE_SHIP_SECONDS": 0.05}
    hoofprint = make_hoofprint("ship", CLICKHOUSE_URL=fleet.url, **settings)
    seed(hoofprint.db_path, [finish(1, data={"to": ANN})])
    fleet.ship(hoofprint.db_path)

    result = hoofprint.call("purge", ANN, "--yes", CLICKHOUSE_URL=None)

    assert result.returncode == 1
    assert "ClickHouse still has the jobs. No shipper is running" in result.stderr
    assert ANN.encode() not in hoofprint.db_path.read_bytes()

    seed(hoofprint.db_path, [finish("later", data={"to": ANN})])
    hoofprint.start()
    wait_for(lambda: not purge_requests.waiting(hoofprint.db_path))
    assert fleet.rows("select id from jobs") == [("later",)]

    assert hoofprint.call("purge", ANN, "--yes", CLICKHOUSE_URL=None).returncode == 0
    assert tables_holding(fleet, ANN) == []


def test_it_reaches_the_attempts_of_jobs_that_clickhouse_lacks_and_keeps_the_ttl(
    new_fleet, make_hoofprint
):
    fleet, now = new_fleet, now_ms()
    hoofprint = make_hoofprint("ship", CLICKHOUSE_URL=fleet.url)
    retrying = unfinished("open", "retrying", now - 9, data={"to": ANN})
    unshipped = finish("unshipped", now, data={"to": ANN}, attempts=2)
    ahead = finish("by-a-fast-clock", now + HOUR, data={"to": ANN})
    thrown = [attempt(job, 1, now - 5, "Lee has not paid") for job in (retrying, unshipped)]
    seed(hoofprint.db_path, [ahead], unfinished=[retrying], attempts=thrown)
    fleet.ship(hoofprint.db_path, CLICKHOUSE_TTL_DAYS=0)
    seed(hoofprint.db_path, [unshipped])

    result = hoofprint.call("purge", ANN, "--yes")

    assert result.returncode == 0, result.stderr
    assert tables_holding(fleet, ANN) == tables_holding(fleet, "has not paid") == []
    assert schema.ttl_days(fleet.store) == 0


def test_it_erases_what_was_shipped_under_an_earlier_name(fleet, make_hoofprint, tmp_path):
    hoofprint = make_hoofprint("ship", CLICKHOUSE_URL=fleet.url, INSTANCE_NAME="new")
    fill(hoofprint.db_path, now_ms() - 30 * DAY)
    fleet.ship(hoofprint.db_path, "old")
    sweep(hoofprint.db_path, now_ms(), STORE_TOTALS_TTL_DAYS=1)
    fleet.ship(hoofprint.db_path, "new")
    seed(tmp_path / "us.db", [finish("abroad", data={"to": ANN})])
    fleet.ship(tmp_path / "us.db", "us")

    hoofprint.call("purge", "--query", ANN, "--yes").check_returncode()

    assert fleet.rows("select id from jobs order by id") == [("abroad",), ("other",)]
    assert tables_holding(fleet, ANN) == ["jobs"]


def test_a_slow_purge_is_sent_once_and_awaited_while_shipping_goes_on(fleet, make_hoofprint):
    settings = {"INSTANCE_NAME": "eu", "CLICKHOUSE_SHIP_SECONDS": 0.05}
    hoofprint = make_hoofprint("ship", CLICKHOUSE_URL=fleet.url, **settings)
    seed(hoofprint.db_path, [finish("hers", data={"to": ANN})])
    fleet.ship(hoofprint.db_path)
    hoofprint.call("purge", ANN, "--yes", CLICKHOUSE_URL=None)
    queued, was_cut = [], threading.Event()

    def slow(statement, run):
        if statement.startswith(b"alter table jobs"):
            queued.append(run)
            return b""
        if queued and statement.startswith(b"select count() from jobs") and not was_cut.is_set():
            was_cut.set()
            raise ConnectionError
        return run()

    fleet.set_fault(slow)
    hoofprint.start()
    wait_for(was_cut.is_set)
    seed(hoofprint.db_path, [finish("later")])
    wait_for(lambda: fleet.rows("select id from jobs order by id") == [("hers",), ("later",)])
    assert purge_requests.waiting(hoofprint.db_path)

    queued[0]()

    wait_for(lambda: not purge_requests.waiting(hoofprint.db_path))
    assert len(queued) == 1 and fleet.rows("select id from jobs") == [("later",)]


def test_a_path_is_found_beside_a_huge_number_and_no_word_reaches_the_query_log(
    fleet, tmp_path, monkeypatch
):
    huge = '{"customer": {"id": "cus_1317"}, "wei": 20000000000000000000}'
    jobs = [finish(1, data=huge), finish(2, data={"customer": {"id": "cus_1317"}}), finish(3)]
    seed(tmp_path / "history.db", jobs)
    fleet.ship(tmp_path / "history.db")
    requests, run = [], fleet.engine.run

    def note(user, fields, statement):
        requests.append((fields.get("log_queries"), f"{fields}{statement}"))
        return run(user, fields, statement)

    monkeypatch.setattr(fleet.engine, "run", note)
    purge = Purge(Filters(query="data.customer.id:cus_1317 OR cus_1317x"), substring=False)

    assert carry_out(fleet.settings(), purge) == 2

    assert {is_logged for is_logged, text in requests if "1317" in text} == {"0"}
    assert fleet.rows("select id from jobs") == [("3",)]


def test_a_statement_takes_as_many_keys_as_a_purge_gives_it(fleet):
    connect(fleet.settings()).close()
    seqs = next(in_parameters(range(2**52, 2**53)))

    fleet.store.execute("alter table jobs delete where seq in {seqs:Array(Int64)}", seqs=[*seqs])

    sql = "select command from system.mutations where database = currentDatabase()"
    assert any(str(seqs[-1]) in command for (command,) in fleet.rows(sql))


def test_it_chooses_the_jobs_that_the_file_would(fleet, tmp_path):
    path, now = tmp_path / "history.db", now_ms()
    fill(path, now - 100)
    odd = [
        finish("escaped", now - 5, opts=json.dumps({"by": "Zoë"}), data={"customer": {"id": 42}}),
        finish("stack", now - 4, stacktrace=json.dumps(["at\nzoe.js"]), data={"amount": 42}),
        finish("key", now - 3, result='"xsk_live_51"', worker="pod-zoey", queue="orders"),
    ]
    seed(path, odd)
    fleet.ship(path)
    cases = [
        *(Filters(q=words) for words in ("zoe", '"zoe"', "sk_live", ANN, "lee mailbox")),
        *(Filters(query=query) for query in ("data.customer.id:42", f"{ANN} -state:failed")),
        Filters(query="zoe OR name:none", queue=("emails",)),
        Filters(q="ann", state="Failed"),
        Filters(q="ann", until_ms=now - 98),
        Filters(queue=("orders",)),
    ]
    chosen = set()
    with closing(open_for_reading(path)) as db:
        for filters, substring in [*((each, False) for each in cases), (cases[2], True)]:
            purge = Purge(replace(filters, instance=("eu",)), substring, now_ms())
            expected = purge_scan.find(db, Erasure(filters, substring))

            found = find(fleet.store, purge)

            assert sorted(row.seq for row in found.jobs) == sorted(expected.seqs), filters
            assert [row.seq for row in found.unfinished] == expected.unfinished, filters
            chosen.add(tuple(sorted(expected.seqs)))
    assert len(chosen) >= 8


def test_an_earlier_id_does_not_erase_the_errors_that_were_merged_with_it(fleet, make_hoofprint):
    hoofprint = make_hoofprint("ship", CLICKHOUSE_URL=fleet.url, INSTANCE_NAME="eu")
    seed(hoofprint.db_path, [finish("other", state="Failed", last_error="No mailbox")])
    earlier = "0123456789abcdef"
    with closing(sqlite3.connect(hoofprint.db_path)) as db, db:
        [(group,)] = db.execute("select id from error_groups")
        db.execute("insert into earlier_groups values (?, ?)", (earlier, group))

    def refusal(*more):
        return hoofprint.call("purge", "--error-group", earlier, "--yes", *more).stderr

    assert group in refusal()
    fleet.ship(hoofprint.db_path)
    assert group in refusal("--fleet")
    assert fleet.rows("select id from jobs") == [("other",)]
