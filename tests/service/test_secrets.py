"""Secrets that a job repeats, or has in its id, with real BullMQ."""

import json
from urllib.parse import quote

from tests.support import wait_for

URL = "https://example.com/a:b?token=zqsecret"


def test_repeated_secrets_and_those_in_ids_never_reach_the_disk(
    start_hoofprint, start_console, bullmq, redis_server
):
    hoofprint = start_hoofprint("collect", STORE_LOGS="all")
    bullmq.add("q", "link", {}, jobId=f"{URL}1")
    bullmq.add("q", "link", {"fail": "no"}, jobId=f"{URL}2")
    wait_for(lambda: len(hoofprint.rows("select * from unfinished")) == 2)
    hoofprint.restart()
    bullmq.work("q")
    bullmq.run("q", "quotes", {"password": "zqsecret3", "result": "set zqsecret3"})
    bullmq.work("keys", behaviour={"logs": ["made zqsecret4"], "result": {"apiKey": "zqsecret4"}})
    bullmq.run("keys", "makes", {})
    sql = "select * from job_records"
    rows = wait_for(lambda: len(found := hoofprint.rows(sql)) == 4 and found)

    by_name = {row["name"]: row for row in rows}
    assert json.loads(by_name["quotes"]["result"]) == "set [redacted]"
    assert json.loads(by_name["makes"]["logs"]) == ["made [redacted]"]
    ids = {row["id"] for row in rows if row["name"] == "link"}
    assert {id[:-12] for id in ids} == {"https://example.com/a:b?token=[redacted]~"}
    assert len(ids) == 2
    assert not hoofprint.rows("select * from unfinished")
    console = start_console(REDIS_URL=redis_server.url)
    assert console.http.get("/queue/q", params={"state": "all"}).status_code == 200
    assert console.json(f"/v1/jobs/{quote(URL, safe='')}1")["id"] in ids
    for id in ids:
        assert console.json(f"/v1/jobs/{quote(id, safe='')}")["id"] == id
        assert console.json("/job/detail", queue="q", id=id)["id"] == id
    hoofprint.stop()
    written = b"".join(file.read_bytes() for file in hoofprint.directory.glob("history.db*"))
    assert b"quotes" in written
    assert b"zqsecret" not in written
