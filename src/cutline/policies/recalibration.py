"""`Recalibration`: for each group, a rising function from scores to probabilities, and its saved form."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import ClassVar

import numpy as np
import polars as pl

from cutline.columns import working
from cutline.errors import ArgumentError
from cutline.expressions import column
from cutline.metrics.record import EPSILON, Array
from cutline.policies.by_group import PERIOD_LENGTH, SCORE_COLUMN, ByGroup
from cutline.sources.results import Saved, saved_table, with_names

VERSION, FORMAT = "recalibration_format", 1
METHODS = ("isotonic", "sigmoid", "prior")
POINTS, LINE = ("score", "probability"), ("slope", "intercept")
_SIGNS = ("method", VERSION)
_ROW = working("row")


def log_odds(score: Array) -> Array:
    """Finite even for 0 and 1."""
    probability = np.clip(score.astype(np.float64), EPSILON, 1 - EPSILON)
    return np.asarray(np.log(probability) - np.log1p(-probability))


@dataclass(frozen=True)
class Steps:
    """Straight lines between points, and level beyond the first and the last."""

    score: Array
    probability: Array
    needs_probabilities: ClassVar[bool] = False

    def __call__(self, score: Array) -> Array:
        found = np.asarray(np.interp(score, self.score, self.probability))
        # Between subnormal scores the slope overflows, and the share of the way to the next one does not.
        steep = np.flatnonzero(~np.isfinite(found) & ~np.isnan(score))
        lower = np.searchsorted(self.score, score[steep], "right") - 1
        way = (score[steep] - self.score[lower]) / (self.score[lower + 1] - self.score[lower])
        found[steep] = self.probability[lower] + way * (self.probability[lower + 1] - self.probability[lower])
        return found


@dataclass(frozen=True)
class Sigmoid:
    """A straight line in the log-odds: of the score if that is a probability, or else of the score itself."""

    slope: float
    intercept: float
    needs_probabilities: bool

    def __call__(self, score: Array) -> Array:
        from scipy.special import expit

        scaled = log_odds(score) if self.needs_probabilities else np.nan_to_num(score.astype(np.float64))
        with np.errstate(over="ignore"):
            return np.asarray(expit(self.slope * scaled + self.intercept))


@dataclass(frozen=True, eq=False)
class Recalibration(ByGroup):
    """The table gives each group the number of its function."""

    functions: Sequence[Steps | Sigmoid]
    gives: ClassVar[str] = "recalibration"
    verb: ClassVar[str] = "recalibrate"
    made: ClassVar[str] = "fitted"

    @cached_property
    def fingerprint(self) -> str:
        """The same for the same functions, in whichever format they were saved."""
        numbers = functions_table(self.functions)[1].select(pl.col(pl.Float64)).to_numpy()
        return hashlib.sha256(numbers.astype("<f4").tobytes()).hexdigest()[:8]

    def apply(self, numbers: Array, score: Array) -> Array:
        """Each score through the function of its number. NaN for a score outside that function's range."""
        order = np.argsort(numbers.astype(np.min_scalar_type(len(self.functions))), kind="stable")
        ends = np.append(0, np.cumsum(sizes := np.bincount(numbers)))
        found = score[order].astype(np.float64)
        for number in np.flatnonzero(sizes).tolist():
            function, own = self.functions[number], found[ends[number] : ends[number + 1]]
            is_outside = np.isnan(own) | (function.needs_probabilities and (own < 0) | (own > 1))
            own[:] = np.where(is_outside, np.nan, function(own))
        result = np.empty(len(score))
        result[order] = found
        return result

    def outside(self) -> str:
        """The error for scores that `apply` cannot take."""
        return f"{self.origin} was fitted to probabilities, and some of these scores lie outside [0, 1]."


def function_columns(method: str) -> dict[str, type[pl.DataType]]:
    """The columns of the saved table that hold the functions."""
    if method == "isotonic":
        return {"points": pl.Int64, **dict.fromkeys(POINTS, pl.Float64)}
    return {**dict.fromkeys(LINE, pl.Float64), "scale": pl.String}


