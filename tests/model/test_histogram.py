import math
import random

import pytest

from collector.core.clock import DAY
from collector.model.histogram import bucket, compacted, percentiles


def test_every_value_up_to_three_years_comes_back_within_five_percent():
    for value in [*range(5000), *(int(1.01**power) for power in range(850, 2541)), 1096 * DAY]:
        assert percentiles(bytes([bucket(value)]), [50]) == [pytest.approx(value, rel=0.05)]


def test_the_buckets_are_those_that_files_hold():
    assert [bucket(ms) for ms in (0, 19, 21, 1000, DAY, 2**62)] == [0, 19, 20, 60, 179, 254]


def test_very_large_counts_keep_their_ranks():
    stored = bytes([3]) * 19 + bytes([9])
    for _ in range(13):
        stored = compacted(stored * 17)
    assert percentiles(stored, [94, 96]) == [3, 9]
    assert len(stored) < 100


@pytest.mark.parametrize("count", [1, 7, 199, 5000])
def test_percentiles_survive_being_added_up_in_parts(count):
    chance = random.Random(count)
    values = [int(chance.lognormvariate(5, 2)) for _ in range(count)]
    parts = [bytes(map(bucket, values[at : at + 90])) for at in range(0, count, 90)]
    total = b""
    for part in parts:
        total += chance.choice([part, compacted(part)])
        total = chance.choice([total, total, compacted(total)])
    exact = [sorted(values)[math.ceil(count * percent / 100) - 1] for percent in (50, 95, 99)]
    assert percentiles(total, [50, 95, 99]) == pytest.approx(exact, rel=0.05)


def test_a_counter_that_looks_like_the_start_of_a_block_is_a_counter():
    assert percentiles(compacted(bytes([7]) * 0xFF) + bytes([9]) * 0xFE, [50, 51]) == [7, 9]


@pytest.mark.parametrize("empty", [b"", compacted(b"")])
def test_no_samples_have_no_percentiles(empty):
    assert percentiles(empty, [50, 99]) == [None, None]
