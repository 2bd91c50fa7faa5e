"""Slow, late and absent work, staged at once on real BullMQ."""

from collector.incidents.limits import SPEED_VARIABLE
from tests.support import wait_for

SPEED = 30  # A second stands for half a minute.


def test_each_opens_its_incident_and_a_draining_batch_does_not(start_hoofprint, bullmq):
    settings = {SPEED_VARIABLE: SPEED, "INCIDENTS_TARGETS": "traffic_stopped:ord*=2s"}
    hoofprint = start_hoofprint("collect", **settings)
    bullmq.work("pdf", "orders", concurrency=50)
    bullmq.work("mail", "batch", concurrency=1)
    for queue in ("pdf", "mail", "orders"):
        bullmq.produce(queue, "send", {"sleep_ms": 10, "by": "usual"}, rate=15)
    wait_for(lambda: hoofprint.count("queue = 'pdf'") > 15 * 7)
    added = bullmq.stop_producing()
    added += len(bullmq.add("batch", data={"sleep_ms": 20}, count=400))
    sql = "select sum(added) as added from queue_series group by span"
    wait_for(lambda: hoofprint.rows(sql) == [{"added": added}] * 3)

    bullmq.produce("pdf", "send", {"sleep_ms": 1500, "by": "provider"}, rate=15)
    bullmq.produce("mail", "send", {"sleep_ms": 30, "by": "tenant"}, rate=100)
    for queue in ("pdf", "mail"):
        bullmq.produce(queue, "send", {"sleep_ms": 10, "by": "usual"}, rate=15)

    def opened():
        rows = hoofprint.rows(
            "select queue, kind, latest_wording as summary from incidents order by queue"
        )
        return len(rows) >= 3 and rows

    mail, orders, pdf = wait_for(opened)
    assert (mail["queue"], mail["kind"]) == ("mail", "backlog") and "growing" in mail["summary"]
    assert (orders["queue"], orders["kind"]) == ("orders", "traffic_stopped")
    assert (pdf["queue"], pdf["kind"]) == ("pdf", "slowdown") and "runs of ⟦send⟧" in pdf["summary"]
    causes = "select cause ->> 'term' as term from incidents where cause is not null order by queue"
    named = wait_for(lambda: len(rows := hoofprint.rows(causes)) == 2 and rows)
    assert named == [{"term": "data.by:tenant"}, {"term": "data.by:provider"}]
    (most,) = hoofprint.rows("select max(waiting) as jobs from queue_series where queue = 'batch'")
    assert 200 < most["jobs"] <= 400
