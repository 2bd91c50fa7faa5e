"""Install the programs that the demo and the tests need, and print each command.

    python scripts/install_programs.py [NAME ...]      (all of them by default)

Servers are unpacked into .tools/ rather than installed, so that no system service starts.
"""

import functools
import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

TOOLS = Path(__file__).resolve().parent.parent / ".tools"
# Debian keeps nginx off an ordinary user's PATH.
SEARCH_PATH = os.pathsep.join([str(TOOLS / "bin"), os.environ.get("PATH", ""), "/usr/sbin"])


@dataclass(frozen=True)
class Source:
    """Where a program comes from. The first that this machine offers is used."""

    apt: str = ""  # Packages to install.
    apt_unpack: str = ""  # Packages that would start a service if they were installed.
    brew: str = ""
    conda: str = ""
    executable: str = ""  # Its name in the package, if that is not the name we use.


PROGRAMS = {
    "venv": Source(apt="python{}.{}-venv".format(*sys.version_info)),
    "redis-server": Source(
        apt="redis-tools", apt_unpack="redis-server redis-tools", brew="redis", conda="redis-server"
    ),
    "node": Source(apt="nodejs", brew="node", conda="nodejs"),
    "npm": Source(apt="npm", brew="node", conda="nodejs"),
    # Full Chromium spends most of the time of opening a tab on toolbars, which this build lacks.
    "chromium-headless-shell": Source(apt="chromium-headless-shell", brew="--cask google-chrome"),
    "pgrep": Source(apt="procps"),
    "openssl": Source(apt="openssl", brew="openssl", conda="openssl"),
    "nginx": Source(apt="openssl", apt_unpack="nginx", brew="nginx", conda="nginx"),
    "prometheus": Source(apt_unpack="prometheus", brew="prometheus", conda="prometheus"),
    # Debian 12 has promtool inside the prometheus package.
    "promtool": Source(apt_unpack="^prom(tool|etheus)$", brew="prometheus", conda="prometheus"),
    "prometheus-alertmanager": Source(apt_unpack="prometheus-alertmanager"),
    "helm": Source(brew="helm", conda="kubernetes-helm"),
    "etcd": Source(brew="etcd", conda="etcd"),
    "kube-apiserver": Source(conda="kubernetes-server=1.34"),
    "kubectl": Source(conda="kubernetes-client=1.34"),
    "redis-6.2": Source(conda="redis-server=6.2", executable="redis-server"),
    "redis-7": Source(conda="redis-server=7", executable="redis-server"),
    "redis-8": Source(conda="redis-server=8", executable="redis-server"),
    "valkey": Source(conda="valkey-server", executable="valkey-server"),
    "postgres-18": Source(conda="postgresql=18", executable="postgres"),
    "pgbouncer": Source(apt="libc-ares2 libevent-2.1-7", apt_unpack="pgbouncer", brew="pgbouncer"),
}
_OTHER_NAMES = {
    "chromium-headless-shell": (
        "chromium",
        "google-chrome",
        "/Applications/Chromium.app/Contents/MacOS/Chromium",
        "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
    )
}


def find(name: str) -> str | None:
    """The path of a program in .tools/ or on PATH."""
    paths = (shutil.which(each, path=SEARCH_PATH) for each in (name, *_OTHER_NAMES.get(name, ())))
    return next(filter(None, paths), None)


def _is_present(name: str) -> bool:
    if name == "venv":  # Debian's Python lacks ensurepip, which a new venv needs.
        importlib.invalidate_caches()
        return bool(importlib.util.find_spec("ensurepip"))
    if "=" in PROGRAMS[name].conda:  # The version matters, so one on PATH will not do.
        return (TOOLS / "bin" / name).exists()
    return bool(find(name))


def _install(name: str) -> None:
    source = PROGRAMS[name]
    folder = TOOLS / name
    shutil.rmtree(folder, ignore_errors=True)  # An interrupted run may have left files here.
    TOOLS.mkdir(exist_ok=True)
    if (source.apt or source.apt_unpack) and shutil.which("apt-get"):
        print(f"Installing {name} from apt", flush=True)
        _from_apt(source, folder)
    elif source.brew and shutil.which("brew"):
        print(f"Installing {name} from Homebrew", flush=True)
        _run("brew", "install", *source.brew.split())
    elif source.conda:
        print(f"Installing {name} from conda-forge into {folder}", flush=True)
        _from_conda_forge(source.conda, folder)
    _link(name, folder, source.executable or name)
    if not _is_present(name):
        sys.exit(f"{name} could not be installed. Put it on PATH and try again.")


def _from_apt(source: Source, folder: Path) -> None:
    _update_apt()
    if source.apt:
        options = ["--yes", "--no-install-recommends", "--no-upgrade"]
        _apt_as_root("install", *options, *source.apt.split())
    if source.apt_unpack:
        folder.mkdir()
        quiet_as_root = "-oAPT::Sandbox::User=root"
        _run("apt-get", "download", "-qq", quiet_as_root, *source.apt_unpack.split(), cwd=folder)
        for package in sorted(folder.glob("*.deb")):
            _run("dpkg-deb", "--extract", package.name, ".", cwd=folder)
            package.unlink()


@functools.cache
def _update_apt() -> None:
    _apt_as_root("update")


def _apt_as_root(*arguments: str) -> None:
    sudo = ["sudo"] if os.geteuid() else []
    _run(*sudo, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq", *arguments)


def _from_conda_forge(package: str, folder: Path) -> None:
    client = next(filter(None, map(find, ("micromamba", "mamba", "conda"))), None)
    if client:
        options = ["--yes", "--quiet", "--override-channels", "--channel", "conda-forge"]
        _run(client, "create", *options, "--prefix", str(folder), package)
    else:
        _run(sys.executable, "-m", "pip", "install", "--quiet", "py-rattler")
        _run(sys.executable, str(Path(__file__).with_name("conda_create.py")), str(folder), package)


def _link(name: str, folder: Path, executable: str) -> None:
    for place in ("bin", "usr/bin", "usr/sbin"):
        if (target := folder / place / executable).exists():
            link = TOOLS / "bin" / name
            link.parent.mkdir(exist_ok=True)
            link.unlink(missing_ok=True)
            link.symlink_to(".." / target.relative_to(TOOLS))


def _run(*command: str, cwd: Path | None = None) -> None:
    print(f"  {shlex.join(command)}", flush=True)
    try:
        subprocess.run(command, check=True, cwd=cwd)
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"That failed ({error}). Put the program on PATH yourself and try again.")


def main(names: list[str]) -> None:
    if unknown := set(names) - set(PROGRAMS):
        sys.exit(f"Unknown program {min(unknown)}. Choose from: {', '.join(PROGRAMS)}.")
    for name in names or PROGRAMS:
        if not _is_present(name):
            _install(name)


if __name__ == "__main__":
    main(sys.argv[1:])
