"""A history that was recorded from PostgreSQL ships like any other."""

from tests.support import BullMQ, wait_for
from tests.support.postgres import PostgresServer


def test_its_finishes_and_waiting_jobs_arrive_once(fleet, cleanup, make_hoofprint):
    server = cleanup.enter_context(PostgresServer())
    bullmq = cleanup.enter_context(BullMQ(server))
    server.add_reader()
    collector = make_hoofprint("collect", POSTGRES_URL=server.url()).start()
    bullmq.run("mail", "send", {"fail": "no"}, count=3)
    bullmq.add("idle")
    wait_for(lambda: collector.count() == 3 and collector.rows("select 1 from unfinished_jobs"))
    collector.stop()

    fleet.ship(collector.db_path)
    fleet.ship(collector.db_path)

    assert fleet.rows("select queue, count() from jobs group by queue") == [("mail", 3)]
    assert fleet.rows("select queue from unfinished_jobs") == [("idle",)]
