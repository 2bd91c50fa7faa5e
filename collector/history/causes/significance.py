"""Whether a trait is more common among selected jobs than among the others of their strata.

If the trait has no bearing, then within a stratum each choice of its selected jobs is equally
likely, and the number of them that have the trait is hypergeometric. The p-value comes from the
sum of those distributions. That is the exact form of the Cochran-Mantel-Haenszel test, which
also holds for a handful of jobs.
"""

from collections.abc import Sequence
from math import comb, inf, sqrt
from typing import NamedTuple


class Table(NamedTuple):
    """One stratum: how many jobs of each side have the trait, and how many there are."""

    selected: int
    selected_total: int
    others: int
    others_total: int


def z_score(tables: Sequence[Table]) -> float:
    """The excess over chance in standard deviations, which is quick to rank by."""
    excess = variance = 0.0
    for selected, selected_total, others, others_total in tables:
        jobs, having = selected_total + others_total, selected + others
        if selected_total and others_total:
            excess += selected - selected_total * having / jobs
            spread = selected_total * others_total * having * (jobs - having)
            variance += spread / (jobs * jobs * (jobs - 1))
    return excess / sqrt(variance) if variance else 0.0


def odds_ratio(tables: Sequence[Table]) -> float:
    """Mantel and Haenszel's estimate."""
    above = below = 0.0
    for selected, selected_total, others, others_total in tables:
        if jobs := selected_total + others_total:
            above += selected * (others_total - others) / jobs
            below += others * (selected_total - selected) / jobs
    return above / below if below else inf


def p_value(tables: Sequence[Table]) -> float:
    """The chance that at least so many selected jobs have the trait."""
    # The chances of each shortfall from the most that the strata allow. Only shortfalls up to the
    # observed one count, so the list stays short for the strong suspects.
    observed = sum(min(t.selected_total, t.selected + t.others) - t.selected for t in tables)
    chances = [1.0] + [0.0] * observed
    for selected, selected_total, others, others_total in tables:
        jobs, having = selected_total + others_total, selected + others
        most, least = min(selected_total, having), max(0, having - others_total)
        if most == least:
            continue
        ways = comb(jobs, selected_total)
        before, chances = chances, [0.0] * len(chances)
        for shortfall in range(min(most - least, observed) + 1):
            count = most - shortfall
            chance = comb(having, count) * comb(jobs - having, selected_total - count) / ways
            shifted = zip(chances[shortfall:], before, strict=False)
            chances[shortfall:] = [so_far + chance * earlier for so_far, earlier in shifted]
    return min(sum(chances), 1.0)
