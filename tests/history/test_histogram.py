import functools
import math
import random

import pytest

from collector.history.histogram import Histogram, added, bucket


def test_every_value_comes_back_within_five_percent():
    for value in [*range(5000), *(int(1.01**power) for power in range(850, 2000))]:
        histogram = Histogram()
        histogram.merge(bytes([bucket(value)]))
        assert histogram.percentiles([50]) == [pytest.approx(value, rel=0.05)]


@pytest.mark.parametrize("count", [1, 7, 199, 5000])
def test_percentiles_survive_being_added_up_in_parts(count):
    chance = random.Random(count)
    values = [int(chance.lognormvariate(5, 2)) for _ in range(count)]
    parts = [bytes(map(bucket, values[at : at + 90])) for at in range(0, count, 90)]
    total = Histogram()
    total.merge(functools.reduce(added, parts[::2], b""))
    total.merge(functools.reduce(added, parts[1::2], b""))
    exact = [sorted(values)[math.ceil(count * percent / 100) - 1] for percent in (50, 95, 99)]
    assert total.percentiles([50, 95, 99]) == pytest.approx(exact, rel=0.05)


def test_no_samples_have_no_percentiles():
    assert Histogram().percentiles([50, 99]) == [None, None]
