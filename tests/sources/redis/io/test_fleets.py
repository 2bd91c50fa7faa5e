"""Prefixes, lists of queues, many queues, queues that come and go, and what idling costs."""

import re
from collections import Counter

import pytest
from redis.crc import key_slot

from tests.support import COMMAND
from tests.support.acl import PAGE, denials, least_privilege
from tests.support.bulk import Mould
from tests.support.checks import (
    MEMORY_CAP,
    assert_recorded,
    gaps,
    peak_memory,
    wait_until_read,
)


def test_a_mistyped_prefix_does_not_name_later_queues(bullmq, start_hoofprint):
    start_hoofprint("collect", QUEUE_PREFIX="bul").stop()
    hoofprint = start_hoofprint("collect")
    assert_recorded(hoofprint, bullmq.run("orders"))


def test_slots_are_those_that_redis_computes(start_redis):
    client = start_redis("--cluster-enabled", "yes").client
    for key in ("bull:q:1", "{a}:q", "x{a}{b}", "{}{a}", "{{a}}", "}{a", "{", "é{ü}"):
        assert key_slot(key.encode()) == client.execute_command("CLUSTER KEYSLOT", key), key


def test_prefixes_with_colons_and_braces_keep_their_names_when_reordered(
    redis_server, bullmq, start_bullmq, start_hoofprint
):
    prefixes = ["bull", "bull:eu", "{mail}"]
    producers = {prefix: start_bullmq(redis_server, prefix=prefix) for prefix in prefixes[1:]}
    start_bullmq(redis_server, prefix="unlisted").run("orders")
    login = least_privilege(redis_server, prefixes=prefixes)
    finishes = []
    for order in (prefixes, prefixes[::-1]):
        hoofprint = start_hoofprint("collect", **login, QUEUE_PREFIX=",".join(order))
        finishes += bullmq.run("orders")
        for prefix, producer in producers.items():
            (finish,) = producer.run("orders", data={"prefix": prefix})
            finishes.append(finish | {"queue": f"{prefix}:orders"})
        assert_recorded(hoofprint, finishes)
        hoofprint.stop()
    assert gaps(hoofprint) == []
    assert denials(redis_server) == []


def test_include_and_exclude_share_a_fleet(redis_server, bullmq, start_hoofprint):
    login = least_privilege(redis_server)
    billing = start_hoofprint("collect", **login, QUEUE_INCLUDE="billing-*", STORE_DB_PATH="a.db")
    rest = start_hoofprint(
        "collect", **login, QUEUE_EXCLUDE="billing-*,noise", STORE_DB_PATH="b.db"
    )
    bullmq.run("noise")
    assert_recorded(billing, bullmq.run("billing-eu") + bullmq.run("billing-us"))
    assert_recorded(rest, bullmq.run("mail") + bullmq.run("billing"))
    assert billing.count() == 2
    assert billing.metric("bullmq_queue_completed", queue="mail") is None


@pytest.mark.parametrize("listed", [None, "orders,mail"])
def test_an_obliterated_queue_loses_its_series_and_may_come_back(
    redis_server, bullmq, start_hoofprint, listed
):
    login = least_privilege(redis_server, *(["-scan"] if listed else []))
    hoofprint = start_hoofprint(
        "collect", **login, QUEUE_INCLUDE=listed, WORKLOAD_METRICS_BLOCK_SECONDS=0.1
    )

    def queues():
        samples = (s for s in hoofprint.samples() if s.name != "hoofprint_history_gaps_total")
        return {sample.labels.get("queue") for sample in samples} - {None}

    assert_recorded(hoofprint, bullmq.run("orders", "first life", count=3) + bullmq.run("mail"))
    assert queues() == {"orders", "mail"}
    bullmq.stop_working()
    bullmq.queue("orders", "obliterate")
    hoofprint.wait_until(lambda: queues() == {"mail"})
    bullmq.run("orders", "second life", count=5)
    assert_recorded(hoofprint, bullmq.finishes())
    assert hoofprint.metric("bullmq_jobs_finished_total", queue="orders") == 5
    assert denials(redis_server) == []


def test_a_thousand_queues(redis_server, bullmq, start_hoofprint):
    client = redis_server.client
    (first,) = bullmq.run("real", data={"order": 1})
    mould = Mould(client, "real", first["id"])
    login = least_privilege(redis_server)
    hoofprint = start_hoofprint("collect", executable=COMMAND, **login, METRICS_POLL_SECONDS=None)
    queues = [f"tenant-{number}" for number in range(1000)]
    finishes = [first]
    for id in (1, 2):  # First as they are found, then while they are followed.
        with client.pipeline(transaction=False) as pipeline:
            for queue in queues:
                mould.cast(pipeline, queue, range(id, id + 1))
            pipeline.execute()
        finishes += [first | {"queue": queue, "id": str(id)} for queue in queues]
        assert_recorded(hoofprint, finishes)
    page = hoofprint.http.get(f"{hoofprint.metrics_url}/metrics").text
    assert len(re.findall(r'^bullmq_jobs_finished_total.*"completed"} 2\.0$', page, re.M)) == 1000
    assert gaps(hoofprint) == []
    assert client.info("clients")["connected_clients"] < 40
    assert peak_memory(hoofprint) < MEMORY_CAP


def test_idling_costs_what_the_docs_say(redis_server, bullmq, start_hoofprint):
    """With every default interval 50 times shorter. A busy machine only lowers the counts."""
    client, queues, speed = redis_server.client, 10, 50
    (first,) = bullmq.run("queue-0")
    bullmq.close()
    mould = Mould(client, "queue-0", first["id"])
    for number in range(1, queues):
        mould.cast(client, f"queue-{number}", range(1, 2))
    client.config_set("hz", 500)  # Or a short BLOCK would last until Redis's next tick.
    hoofprint = start_hoofprint(
        "collect",
        **least_privilege(redis_server),
        WORKLOAD_METRICS_BLOCK_SECONDS=1 / speed,
        WORKLOAD_METRICS_POLL_SECONDS=10 / speed,
        METRICS_POLL_SECONDS=10 / speed,
    )
    wait_until_read(hoofprint, client, f"queue-{queues - 1}")

    with client.monitor() as monitor:
        sent, seconds = one_idle_cycle(monitor.listen())
    minutes = seconds * speed / 60

    reads, depths, probes, search = map(int, re.findall(r"^\|.+\| (\d+) \|", PAGE, re.M))
    assert f"ten idle queues cost {reads + queues * depths + probes + search} commands" in PAGE
    assert minutes >= 1
    assert sent.pop("poll") == queues * depths + probes
    assert sent.pop("XREAD") <= reads * minutes + 1
    assert sent.keys() == {"TIME", "SCAN"}
    assert sent.total() <= search * minutes + 2


def one_idle_cycle(commands):
    """What is sent, and the seconds that pass, from one poll of idle queues to the next."""
    poller = previous = started = None
    sent = Counter()
    for command in commands:
        name, port = command["command"].split()[0], command["client_port"]
        poller = port if name == "LLEN" else poller
        if port == poller:
            if (previous, name) == ("TIME", "LLEN"):
                if started:
                    break
                started = command["time"]
                sent.clear()
            previous = name
        sent["poll" if port == poller else name] += 1
    return sent, command["time"] - started
