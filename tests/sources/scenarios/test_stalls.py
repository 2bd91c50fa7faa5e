"""Stalls that only the events can tell, since the job is removed as it fails."""

import pytest

from tests.support import VERSIONS


@pytest.mark.parametrize("version", VERSIONS)
def test_the_stall_that_fails_a_job_is_counted(
    redis_server, start_bullmq, start_hoofprint, version
):
    hoofprint = start_hoofprint("collect")
    bullmq = start_bullmq(redis_server, version)
    bullmq.add("orders", data={"sleep_ms": 3_600_000}, removeOnFail=True)
    loses_its_lock = {"lockDuration": 100, "skipLockRenewal": True, "stalledInterval": 100}
    bullmq.work("orders", maxStalledCount=0, **loses_its_lock)
    (row,) = hoofprint.wait_until(lambda: hoofprint.rows("select * from failures"))
    assert row["last_error"] == "job stalled more than allowable limit"
    assert row["stalls"] == hoofprint.metric("bullmq_jobs_stalled_total") >= 1
