"""Sizes in words."""

import pytest

from collector.core.wording import show_size


@pytest.mark.parametrize(
    ("amount", "text"),
    [(999, "999 B"), (1536, "1.5 KiB"), (999.7 * 1024, "0.976 MiB"), (3 * 2**40, "3 TiB")],
)
def test_a_size_has_three_digits_and_no_exponent(amount, text):
    assert show_size(amount) == text
