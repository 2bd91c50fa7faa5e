"""The script of docs/query.md retries exactly the jobs that are still failed."""

import json
import re
import subprocess

from tests.support import wait_for
from tests.support.processes import ROOT, program


def test_the_script_retries_the_unresolved_jobs_and_no_others(
    cli, bullmq, redis_server, start_hoofprint, tmp_path
):
    app = start_hoofprint("collect")
    for id in ("twice", "once", "resolved", "reused"):
        data = {"fail": "Down", "fail_times": {"twice": 2}.get(id, 1)}
        bullmq.run("hooks", data=data, jobId=id)
    bullmq.run("hooks", jobId="fine")
    for id in ("twice", "resolved"):
        bullmq.job("hooks", id, "retry")
    wait_for(lambda: len(app.rows("select 1 from jobs")) == 7)
    found = cli("search", "--query", "is:unresolved", "--json", "--limit", 0).stdout
    ids = sorted(json.loads(line)["id"] for line in found.splitlines())
    assert ids == ["once", "reused", "twice", "twice"]
    # After the search, an id passes to another job that fails too.
    bullmq.job("hooks", "reused", "remove")
    bullmq.run("hooks", data={"fail": "Other"}, jobId="reused")

    (script,) = re.findall(r"```js\n(.*?)```", (ROOT / "docs/query.md").read_text(), re.DOTALL)
    (tmp_path / "retry.cjs").write_text(script)
    (tmp_path / "node_modules").mkdir()
    (tmp_path / "node_modules/bullmq").symlink_to(ROOT / "tests/node/node_modules/bullmq-5")
    redis_server.client.hset("bull:hooks:meta", "opts.maxLenEvents", 77_777)
    printed = subprocess.check_output(
        [program("node"), tmp_path / "retry.cjs"],
        input=found,
        text=True,
        env={"REDIS_HOST": "127.0.0.1", "REDIS_PORT": str(redis_server.port)},
        timeout=60,
    )
    assert sorted(printed.splitlines()) == [
        "retried hooks once",
        "retried hooks twice",
        "skipped hooks reused",
    ]
    assert int(redis_server.client.hget("bull:hooks:meta", "opts.maxLenEvents")) == 77_777
    wait_for(lambda: len(app.rows("select 1 from jobs")) == 10)
    left = cli("search", "--query", "is:unresolved", "--json").stdout
    assert {json.loads(line)["id"] for line in left.splitlines()} == {"reused"}
