"""The demo's own Redis and its shop, as child processes that end with a `with` block."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from collector.core.errors import HoofprintError
from collector.core.lifetime import PARENT_PIPE


@contextlib.contextmanager
def shop_on_private_redis(folder: Path, *, calm: bool = False) -> Iterator[dict[str, str]]:
    """Run both, and give the settings with which a collector records them."""
    with _redis(folder) as url:
        history = str(folder / "history.db")
        shop = [sys.executable, "-P", "-m", "collector.cli.shop", url, "--history", history]
        shop += ["--calm"] * calm
        with _child(shop, env=os.environ | {PARENT_PIPE: "1"}, stdin=subprocess.PIPE):
            yield {"REDIS_URL": url, "STORE_DB_PATH": history}


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def is_listening(host: str, port: int) -> bool:
    with contextlib.suppress(OSError), socket.create_connection((host, port), timeout=1):
        return True
    return False


@contextlib.contextmanager
def _redis(folder: Path) -> Iterator[str]:
    program = shutil.which("redis-server") or shutil.which("valkey-server")
    if not program:
        raise HoofprintError(
            "The demo needs redis-server on PATH. Install it with `apt install redis-server` or "
            "`brew install redis`, or run `make demo` in Hoofprint's source folder."
        )
    port = free_port()
    log = folder / "redis.log"
    command = [program, "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with (
        log.open("wb") as output,
        _child(command, cwd=folder, stdout=output, stderr=output) as server,
    ):
        while not is_listening("127.0.0.1", port):
            if server.poll() is not None:
                raise HoofprintError(f"{program} did not start:\n{log.read_text().strip()}")
            time.sleep(0.02)
        yield f"redis://127.0.0.1:{port}"


@contextlib.contextmanager
def _child(command: list[str], **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    # In a session of its own it misses Ctrl-C, so that Redis outlives its clients.
    with subprocess.Popen(command, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()  # It holds nothing worth saving.
