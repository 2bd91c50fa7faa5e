"""The names page's "p95 change": this period's p95 against that of the period before."""

import re

import pytest

from collector.core.clock import HOUR, MINUTE
from tests.support import Console
from tests.support.history import finish, seed, sweep

SWEPT = 1_767_225_600_000 + 30 * MINUTE
SINCE = SWEPT + 10 * HOUR + 7 * MINUTE
RANGE = {"since_ms": SINCE, "until_ms": SINCE + 2 * HOUR}


def runs(name, at, duration_ms, count=10, **fields):
    return [
        finish(f"{name}-{at}-{n}", at, name=name, duration_ms=duration_ms, **fields)
        for n in range(count)
    ]


@pytest.fixture(scope="module")
def console(tmp_path_factory):
    folder = tmp_path_factory.mktemp("names")
    before, now = SINCE - HOUR, SINCE + HOUR
    records = [
        *runs("slower", SINCE - 2 * HOUR - 1, 19),
        *runs("slower", SINCE - 2 * HOUR, 5, count=4),  # From minutes, ten minutes and hours.
        *runs("slower", before, 5, count=3),
        *runs("slower", SINCE - 1, 5, count=3),
        *runs("slower", SINCE, 15),
        *runs("slower", before, 10, queue="orders"),
        *runs("slower", now, 11, queue="orders"),
        *runs("tail", before, 1, count=90),
        *runs("tail", before + 1, 16, count=8),
        *runs("tail", before + 2, 19, count=2),
        *runs("tail", now, 4),
        *runs("mixed", before, 2),
        *runs("mixed", before + 1, 10, state="Failed"),
        *runs("mixed", now, 10),
        *runs("few before", before, 5, count=9),
        *runs("few before", now, 10),
        *runs("few now", before, 5),
        *runs("few now", now, 10, count=9),
        *runs("instant", before, 0),
        *runs("instant", now, 10),
        *runs("untimed", before, None),
        *runs("untimed", now, 10),
        *runs("old", SWEPT - HOUR, 5),
        *runs("old", SWEPT + MINUTE, 15),
    ]
    seed(folder / "history.db", records)
    assert sweep(folder / "history.db", SINCE, STORE_COMPLETED_TTL_HOURS=5) == 20
    with Console(folder) as hoofprint:
        yield hoofprint


def changes(console, **parameters):
    """Each row's name, queue and change."""
    rows = re.findall(r"(?s)<tr>\s*<td.*?</tr>", console.get("/names", **parameters).text)
    cells = (re.sub(r"<[^>]*>", "", row.replace("</td>", "|")).split("|") for row in rows)
    return [tuple(row[place].strip() for place in (0, 1, 9)) for row in cells]


def test_the_greatest_rise_comes_first_and_too_little_to_compare_last(console):
    found = changes(console, sort="change", **RANGE)
    assert found[:4] == [
        ("slower", "emails", "+200%"),
        ("slower", "orders", "+10%"),
        ("mixed", "emails", "+0%"),
        ("tail", "emails", "-75%"),
    ]
    unknown = ("few before", "few now", "instant", "untimed")
    assert sorted(found[4:]) == [(name, "emails", "–") for name in unknown]


def test_filters_hold_for_both_periods(console):
    found = changes(console, name="mixed", state="Completed", **RANGE)
    assert found == [("mixed", "emails", "+400%")]


def test_an_hour_whose_rows_are_gone_is_not_compared_with_itself(console):
    found = changes(console, since_ms=SWEPT, until_ms=SWEPT + HOUR)
    assert found == [("old", "emails", "+200%")]
