"""Microseconds to redact one payload or error: `python -m benchmarks.redaction`."""

import itertools
import time
from collections.abc import Callable

from benchmarks.workload import jobs
from collector.core.settings import load
from collector.redaction.privacy import Privacy


def microseconds(redact: Callable[[bytes], object], values: list[bytes]) -> float:
    """The mean CPU time for a value, in the best of 15 rounds."""
    rounds = []
    for _ in range(15):
        started = time.process_time()
        for value in values:
            redact(value)
        rounds.append(time.process_time() - started)
    return min(rounds) / len(values) * 1e6


def main() -> None:
    privacy = Privacy(load({}))
    sample = list(itertools.islice(jobs(), 2000))
    clean = [job.data.encode() for job in sample]
    with_secret = [b'{"token":"abcdefgh",' + payload[1:] for payload in clean]
    errors = [job.error.encode() for job in sample if job.error]
    print(f"payload without a secret  {microseconds(privacy.json, clean):6.1f} µs")
    print(f"payload with a secret     {microseconds(privacy.json, with_secret):6.1f} µs")
    print(f"error of one line         {microseconds(privacy.error, errors):6.1f} µs")


if __name__ == "__main__":
    main()
