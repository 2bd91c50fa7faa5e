"""`updateData()` sends no event, so waiting jobs are compared with Redis now and then."""

import json

from collector.core.clock import HOUR
from tests.support import wait_for
from tests.support.acl import least_privilege


def test_a_waiting_jobs_new_payload_is_stored(redis_server, bullmq, start_hoofprint, open_jobs):
    hoofprint = start_hoofprint("collect", **least_privilege(redis_server))
    bullmq.add("q", data={"to": "ann", "token": "zqsecret"}, count=2, delay=HOUR)
    bullmq.add("q", data={"to": "ann"})
    before = wait_for(lambda: len(rows := open_jobs(hoofprint, "q")) == 3 and rows)
    sql = "select seen_at from unfinished where id = '2'"
    unchanged = hoofprint.rows(sql)

    for id in "13":
        bullmq.job("q", id, "updateData", {"to": "bob"})

    def recipients():
        return [
            json.loads(row["data"])["to"] for _, row in sorted(open_jobs(hoofprint, "q").items())
        ]

    wait_for(lambda: recipients() == ["bob", "ann", "bob"])
    for id, row in open_jobs(hoofprint, "q").items():
        assert row | {"data": ""} == before[id] | {"data": ""}
    assert hoofprint.rows(sql) == unchanged
