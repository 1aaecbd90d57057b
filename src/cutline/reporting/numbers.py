"""Figures with the digits that their use calls for: few beside a wide interval, many beside a close rival."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from cutline.wording import are_equal, decimals_for, number

_MOST_DECIMALS = 17


def decimals_apart(value: float | None, others: Iterable[float | None], least: int | None = None) -> int:
    """The decimals at which a figure looks equal to none of the others, unless it is.

    >>> decimals_apart(0.89996, [0.9]), decimals_apart(0.9, [0.9, 0.5])
    (5, 4)
    """
    rivals = [other for other in others if other is not None and other != value and math.isfinite(other)]
    decimals = decimals_for([value]) if least is None else least
    while decimals < _MOST_DECIMALS and any(number(x, decimals) == number(value, decimals) for x in rivals):
        decimals += 1
    return decimals


def decimals_against(value: float, baselines: Mapping[str, float], least: int | None = None) -> int:
    """For a sentence by `wording.against`, in which a difference in the last bits is a match."""
    return decimals_apart(value, (x for x in baselines.values() if not are_equal(value, x)), least)


def warranted(value: float | None, low: float | None, high: float | None) -> tuple[str, str | None]:
    """A figure and its interval, rounded to about a tenth of the interval's width.

    >>> warranted(139768.46, 126663.81, 156685.58)
    ('140,000', '127,000 to 157,000')
    >>> warranted(0.186, 0.1179, 0.2811)
    ('0.19', '0.12 to 0.28')
    """
    if value is None or low is None or high is None:
        return number(value), None
    figures, decimals = (value, low, high), decimals_for([value])
    if 0 < high - low < math.inf and math.isfinite(value):
        decimals = -math.floor(math.log10((high - low) / 6))
        decimals = max(decimals, 1 - math.floor(math.log10(abs(value)))) if value else decimals
        decimals = min(decimals, 0) if abs(value) > 1 and value == int(value) else decimals
    shown = [number(float(round(x, decimals) or x if decimals < 0 else x), max(decimals, 0)) for x in figures]
    return shown[0], f"{shown[1]} to {shown[2]}"


def interval_text(row: Mapping[str, Any], name: str, decimals: int | None = None) -> str | None:
    low, high = row.get(f"{name}_low"), row.get(f"{name}_high")
    if low is None or high is None:
        return None
    decimals = decimals_for([row[name], low, high]) if decimals is None else decimals
    return f"{number(low, decimals)} to {number(high, decimals)}"


def p_text(p: float) -> str:
    return "< 0.0001" if p < 1e-4 else f"{p:.4f}"
