"""The keys of rows that are ordered by time."""

# A row's key, `seq`, is its finish time shifted left, plus a counter. A time range is then a key
# range, in the table and in the search index, and rows that arrive late sort into place.
SEQ_BITS = 10
LAST_MS = (1 << (53 - SEQ_BITS)) - 1  # Keys stay exact as JavaScript numbers.


def first_seq(time_ms: int) -> int:
    return max(0, min(time_ms, LAST_MS)) << SEQ_BITS
