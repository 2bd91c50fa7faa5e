"""The Dockerfile's install steps, run without Docker in a folder that stands for the image."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.helm.chart import CHART, output
from tests.support import ROOT, Hoofprint, wait_for
from tests.support.processes import free_port

DOCKERFILE = (ROOT / "Dockerfile").read_text().replace("\\\n", "")
BASE, BUILD, DEMO, FINAL = re.split(r"(?m)^FROM .*\n", DOCKERFILE)[1:]


def steps(stage, instruction):
    return re.findall(rf"(?m)^{instruction} (.*)", stage)


def copy_context(folder):
    lines = (ROOT / ".dockerignore").read_text().splitlines()
    assert "*" in lines
    folder.mkdir()
    for name in (line[1:] for line in lines if line.startswith("!")):
        if (ROOT / name).is_dir():
            shutil.copytree(
                ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__")
            )
        else:
            (folder / name).parent.mkdir(exist_ok=True)
            shutil.copy(ROOT / name, folder / name)


@pytest.mark.timeout(600)  # It downloads and installs every dependency.
def test_what_the_image_installs_records_and_finds_a_job(tmp_path, redis_server, bullmq):
    def in_image(text):
        return re.sub(r"/opt/hoofprint|/data", lambda path: f"{tmp_path}{path[0]}", text)

    source = tmp_path / "source"
    copy_context(source)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    build = os.environ | {"PATH": path, "PIP_COMPILE": "false"}  # Compiling takes half the time.
    for step in steps(BUILD, "RUN"):
        command = shlex.split(in_image(step))
        output(subprocess.run(command, cwd=source, env=build, capture_output=True, text=True))
    shutil.rmtree(source)  # The final stage leaves it behind.

    (tmp_path / "data").mkdir()
    env = dict(pair.split("=") for pair in in_image(*steps(BASE, "ENV")).split())
    entrypoint, *arguments = json.loads(*steps(BASE, "ENTRYPOINT")) + json.loads(
        *steps(FINAL, "CMD")
    )
    executable = shutil.which(entrypoint, path=env["PATH"])
    assert executable.startswith(in_image(*steps(FINAL, "COPY")).split()[-1])
    version = "import sqlite3; assert sqlite3.sqlite_version_info >= (3, 51, 3)"
    output(subprocess.run(["python", "-c", version], env=env, capture_output=True, text=True))
    env |= {"SERVER_HOST": "127.0.0.1", "REDIS_URL": redis_server.url}
    # The collector would refuse this without the extra. No incident opens, so nothing is sent.
    env["NOTIFY_URLS"] = f"json://127.0.0.1:{free_port()}"
    bullmq.run("mail", "welcome", {"to": "ada@example.com"})
    with Hoofprint(tmp_path, *arguments, executable=executable, **env) as hoofprint:
        wait_for(lambda: "welcome" in hoofprint.get("/v1/search", q="ada").text)
        assert "welcome" in hoofprint.get("/console", q="ada").text
        assert hoofprint.stop() == 0
    assert (tmp_path / "data/history.db").exists()


def test_the_image_and_the_chart_agree_on_the_user():
    context = yaml.safe_load((CHART / "values.yaml").read_text())["podSecurityContext"]
    user = f"{context['runAsUser']}:{context['runAsGroup']}"
    assert steps(FINAL, "USER") == steps(DEMO, "USER") == [user]
    assert f"useradd --uid {context['runAsUser']} " in BASE
