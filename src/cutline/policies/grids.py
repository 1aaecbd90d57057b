"""Thresholds as users write them. A grid holds the decimals that it prints as."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from numbers import Real
from typing import Any, Literal, TypeAlias

import numpy as np
import polars as pl

from cutline.errors import ArgumentError
from cutline.metrics.record import Array

MAX_THRESHOLDS = 1_000_000

Rule: TypeAlias = Literal["gt", "ge"]
SIGNS = {"gt": ">", "ge": "≥"}
FLAGS = {"gt": np.greater, "ge": np.greater_equal}
Thresholds: TypeAlias = str | float | Iterable[float]


@dataclass(frozen=True)
class Quantiles:
    """Thresholds that cut the scores into this many equal parts."""

    count: int


Grid: TypeAlias = tuple[float, ...] | Quantiles | Literal["auto", "all"]


def parse_grid(spec: Thresholds, option: str = "--thresholds") -> Grid:
    """`auto`, `all`, `quantiles:N`, or numbers and `start:stop:step` ranges: sorted, each once."""
    if not isinstance(spec, str):
        given = spec if isinstance(spec, Iterable) else [spec]
        return _checked((parse_threshold(value, option) for value in given), option)
    text = spec.strip().lower()
    if text == "auto":
        return "auto"
    if text == "all":
        return "all"
    if text.startswith("quantiles"):
        count = text.removeprefix("quantiles:")
        if not count.isdecimal() or not 1 <= int(count) <= 10_000:
            raise ArgumentError(f'{option} takes quantiles:N with N from 1 to 10,000, not "{spec}".')
        return Quantiles(int(count))
    pieces = [piece for piece in text.split(",") if piece.strip()]
    return _checked((value for piece in pieces for value in _range(piece, option)), option)


def parse_threshold(value: object, option: str) -> float:
    """One threshold. Infinities are allowed; NaN is not."""
    try:
        # Through text, so that a Float32 0.7 stays 0.7.
        number = float(str(value) if isinstance(value, str | Real | Decimal) else "nan")
    except ValueError:
        number = math.nan
    if math.isnan(number):
        raise ArgumentError(f'{option} has "{value}", which is not a number.')
    return number + 0.0


def _range(text: str, option: str) -> list[float]:
    if ":" not in text:
        return [parse_threshold(text, option)]
    try:
        start, stop, step = map(Decimal, text.split(":"))
        valid = all(part.is_finite() for part in (start, stop, step)) and step > 0 and stop >= start
    except (ValueError, InvalidOperation):
        valid = False
    if not valid:
        raise ArgumentError(f'{option} takes a rising range start:stop:step, such as 0:1:0.05, not "{text}".')
    _check_size(int((stop - start) / step) + 1, option)
    return [*_steps(start, stop, step), float(stop)]


def _steps(start: Decimal, stop: Decimal, step: Decimal) -> list[float]:
    return [float(start + k * step) + 0.0 for k in range(int((stop - start) / step) + 1)]


def _checked(values: Iterable[float], option: str) -> tuple[float, ...]:
    grid = tuple(sorted(set(values)))
    _check_size(len(grid), option)
    return grid


def _check_size(size: int, option: str) -> None:
    if not 1 <= size <= MAX_THRESHOLDS:
        raise ArgumentError(f"{option} gives {size:,} values, and must give 1 to {MAX_THRESHOLDS:,}.")


def round_grid(low: float, high: float, *, whole: bool) -> tuple[float, ...]:
    """About 100 round numbers that span the scores from `low` to `high`, which may all be `whole`."""
    if whole and high - low <= 150:
        return tuple(float(k) for k in range(int(low), int(high) + 1))
    if low >= 0 and high <= 1 and (high - low >= 0.1 or high == low):
        low, high = 0, 1
    if high == low:
        return (low,)
    first, last = Decimal(repr(low)), Decimal(repr(high))
    ideal = (last - first) / 100
    sizes = [Decimal(digit).scaleb(ideal.adjusted()) for digit in (1, 2, 5, 10)]
    step = min(sizes, key=lambda size: abs((size / ideal).ln()))
    return tuple(sorted(set(_steps(math.floor(first / step) * step, math.ceil(last / step) * step, step))))


def even_edges(bins: int) -> tuple[float, ...]:
    """The thresholds between so many even bins from 0 to 1."""
    return tuple(k / bins for k in range(1, bins))


def in_precision(thresholds: Array | tuple[float, ...], dtype: np.dtype[Any]) -> Array:
    """Thresholds as a score of this type meets them, so that a stored Float32 0.7 is not below 0.7."""
    with np.errstate(over="ignore"):
        return np.asarray(thresholds, np.float64).astype(dtype)


def as_printed(scores: Array) -> Array:
    """Scores in Float64, each narrow float as the shortest decimal that stands for it."""
    if scores.dtype.kind != "f" or scores.dtype == np.float64:
        return scores.astype(np.float64)
    printed = pl.Series(scores).cast(pl.String).cast(pl.Float64).to_numpy()
    return np.where(in_precision(printed, scores.dtype) == scores, printed, scores)


def ordered_bits(score: Array) -> Array:
    """Unsigned integers in the order of the floats. Adding 0 makes −0 the same as 0."""
    signed = (score + score.dtype.type(0)).view(f"i{score.itemsize}")
    signed ^= (signed >> (8 * score.itemsize - 1)) | np.iinfo(signed.dtype).min
    return signed.view(f"u{score.itemsize}")
