"""Waiting for a condition, since tests never wait for a fixed time."""

import inspect
import time

PATIENCE_SECONDS = 60


def wait_for(condition, timeout=PATIENCE_SECONDS, *, ignoring=()):
    """Call `condition` until it gives something truthy, and return that.

    An exception of a class in `ignoring` means "not yet".
    """
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    pause = 0.01
    while True:
        try:
            if last := condition():
                return last
        except ignoring as error:
            last = error
        if time.monotonic() > deadline:
            raise AssertionError(f"Still {last!r} after {timeout} s:\n{_describe(condition)}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.2)


def _describe(condition):
    try:
        return inspect.getsource(condition)
    except (OSError, TypeError):
        return repr(condition)
