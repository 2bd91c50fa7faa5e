"""Jobs that are huge, broken or countless, through one collector that must shrug off each."""

import json
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from collector.core.clock import DAY, MINUTE, now_ms
from tests.support import COMMAND, BullMQ, Hoofprint, RedisServer, wait_for
from tests.support.acl import least_privilege
from tests.support.bulk import Mould, keep_events
from tests.support.checks import (
    MEMORY_CAP,
    assert_recorded,
    gaps,
    peak_memory,
    suspended,
    wait_until_read,
)
from tests.support.history import sweep

PUSH_IDS = """
local ids = {}
for n = 1, 5000 do ids[n] = string.format('%d', ARGV[1] + n - 1) end
redis.call('LPUSH', KEYS[1], unpack(ids))
"""


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    directory = tmp_path_factory.mktemp("odd")
    with ExitStack() as stack:
        server = stack.enter_context(RedisServer(directory))
        collector = Hoofprint(directory, "collect", executable=COMMAND, **least_privilege(server))
        hoofprint = stack.enter_context(collector)
        neighbour = stack.enter_context(BullMQ(server))
        # The usual stream would last 50 seconds, which one test can take on a busy machine.
        keep_events(neighbour, server.client, "plain", 100_000)
        odd = stack.enter_context(BullMQ(server))
        yield SimpleNamespace(
            server=server, redis=server.client, hoofprint=hoofprint, neighbour=neighbour, odd=odd
        )


@pytest.fixture(autouse=True)
def at_no_cost_to_others(shop):
    """Ordinary jobs flow in another queue throughout, and memory stays under the cap."""
    before = len(shop.neighbour.finishes())
    assert_recorded(shop.hoofprint, shop.neighbour.finishes(), "queue = 'plain'")
    shop.neighbour.work("plain")
    shop.neighbour.produce("plain", data={"n": "{n}"}, rate=50)
    yield
    finishes = shop.neighbour.finishes(before + shop.neighbour.stop_producing())
    assert_recorded(shop.hoofprint, finishes, "queue = 'plain'")
    assert gaps(shop.hoofprint) == []
    assert peak_memory(shop.hoofprint) < MEMORY_CAP


def rows_of(shop, queue, count):
    shop.hoofprint.wait_until(lambda: shop.hoofprint.count("queue = ?", queue) >= count)
    sql = "select * from job_records where queue = ? order by cast(id as integer)"
    rows = shop.hoofprint.rows(sql, queue)
    assert len(rows) == count
    return rows


def run_between_others(shop, queue, **fields):
    """The row of a job with these fields in its hash, once those around it have theirs."""
    _, id, _ = shop.odd.add(queue, data={"n": "{n}"}, count=3)
    shop.redis.hset(f"bull:{queue}:{id}", mapping=fields)
    shop.odd.work(queue)
    before, row, after = rows_of(shop, queue, 3)
    assert [json.loads(each["data"]) for each in (before, after)] == [{"n": "0"}, {"n": "2"}]
    return row


def test_a_payload_of_30_mb(shop):
    row = run_between_others(shop, "huge", data=json.dumps({"text": "x" * 30_000_000}))
    assert row["payload"] == "cut"
    assert len(row["data"]) < 300_000
    assert "30000012" in json.dumps(json.loads(row["data"]))


def test_a_result_of_30_mb(shop):
    shop.odd.work("huge-result", behaviour={"result": "x" * 30_000_000})
    shop.odd.add("huge-result")
    (row,) = rows_of(shop, "huge-result", 1)
    assert "30000002" in json.dumps(json.loads(row["result"]))
    assert len(row["result"]) < 300_000
    shop.redis.xtrim("bull:huge-result:events", 0, approximate=False)


def test_a_burst_of_1_mb_results(shop):
    count = 120
    shop.odd.work("burst", behaviour={"result": "x" * 1_000_000})
    with suspended(shop.hoofprint):
        shop.odd.add("burst", data={"n": "{n}"}, count=count)
        wait_for(lambda: shop.redis.zcard("bull:burst:completed") == count)
    rows = rows_of(shop, "burst", count)
    assert [json.loads(row["data"])["n"] for row in rows] == [str(n) for n in range(count)]
    assert all("xxx" in json.dumps(json.loads(row["result"])) for row in rows)
    shop.redis.xtrim("bull:burst:events", 1, approximate=False)


@pytest.mark.parametrize(("name", "opening", "closing"), [("a", "[", "]"), ("o", '{"a":', "}")])
def test_json_nested_100_000_deep(shop, name, opening, closing):
    data = opening * 100_000 + '{"password":"hunter2"}' + closing * 100_000
    row = run_between_others(shop, f"deep-{name}", data=data)
    assert "hunter2" not in row["data"]
    valid = "select json_valid(data) as valid from job_details where seq = ?"
    assert shop.hoofprint.rows(valid, row["seq"]) == [{"valid": 1}]


