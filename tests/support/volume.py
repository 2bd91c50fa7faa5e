"""A small real volume: a tmpfs in a mount namespace of its own, which needs no root."""

import contextlib
import shlex
import shutil
import subprocess
import sys
from pathlib import Path


class Volume:
    """Only a program that `command` starts sees it at `path`. This process sees it at `outside`."""

    def __init__(self, directory, megabytes):
        self.path = directory / "volume"
        self.path.mkdir()
        script = f'mount -t tmpfs -o size={megabytes}m volume "$0" && echo mounted && cat'
        self._holder = subprocess.Popen(
            ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c", script, self.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._holder.stdout.readline(), "This system lets no user make a mount namespace."
        self.outside = Path(f"/proc/{self._holder.pid}/root{self.path}")
        self.hoofprint = directory / "hoofprint-on-volume"
        enter = shlex.join(self.command(str(Path(sys.executable).with_name("hoofprint"))))
        self.hoofprint.write_text(f'#!/bin/sh\nexec {enter} "$@"\n')
        self.hoofprint.chmod(0o755)

    def command(self, *arguments):
        target = ["--target", str(self._holder.pid), "--user", "--mount", "--preserve-credentials"]
        return ["nsenter", *target, "--wd", *arguments]

    def free(self):
        return shutil.disk_usage(self.outside).free

    def fill(self, leaving=0):
        """As another program would."""
        with (self.outside / "other").open("ab", buffering=0) as file, contextlib.suppress(OSError):
            file.write(bytes(max(self.free() - leaving, 0)))

    def empty(self):
        (self.outside / "other").unlink()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._holder.communicate()
