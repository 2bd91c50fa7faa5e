"""The rest of a job's entry in the index, beside its words and tags.

The column `more_words` lists, once each, the words of the result, the logs and the earlier errors,
and a few marks. The views put `¤` before each, so that no phrase spans two of them.
"""

import re
from functools import lru_cache

import orjson

from collector.model.record import JobFields
from collector.query.text import searchable, tokens

SIGN = "¤"
HAS_STACK = "§stack"
PLAIN_KEY = re.compile(r"[A-Za-z_][0-9A-Za-z_]{0,63}")
_TOO_LONG = 65


def more_words(job: JobFields) -> str:
    """Each word has a space before it."""
    texts = searchable(job.result)
    if job.logs:
        texts += searchable(job.logs)
    if errors := run_errors(job.runs):
        texts += [error for error in errors if error != job.last_error]
    words = tokens(" ".join(texts))
    # Every payload passes here, and this is several times as fast as a regular expression.
    for before in job.data.split("[")[:-1]:
        if (before := before.rstrip()).endswith(":"):
            words += _marks(before[:-1].rstrip()[:-1].rstrip("\\").rpartition('"')[2][:_TOO_LONG])
    if job.stacktrace not in ("", "[]"):
        words.append(HAS_STACK)
    return " " + " ".join(dict.fromkeys(words)) if words else ""


def array_mark(key: str) -> str:
    """Says that this key of the payload holds an array. Other values directly follow their key."""
    return "§§" + key.replace("_", "").lower()


@lru_cache(1024)
def _marks(key: str) -> tuple[str, ...]:
    return (array_mark(key),) if PLAIN_KEY.fullmatch(key) else ()


def run_errors(runs: str) -> list[str]:
    if runs.count(",") < 5:  # One run without an error, as most jobs have.
        return []
    return [run[5] for run in orjson.loads(runs) if len(run) > 5 and run[5]]
