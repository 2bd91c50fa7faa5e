"""How well errors group: `python -m tests.grouping.score tuning|held-out|applications`."""

import functools
import gzip
import hashlib
import json
import sys
from collections import defaultdict
from pathlib import Path

from collector.core.settings import load
from collector.grouping.groups import group_of
from collector.redaction.privacy import Privacy

CORPUS = Path(__file__).with_name("corpus.jsonl.gz")


def half(cause):
    return "held-out" if hashlib.sha256(cause.encode()).digest()[0] % 2 else "tuning"


@functools.cache
def corpus():
    """Each error's cause, message and stack, redacted and cut as the collector would."""
    privacy = Privacy(load({}))
    errors = map(json.loads, gzip.decompress(CORPUS.read_bytes()).splitlines())
    return [
        (
            error["cause"],
            privacy.error(error["message"].encode()),
            *privacy.stacks(json.dumps([error["stack"]]).encode()),
        )
        for error in errors
    ]


def applications():
    """Messages without stacks, each with a payload that holds the values that have names."""
    privacy, errors = Privacy(load({})), []
    for line in CORPUS.with_name("applications.jsonl").read_text().splitlines():
        cause, message, names, *throws = json.loads(line)
        for values in throws:
            payload = json.dumps(dict(zip(names.split(), values, strict=False)))
            errors.append((cause, privacy.error(message.format(*values).encode()), "", payload))
    return errors


def misses(errors, group=group_of):
    """The causes that have several groups or share one, each with its groups."""
    groups, causes = defaultdict(dict), defaultdict(set)
    for cause, *throw in errors:
        id, pattern = group(*throw)
        groups[cause][id] = pattern
        causes[id].add(cause)
    return {
        cause: list(found.values())
        for cause, found in groups.items()
        if len(found) > 1 or any(len(causes[id]) > 1 for id in found)
    }


def main(name):
    # Tuning must learn nothing from the other half. A held-out cause may collide with any other.
    errors = [error for error in corpus() if name == "held-out" or half(error[0]) == name]
    causes = {cause for cause, *_ in errors if half(cause) == name}
    if name == "applications":
        errors = applications()
        causes = {cause for cause, *_ in errors}
    for title, group in (
        ("with all that is known", group_of),
        ("from the message alone", lambda message, *_: group_of(message)),
    ):
        missed = {cause: found for cause, found in misses(errors, group).items() if cause in causes}
        right = len(causes) - len(missed)
        print(f"{title}: {right} of {len(causes)} causes, {right / len(causes):.1%}")
        for cause, patterns in missed.items():
            print(
                f"  {cause}: {'split' if patterns[1:] else 'shared'}", *patterns[:2], sep="\n    "
            )


if __name__ == "__main__":
    main(sys.argv[1])
