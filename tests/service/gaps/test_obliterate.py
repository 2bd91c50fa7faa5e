"""Obliterating a queue is a gap, since a finish may have gone with its stream."""

from tests.support.checks import gaps, suspended, wait_until_read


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
