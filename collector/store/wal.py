"""Keeping the write-ahead log small, which SQLite cannot do while somebody reads an old state."""

import logging
import re
from contextlib import suppress
from pathlib import Path

from collector.core.wording import show_size
from collector.store import disk
from collector.store.checkpoints import HeldByReader, WritingConnection

log = logging.getLogger(__name__)

MAX_WAL_BYTES = 48 * 2**20
_WAIT_SECONDS = 2
_LONGEST_WAIT_SECONDS = 30


class WriteAheadLog:
    def __init__(self, db: WritingConnection) -> None:
        db.is_collectors_writer = True
        self._db = db
        self._size_at_failure = 0

    def bound(self) -> bool:
        """Empty the log if it is large. Returns whether that was tried. Call it before a write.

        Readers that overlap never let the log restart, so this holds writes back until they move
        on. One long reader, such as a backup, cannot be waited out. So after a failure the next
        try comes only when the log has grown as much again, and waits longer. The log may take
        half of what is free. Beyond that this raises HeldByReader, until the reader has left.
        """
        _, size, spare = disk.space(self._db)
        is_tight = size > max(spare, 0)
        usual = min(MAX_WAL_BYTES, (size + max(spare, 0)) // 3)
        if size <= usual:
            self._size_at_failure = 0
        if size <= usual + self._size_at_failure and not is_tight:
            return False
        rounds = 1 if is_tight else max(size // MAX_WAL_BYTES, 1)
        if self._db.empty_log(min(_WAIT_SECONDS * rounds, _LONGEST_WAIT_SECONDS)):
            self._size_at_failure = 0
            return True
        self._size_at_failure = size
        readers = " and ".join(_readers(disk.path_of(self._db))) or "another program"
        held = HeldByReader(
            f"a long read by {readers} has grown the write-ahead log to {show_size(size)}"
        )
        if is_tight:
            raise held
        log.warning("Writes will pause if the disk runs short: %s.", held)
        return True


def _readers(path: Path) -> list[str]:
    """The processes that are in a read, where the system tells: Linux, within one container."""
    names = []
    with suppress(OSError):
        index = Path(f"{path}-shm").stat()
        # A reader locks one of the bytes 123 to 127 of the log's index.
        lock = rf"READ +([1-9]\d*) +\w+:\w+:{index.st_ino} +12[3-7] "
        for pid in sorted(set(re.findall(lock, Path("/proc/locks").read_text()))):
            names.append(f"{Path(f'/proc/{pid}/comm').read_text().strip()} (process {pid})")
    return names
