"""Scores redaction on corpus.txt: `python -m tests.redaction.score [tuning|held-out]`.

A line is a payload, then perhaps `=> result` or `!! error`. Secrets stand between « and ».
`§h32` becomes 32 random characters of an alphabet below, `§u1` a UUID and `§j1` a JSON Web Token,
so that the repository holds nothing that looks like a real key. Every other line is held out.
"""

import json
import random
import re
import string
import sys
import uuid
from pathlib import Path
from typing import NamedTuple

from collector.core.settings import load
from collector.redaction.privacy import Privacy

ALPHABETS = {
    "h": "0123456789abcdef",
    "d": string.digits,
    "l": string.ascii_lowercase + string.digits,
    "U": string.ascii_uppercase + string.digits,
    "a": string.ascii_letters + string.digits,
    "b": string.ascii_letters + string.digits + "-_",
}
LINES = Path(__file__).with_name("corpus.txt").read_text().splitlines()
JOBS = [line for line in LINES if not line.startswith("#")]
HALVES = {"tuning": JOBS[::2], "held-out": JOBS[1::2]}
SECRET = re.compile("«(.*?)»", re.DOTALL)


class Score(NamedTuple):
    secrets: list[str]
    leaked: list[str]
    others: list[str]
    lost: list[str]


def filled(line):
    def value(match):
        rng = random.Random(line + match[0])
        if match[1] == "u":
            return str(uuid.UUID(bytes=rng.randbytes(16), version=4))
        if match[1] == "j":
            return "eyJ" + ".".join("".join(rng.choices(ALPHABETS["a"], k=40)) for _ in range(3))
        return "".join(rng.choices(ALPHABETS[match[1]], k=int(match[2])))

    return re.sub(r"§(\w)(\d+)", value, line)


def leaves(value, path=()):
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, (*path, key))
    else:
        yield path, str(value)


def read(text):
    return json.loads(text, parse_int=str, parse_float=str)


def compare(privacy, line):
    """Each labelled value of a job, with what is stored at its path."""
    line, _, error = filled(line).partition(" !! ")
    data, _, result = line.partition(" => ")
    raw_data, raw_result, raw_error = (SECRET.sub(r"\1", t).encode() for t in (data, result, error))
    payload = privacy.json(raw_data)
    stored = {
        "data": read(payload.text),
        "result": read(privacy.json(raw_result, payload.secrets).text or "{}"),
        "error": privacy.error(raw_error, payload.secrets),
    }
    data = re.sub(r'(?<=":)«\d+»', r'"\g<0>"', data)
    labelled = {"data": read(data), "result": read(result or "{}"), "error": error or {}}
    found = dict(leaves(stored))
    return [(value, found.get(path, "")) for path, value in leaves(labelled)]


def score(lines):
    """A secret is gone if no eight characters of it are left. All text around it must stay."""
    privacy, total = Privacy(load({})), Score([], [], [], [])
    for line in lines:
        for value, stored in compare(privacy, line):
            parts = SECRET.split(value)
            around = [part for part in parts[::2] if part]
            for secret in parts[1::2]:
                # A key's prefix and a PEM key's first and last lines say only what kind it is.
                body = re.sub(r"-----.*?-----|^(?:sk_live_|sk-)", "", secret)
                total.secrets.append(secret)
                if any(body[at : at + 8] in stored for at in range(max(1, len(body) - 7))):
                    total.leaked.append(f"{secret} in {line}")
            if around:
                total.others.append(value)
                is_kept = all(part in stored for part in around) if parts[1:] else stored == value
                if not is_kept:
                    total.lost.append(f"{value} became {stored} in {line}")
    return total


if __name__ == "__main__":
    for half in sys.argv[1:] or HALVES:
        secrets, leaked, others, lost = score(HALVES[half])
        print(f"{half}: {len(HALVES[half])} jobs")
        for what, every, missed in ("secrets gone", secrets, leaked), ("others kept", others, lost):
            right = len(every) - len(missed)
            print(f"  {what}: {right} of {len(every)}, {right / len(every):.1%}")
            if sys.argv[1:]:
                print(*(f"    {miss}" for miss in missed), sep="\n")
