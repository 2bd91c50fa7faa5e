"""Makes the corpus anew: `python -m tests.grouping.collect DIRECTORY`.

Each cause is thrown six times in a real worker and read back from Redis, with random data, in three
runs whose line numbers and ports differ. The databases, files, programs and browser are real. SDKs
call a loopback server, whose replies a model wrote in the style of the real services.

Install PostgreSQL, ffmpeg and git, and then the libraries in a folder outside the repository. The
two variables keep Prisma from downloading an engine that generating its client does not need.

    mkdir ../provoke && cp tests/grouping/provoke/* ../provoke && cd ../provoke
    npm install --ignore-scripts
    CHECKPOINT_DISABLE=1 PRISMA_SCHEMA_ENGINE_BINARY=/bin/true npx prisma generate
    python3 -m venv venv && venv/bin/pip install -r requirements.txt
"""

import contextlib
import gzip
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import redis

from tests.grouping.score import CORPUS
from tests.support.processes import free_port, program

SOURCES = Path(__file__).with_name("provoke")
RELEASES = 3
INSTANCES = 2


@contextlib.contextmanager
def running(*command, **options):
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, **options) as process:
        try:
            yield
        finally:
            process.terminate()


@contextlib.contextmanager
def postgres():
    binaries = Path(subprocess.check_output(["pg_config", "--bindir"], text=True).strip())
    user = "postgres" if os.getuid() == 0 else None  # PostgreSQL refuses to run as root.
    port = str(free_port())
    url = f"postgresql://postgres@127.0.0.1:{port}/postgres"
    with tempfile.TemporaryDirectory() as data:
        if user:
            shutil.chown(data, user)
        options = {"user": user, "cwd": data, "stderr": subprocess.DEVNULL}
        subprocess.check_output([binaries / "initdb", "-NUpostgres", "-EUTF8", data], **options)
        with running(binaries / "postgres", "-D", data, "-k", data, "-p", port, **options):
            while subprocess.run([binaries / "pg_isready", "-qd", url]).returncode:
                time.sleep(0.1)
            subprocess.run(["psql", "-qf", SOURCES / "schema.sql", url], check=True)
            yield url


def release(directory, number, redis_port):
    """Run the workers with their code on other lines and other ports, as after a deploy."""
    for source in (*SOURCES.glob("*.js"), SOURCES / "worker.py"):
        (directory / source.name).write_text("\n" * 37 * number + source.read_text())
    with postgres() as url:
        # No proxy, credential or configuration of this machine reaches the libraries.
        environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(directory),
            "AWS_EC2_METADATA_DISABLED": "true",
            "CHROMIUM": str(program("chromium-headless-shell")),
            "DATABASE_URL": url,
            "GIT_CONFIG_NOSYSTEM": "1",
            "INSTANCES": str(INSTANCES),
            "REDIS_PORT": str(redis_port),
        }
        (directory / ".gitconfig").write_text("[user]\nname = Worker\nemail = worker@example.com\n")
        for command in (["node", "worker.js"], [directory / "venv/bin/python", "worker.py"]):
            subprocess.run(command, cwd=directory, env=environment, check=True, timeout=600)


def failures(client, directory):
    def portable(text):
        text = text.replace(str(directory), "/app")
        return re.sub(r'(?<=File ")(?!/app/)[^"\n]*/lib/python', "/usr/local/lib/python", text)

    for key in client.scan_iter("bull:*:[0-9]*", _type="hash"):
        job = client.hgetall(key)
        message = portable(job.get("failedReason", ""))
        stack = portable("".join(json.loads(job.get("stacktrace", "[]"))))
        # V8 names an anonymous function after its key, which would give the cause's label away.
        stack = re.sub(
            rf"(?m)^( +at (?:async )?)[\w.]*{re.escape(job['name'])} \(", r"\1<anonymous> (", stack
        )
        expected = json.loads(job["data"])["expected"]
        if re.search(expected, message + stack):
            yield {"cause": job["name"], "message": message, "stack": stack}
        else:
            print(f"Left out: {job['name']} did not fail with {expected!r}: {message[-300:]!r}")


def main(directory):
    port = free_port()
    with running(program("redis-server"), "--bind", "127.0.0.1", "--port", str(port), "--save", ""):
        for number in range(RELEASES):
            release(directory, number, port)
        client = redis.Redis("127.0.0.1", port, decode_responses=True)
        errors = sorted(failures(client, directory), key=lambda error: error["cause"])
    lines = "".join(json.dumps(error) + "\n" for error in errors)
    CORPUS.write_bytes(gzip.compress(lines.encode(), mtime=0))
    print(f"{len(errors)} errors of {len({error['cause'] for error in errors})} causes")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
