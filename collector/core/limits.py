"""Limits that several packages must agree on."""

# Parsing costs up to 25 times the text in memory, so a larger value is never fetched from Redis.
MAX_READ_BYTES = 4 * 2**20
