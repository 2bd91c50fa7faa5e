"""Fuzz the reply parser, by hand: `pip install atheris`, then

    python -m tests.fuzz.replies -dict=tests/fuzz/replies.dict -len_control=0 -max_total_time=120

An input that it finds belongs in tests/sources/redis/io/test_replies.py.
"""

import sys

import atheris

with atheris.instrument_imports(include=["collector.sources.redis.io.replies"]):
    from tests.sources.redis.io.replies import assert_parsers_agree, encode, read_or_refuse


def generate(source, depth=0):
    """A well-formed reply."""
    kind = source.ConsumeIntInRange(0, 4 if depth < 5 else 3)
    if kind == 4:
        return [generate(source, depth + 1) for _ in range(source.ConsumeIntInRange(0, 4))]
    if kind == 3:
        return source.ConsumeBytes(4) * source.ConsumeIntInRange(0, 1024)
    if kind == 2:
        return source.ConsumeBytes(source.ConsumeIntInRange(0, 8))
    return source.ConsumeInt(8) if kind else None


def try_input(data):
    source = atheris.FuzzedDataProvider(data)
    chunk_bytes = source.ConsumeIntInRange(1, 4096)
    budget = source.ConsumeIntInRange(0, 8192)
    count = source.ConsumeIntInRange(1, 3)
    if source.ConsumeBool():
        stream = b"".join(encode(generate(source)) for _ in range(count))
        assert_parsers_agree(stream, count, chunk_bytes, budget)
    else:
        stream = source.ConsumeBytes(len(data))
        for limit in (0, budget):
            read_or_refuse(stream, count, chunk_bytes, limit)


if __name__ == "__main__":
    atheris.Setup(sys.argv, try_input)
    atheris.Fuzz()
