"""Measures, their targets, and the Markdown table that shows them."""

import math
import sys
from collections.abc import Sequence
from typing import NamedTuple

HEADER = "| Measure | Figure | Target | Result |\n|---|---|---|---|"


class Row(NamedTuple):
    measure: str
    figure: str
    target: str = ""
    met: bool | None = None

    def __str__(self) -> str:
        result = {None: "", True: "met", False: "**missed**"}[self.met]
        return f"| {self.measure} | {self.figure} | {self.target} | {result} |"


class CheckFailed(Exception):
    """Jobs were lost or the two designs disagree, so the figures mean nothing."""


def check(condition: object, complaint: str) -> None:
    if not condition:
        raise CheckFailed(complaint)


def at_least(measure: str, value: float, target: float, unit: str, detail: str = "") -> Row:
    return Row(measure, _figure(value, unit, detail), f"≥ {target:,g}{unit}", value >= target)


def at_most(measure: str, value: float, target: float, unit: str, detail: str = "") -> Row:
    return Row(measure, _figure(value, unit, detail), f"≤ {target:,g}{unit}", value <= target)


def _figure(value: float, unit: str, detail: str) -> str:
    return f"{number(value)}{unit}" + (f" ({detail})" if detail else "")


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def percentile(values: Sequence[float], percent: float) -> float:
    """By nearest rank."""
    return sorted(values)[math.ceil(len(values) * percent / 100) - 1]


def progress(message: str) -> None:
    print(f"… {message}", file=sys.stderr, flush=True)