def test_invalid_utf_8(shop):
    broken = b"caf\xe9 \xed\xa0\x80 \x00 end"
    data = b'{"text":"caf\xe9 \xff end"}'
    row = run_between_others(shop, "bytes", name=broken, data=data, failedReason=broken)
    assert row["name"].startswith("caf")
    assert row["last_error"].endswith("end")
    assert json.loads(row["data"])["text"].endswith("end")


def test_keys_of_the_wrong_type(shop):
    shop.odd.add("typed")
    shop.odd.work("typed")
    rows_of(shop, "typed", 1)
    shop.odd.stop_working()
    shop.redis.set("bull:typed:77", "not a hash")
    shop.redis.set("bull:typed:delayed", "not a sorted set")
    shop.redis.set("bull:impostor:events", "not a stream")
    shop.redis.xadd("bull:typed:events", {"event": "completed", "jobId": 77, "returnvalue": 1})
    assert [row["payload"] for row in rows_of(shop, "typed", 2)] == ["full", "missed"]
    metric = shop.hoofprint.metric
    assert metric("bullmq_workload_job_lookup_errors_total", reason="wrong_type") == 1
    # In this order, since no depth has a value before the queue's first poll.
    shop.hoofprint.wait_until(lambda: metric("bullmq_queue_completed", queue="typed") == 1)
    shop.hoofprint.wait_until(lambda: metric("bullmq_queue_delayed", queue="typed") is None)


def test_a_parent_cycle(shop):
    for queue, other in (("hen", "egg"), ("egg", "hen")):
        shop.odd.add(queue)
        parent = json.dumps({"id": "1", "queueKey": f"bull:{other}"})
        shop.redis.hset(f"bull:{queue}:1", "parent", parent)
    shop.odd.work("hen", "egg")
    for queue, other in (("hen", "egg"), ("egg", "hen")):
        (row,) = rows_of(shop, queue, 1)
        assert row["parent_queue"] == other
        assert 1 <= row["execution_depth"] <= 64


@pytest.mark.parametrize("years", [-5, 5])
def test_a_worker_clock_that_is_years_off(shop, years):
    queue = f"clock{years}"
    with BullMQ(shop.server) as bullmq:
        bullmq.shift_clock(years * 365 * DAY)
        finishes = bullmq.run(queue, data={"n": "{n}"}, count=3)
    assert abs(finishes[0]["finished_at"] - now_ms()) > 1000 * DAY
    assert_recorded(shop.hoofprint, finishes, "queue = ?", queue)
    assert all(abs(row["finished_at"] - now_ms()) < 10 * MINUTE for row in rows_of(shop, queue, 3))


def test_a_unique_name_on_every_job(shop):
    shop.odd.work("names")
    shop.odd.add("names", "report-{n}", count=1000)
    assert len({row["name"] for row in rows_of(shop, "names", 1000)}) == 1000
    samples = [each for each in shop.hoofprint.samples() if each.labels.get("queue") == "names"]
    assert len({each.labels["name"] for each in samples if "name" in each.labels}) == 101
    assert shop.hoofprint.metric("bullmq_jobs_finished_total", queue="names") == 1000


def test_nothing_is_kept_for_ever(shop, tmp_path):
    copy = tmp_path / "copy.db"
    assert shop.hoofprint.call("backup", copy).returncode == 0
    assert sweep(copy, now_ms() + 100 * DAY) > 0
    later = Hoofprint(tmp_path, STORE_DB_PATH=copy)
    for table in (
        "jobs",
        "job_contents",
        "shared_opts",
        "jobs_terms",
        "totals",
        "error_groups",
        "attempts",
        "attempts_terms",
        "attempt_totals",
    ):
        assert later.rows(f"select * from {table} limit 1") == []


def test_waiting_payloads_that_outweigh_the_cap(shop):
    (id,) = shop.odd.add("heavy", data={"text": "x" * 200_000})
    Mould(shop.redis, "heavy", id).cast(shop.redis, "heavy", range(2, 1401))
    wait_until_read(shop.hoofprint, shop.redis, "heavy")
    shop.odd.queue("heavy", "drain")


def test_a_million_waiting_jobs(shop):
    """The collector hears of the last 40,000, which is more than it can remember."""
    (id,) = shop.odd.add("million", data={"report": "monthly"})
    wait_until_read(shop.hoofprint, shop.redis, "million")
    mould = Mould(shop.redis, "million", id)
    mould.cast(shop.redis, "million", range(2, 20_001), max_events=0)
    # The scan lists all of these, but the test ends before it comes to read them.
    for first in range(20_001, 960_001, 5000):
        shop.redis.eval(PUSH_IDS, 1, "bull:million:wait", first)
    shop.redis.hset("bull:million:meta", "opts.maxLenEvents", 100_000)
    mould.cast(shop.redis, "million", range(960_001, 1_000_001), max_events=100_000)
    metric = shop.hoofprint.metric
    shop.hoofprint.wait_until(lambda: metric("bullmq_queue_waiting", queue="million") == 1_000_000)
    wait_until_read(shop.hoofprint, shop.redis, "million")
    shop.odd.work("million", limiter={"max": 5, "duration": 3_600_000})
    assert {row["data"] for row in rows_of(shop, "million", 5)} == {'{"report":"monthly"}'}
