"""The keys of rows that are ordered by time, and of jobs whose id may not be kept."""

import hashlib

# A row's key, `seq`, is its finish time shifted left, plus a counter. A time range is then a key
# range, in the table and in the search index, and rows that arrive late sort into place.
SEQ_BITS = 10
LAST_MS = (1 << (53 - SEQ_BITS)) - 1  # Keys stay exact as JavaScript numbers.


def first_seq(time_ms: int) -> int:
    return max(0, min(time_ms, LAST_MS)) << SEQ_BITS


def digest(queue: str, id: str) -> str:
    """Names a job where a purge does not reach, since the id may itself be what has to go."""
    return hashlib.blake2b(f"{queue}\0{id}".encode(), digest_size=12).hexdigest()
