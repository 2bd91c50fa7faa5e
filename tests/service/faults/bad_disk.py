"""`hoofprint`, with a disk fault from SIGUSR1 until SIGUSR2: `bad_disk.py FAULT COMMAND`.

Neither needs root. `full` is the system's own limit on file size, under which a write fails as
on a full disk. `frozen` holds the writer inside its transaction, as a hung disk would.
"""

import resource
import signal
import sys
import time

import psutil

from collector.cli import main
from collector.store.write import rows

_ROOM_FOR_THE_LOG = 16_384


def full():
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    return (
        lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (_ROOM_FOR_THE_LOG, usual[1])),
        lambda: resource.setrlimit(resource.RLIMIT_FSIZE, usual),
    )


def frozen():
    ice = []
    add = rows.add

    def frozen_add(db, records):
        added = add(db, records)
        # A batch without finishes may come at any time. The tests wait for one that has some.
        while ice and records:
            time.sleep(0.02)
        return added

    rows.add = frozen_add
    return lambda: ice.append(True), ice.clear


def in_both_processes(change, message):
    """The main process passes the signal on to the writer's, which then says so."""

    def handle(number, _):
        change()
        if children := psutil.Process().children():
            children[0].send_signal(number)
        else:
            print(message, flush=True)

    return handle


if __name__ == "__main__":
    begin, end = {"full": full, "frozen": frozen}[sys.argv.pop(1)]()
    signal.signal(signal.SIGUSR1, in_both_processes(begin, "The fault has begun."))
    signal.signal(signal.SIGUSR2, in_both_processes(end, "The fault has ended."))
    main()
