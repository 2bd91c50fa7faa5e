"""How a Hoofprint process learns that it should stop."""

import os
import signal
import threading

PARENT_PIPE = "_HOOFPRINT_PARENT_PIPE"


def stop_signals() -> list[signal.Signals]:
    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    return [signal.SIGINT, signal.SIGTERM] + ([] if under_nohup else [signal.SIGHUP])


def stop_on_signals(stop: threading.Event) -> None:
    for number in stop_signals():
        # Set from a thread: the interrupted code may itself hold the event's lock.
        signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())


def has_parent() -> bool:
    """Whether another Hoofprint process started this one."""
    return bool(os.environ.get(PARENT_PIPE))


def stop_with_parent() -> None:
    """Under `hoofprint run`, send ourselves SIGTERM if it dies, even by `kill -9`."""

    def watch() -> None:
        while os.read(0, 1):
            pass
        os.kill(os.getpid(), signal.SIGTERM)

    if has_parent():
        threading.Thread(target=watch, name="parent", daemon=True).start()