def functions_table(functions: Sequence[Steps | Sigmoid]) -> tuple[Array, pl.DataFrame]:
    """The number of each row's function, and its `function_columns`."""
    if lines := [own for own in functions if isinstance(own, Sigmoid)]:
        rows = [
            (own.slope, own.intercept, "log-odds" if own.needs_probabilities else "score") for own in lines
        ]
        return np.arange(len(rows)), pl.DataFrame(rows, function_columns("sigmoid"), orient="row")
    steps = [own for own in functions if isinstance(own, Steps)]
    sizes = np.array([len(own.score) for own in steps])
    points = {name: np.concatenate([getattr(own, name) for own in steps]) for name in POINTS}
    return np.repeat(np.arange(len(steps)), sizes), pl.DataFrame(
        {"points": np.repeat(sizes, sizes), **points}
    )


def read_recalibration(saved: Saved) -> Recalibration:
    """From a result of `recalibrate`, or a file to which it was saved."""
    table, origin = saved_table(saved, "The recalibration", _SIGNS, numbers=(*POINTS, *LINE))
    table = with_names(table, _SIGNS)
    names = _keys_of(table, origin)
    own = (*function_columns("isotonic"), *function_columns("sigmoid"), SCORE_COLUMN, PERIOD_LENGTH)
    table = with_names(table, own, keys=names)
    try:
        groups = table.with_row_index(_ROW).group_by(
            [*map(column, names)] or [pl.lit(0)], maintain_order=True
        )
        rows = groups.agg(_ROW)[_ROW]
        ordered, ends = (
            table[rows.explode()],
            np.append(0, np.cumsum(rows.list.len().to_numpy(), dtype=np.int64)),
        )
        functions = [_function(ordered[first:end]) for first, end in pairwise(ends.tolist())]
    except (pl.exceptions.PolarsError, ValueError):
        raise ArgumentError(
            f"{origin} is damaged: a group lacks some of its rows or numbers, or has them twice. "
            "Run recalibrate again."
        ) from None
    keys = ordered[ends[:-1]].select(*map(column, names), recalibration=pl.int_range(pl.len()))
    first = table.row(0, named=True)
    return Recalibration(
        keys, origin, functions, score=first.get(SCORE_COLUMN), every=first.get(PERIOD_LENGTH)
    )


def _keys_of(table: pl.DataFrame, origin: str) -> list[str]:
    """Refuses any table that is not a recalibration of this format."""
    if not set(_SIGNS) <= set(table.columns) or table.is_empty():
        raise ArgumentError(f"{origin} is not a result of recalibrate, which has method and {VERSION}.")
    versions = table[VERSION].cast(pl.Float64, strict=False)
    if (versions > FORMAT).all() and not versions.has_nulls():
        raise ArgumentError(
            f"{origin} is a recalibration of format {versions[0]:g}. Upgrade Cutline to read it."
        )
    if versions.ne_missing(FORMAT).any():
        raise ArgumentError(
            f"{origin} has a row that recalibrate did not write: its {VERSION} is not {FORMAT}."
        )
    names = table.columns[: table.columns.index("method")]
    if moved := [name for name in names if name in (VERSION, "rows")]:
        raise ArgumentError(
            f'In {origin}, only the keys may stand before method. Move "{moved[0]}" behind it.'
        )
    return names


def _function(rows: pl.DataFrame) -> Steps | Sigmoid:
    is_steps = str(rows["method"][0]).strip().lower() == "isotonic"
    values = rows.select(pl.col(POINTS if is_steps else LINE).cast(pl.Float64)).to_numpy()
    first, second = values[np.argsort(values[:, 0])].T
    size = float(rows["points"][0] or 0) if is_steps else 1
    if not np.isfinite(values).all() or len(rows) != size or (np.diff(first) == 0).any():
        raise ValueError
    if is_steps:
        return Steps(first, second)
    if (scale := str(rows["scale"][0]).strip().lower()) not in ("log-odds", "score"):
        raise ValueError
    return Sigmoid(first[0], second[0], scale == "log-odds")
