"""Sizes and durations in words."""

import pytest

from collector.core.wording import show_duration, show_size


@pytest.mark.parametrize(
    ("amount", "text"),
    [(999, "999 B"), (1536, "1.5 KiB"), (999.7 * 1024, "0.976 MiB"), (3 * 2**40, "3 TiB")],
)
def test_a_size_has_three_digits_and_no_exponent(amount, text):
    assert show_size(amount) == text


@pytest.mark.parametrize(
    ("ms", "text"),
    [
        *((0, "0 ms"), (340, "340 ms"), (999.7, "1 s"), (1540, "1.5 s"), (9990, "10 s")),
        *((42_400, "42 s"), (59_700, "1 min"), (351_000, "5 min 51 s"), (3_599_900, "1 h")),
        *((7_500_000, "2 h 5 min"), (86_399_000, "1 d"), (273_600_000, "3 d 4 h"), (-5, "-5 ms")),
    ],
)
def test_a_duration_reads_as_people_say_it(ms, text):
    assert show_duration(ms) == text
