"""`hoofprint demo --fleet`, from its start to its end."""

import signal
import subprocess
import sys

import psutil

from tests.support import wait_for


def test_it_shows_two_shops_in_one_console_and_cleans_up(make_hoofprint, tmp_path, new_fleet):
    # The shell is set up for a real fleet, which must not get the demo's jobs.
    production = {"CLICKHOUSE_URL": new_fleet.url, "INSTANCE_NAME": "production"}
    demo = make_hoofprint("demo", "--fleet", **production)
    demo.start(wait=False).wait_until(lambda: f"are open: {demo.url}/" in demo.log)

    def instances(**filters):
        return {row["instance"] for row in demo.json("/v1/search", **filters)}

    wait_for(lambda: instances(q="cus") == {"eu", "us"})
    assert instances(query="instance:us") == {"us"}
    children = demo.children()

    demo.signal(signal.SIGINT)

    assert demo.wait() == 0
    assert len(children) == 9 and not any(map(psutil.pid_exists, children))
    assert not list(tmp_path.glob("hoofprint-demo-*"))
    assert demo.log.endswith("removes its data.\n")
    exists = f"exists database {new_fleet.database}"
    assert new_fleet.store.client.command(exists, use_database=False) == 0


def test_without_the_embedded_engine_it_says_how_to_get_it():
    script = "import sys; sys.modules['chdb'] = None; from collector.cli import main; main()"
    command = [sys.executable, "-c", script, "demo", "--fleet"]
    done = subprocess.run(command, env={}, capture_output=True, text=True)
    assert done.returncode == 1
    problem, _, packages = done.stderr.partition(f" Run: {sys.executable} -m pip install ")
    assert "needs the extra `chdb`" in problem and "chdb" in packages
