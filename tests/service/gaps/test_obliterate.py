"""Obliterating a queue is a gap if a finish may have gone with its stream."""

from tests.support.checks import gaps, suspended, wait_until_read


def test_queues_that_were_read_to_their_end_leave_no_gap(redis_server, bullmq, start_hoofprint):
    hoofprint = start_hoofprint("collect", WORKLOAD_METRICS_POLL_SECONDS=1)
    queues = [f"import-{number}" for number in range(10)]
    for queue in queues:
        bullmq.run(queue, count=2)
    bullmq.stop_working()
    bullmq.add(queues[0])
    bullmq.queue(queues[0], "pause")
    for queue in queues:
        wait_until_read(hoofprint, redis_server.client, queue)
    for queue in queues:
        bullmq.queue(queue, "obliterate")
    bullmq.run(queues[1])  # This one comes back before it is missed.
    sql = "select 1 from streams where vanished_at"
    hoofprint.wait_until(lambda: len(hoofprint.rows(sql)) == 9 and hoofprint.count() == 21)
    assert gaps(hoofprint) == []


def test_even_a_queue_last_seen_paused_may_have_lost_a_finish(
    redis_server, bullmq, start_hoofprint
):
    hoofprint = start_hoofprint("collect")
    bullmq.add("orders")
    bullmq.queue("orders", "pause")
    wait_until_read(hoofprint, redis_server.client, "orders")
    with suspended(hoofprint):
        bullmq.queue("orders", "resume")
        bullmq.run("orders")
        bullmq.stop_working()
        bullmq.queue("orders", "obliterate")
    hoofprint.wait_until(lambda: hoofprint.rows("select 1 from streams where vanished_at"))
    assert [gap["reason"] for gap in gaps(hoofprint)] == ["reset"]
