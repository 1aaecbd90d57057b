"""`Metric`: all that is known of a metric, and the statistics of a group that it can ask the engine for."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias, TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cutline.columns import CASE_COST, CELLS, DISTANCE, LOADS, OVER_LABELS, REVIEW_THRESHOLD, REVIEWED
from cutline.expressions.terms import Term

# Probabilities are kept this far from 0 and 1, so that their logarithms are finite.
EPSILON = float(np.finfo(np.float64).eps)

Array: TypeAlias = NDArray[Any]
Frame = TypeVar("Frame", pl.DataFrame, pl.LazyFrame)
# How an interval is made. The first three go by slopes: `wilson` is for a share of the rows, and `delong` for
# ROC AUC on any scale. A metric that has no slopes is resampled. `biased draws` is for one that noise alone
# raises, and `chosen draws` for such a metric where each draw also picks its own threshold.
Method: TypeAlias = Literal["wilson", "delong", "slopes", "draws", "biased draws", "chosen draws"] | None
# Rates each row of a confusion frame. NaN marks a threshold that is not allowed.
Merit: TypeAlias = Callable[[pl.DataFrame], Array]
ClassRows: TypeAlias = Literal["classes", "balanced", "pooled", "cases"]


class Points(Protocol):
    """Points of curves, by rising score. Each array is classes × points, with the negatives first."""

    @property
    def at(self) -> Array:
        """The weight of the rows that have the point's score."""

    @property
    def above(self) -> Array:
        """The weight of the group's rows that have a higher score."""

    @property
    def totals(self) -> Array:
        """The weight of all the group's rows."""


class Slopes(NamedTuple):
    """How each point's term of a statistic moves with each class's weight, as classes × points."""

    at: Array  # With the weight at the point.
    above: Array | None = None  # With that at any higher point.
    anywhere: Array | None = None  # With the total.


def cells_at(points: Points) -> pl.DataFrame:
    """The confusion frame in which each point is the last that is flagged."""
    flagged = points.above + points.at
    passed = np.maximum(points.totals - flagged, 0)
    return pl.DataFrame({"tp": flagged[1], "fp": flagged[0], "fn": passed[1], "tn": passed[0]})


@dataclass(frozen=True)
class SumStatistic:
    """A number from a group's sums, which need no sorting. Two with the same fields are computed once."""

    column: str
    summands: tuple[str, ...]  # Names of `Batch.summand`.
    of: Callable[[Mapping[str, Array]], Array] = field(compare=False)  # Takes sums as … × bins × classes.
    bins: int | None = None  # The number of even bins from 0 to 1. None if it adds up all bins.


@dataclass(frozen=True)
class CurveStatistic:
    """A number from a group's curve: a value at each point, and the way to combine them."""

    column: str
    kernel: Callable[[Points], Array] = field(compare=False)
    combine: np.ufunc = np.add
    # Without slopes, it is resampled.
    slopes: Callable[[Points], Slopes] | None = field(default=None, compare=False)
    # For stored counts: its lower bound, unless that comes with each bin's negatives above its positives.
    least: Callable[[Points], Array] | None = field(default=None, compare=False)
    # Merges neighbouring points before the kernel sees them. It takes and gives their groups and `at`.
    pool: Callable[[Array, Array], tuple[Array, Array]] | None = field(default=None, compare=False)
    # Set if it is the highest merit of any threshold.
    merit: Merit | None = field(default=None, compare=False)
    needs_every_score: bool = False  # Whether it changes if neighbouring negatives are taken as tied.


@dataclass(frozen=True)
class FitStatistic:
    """A coefficient of the logistic regression of a group's labels on the log odds of its scores."""

    column: str
    has_slope: bool  # If so, it is the slope. If not, it is the intercept, with the slope held at 1.


@dataclass(frozen=True)
class ClassStatistic:
    """A number for a model of many classes, from two-class metrics of each of them.

    Those `parts` are taken on one of these kinds of `rows`:

    - `classes`: each class against the rest.
    - `balanced`: the same, with the cases weighted so that all classes are equally large.
    - `pooled`: the rows of all classes as one group.
    - `cases`: a row for each case. It is positive, and is flagged if the true class is within the `top`.
    """

    column: str
    rows: ClassRows
    parts: tuple["Metric", ...] = field(compare=False)
    of: Callable[..., Array] = field(compare=False)  # Takes an array of … × classes for each part.
    top: int | None = None  # The number of each case's classes that are flagged, whatever the thresholds.
    needs_threshold: bool = False
    # Whether it is the mean of its first part, over the classes where that is defined.
    is_average: bool = False
    # Takes what `of` does, and gives how that moves with each part. Without, they are found numerically.
    slopes: Callable[..., Sequence[Array]] | None = field(default=None, compare=False)


@dataclass(frozen=True, eq=False)
class Metric:
    """A named expression, with the facts that intervals, tests, verdicts and charts need."""

    name: str
    expr: pl.Expr
    best: Literal["high", "low"] | None = None
    range: tuple[float, float] = (-math.inf, math.inf)
    description: str = ""
    aliases: tuple[str, ...] = ()
    canonical: str | None = None  # The catalog's name for it; None for a user's expression.
    title: str | None = None  # Its name in a sentence, where that is not just its words.
    interval: Method = "slopes"  # None for a metric that only describes the sample.
    has_corners: bool = False  # Whether its slopes may jump or change their sign, as those of a maximum do.
    symmetric: bool = False  # Whether it stays the same when the two classes change places.
    load: pl.Expr | None = None  # For a metric that needs no labels: its formula over the `LOADS`.
    is_cost: bool = False  # Whether it adds up the prices that the user gave.
    needs_order: bool = False  # Whether it depends on the order of many classes.
    can_excuse: bool = False  # Whether a test of it excuses undefined values, as in `rows < 30 OR …`.
    # The statistics that it and its `uses` read.
    statistics: tuple[SumStatistic | CurveStatistic | FitStatistic | ClassStatistic, ...] = ()
    merit: Merit | None = None  # What its threshold maximizes, if that was chosen on the same rows.
    uses: tuple["Metric", ...] = ()  # The metrics that a user's expression names.
    term: Term | None = None  # That expression.

    def reads(self) -> set[str]:
        """The columns that it is computed from."""
        columns = set(self.expr.meta.root_names()) - {used.name for used in self.uses}
        for used in self.uses:
            columns |= used.reads()
        return columns

    @property
    def reads_load(self) -> bool:
        """Whether rows with no label count in it."""
        return self.load is not None or any(used.reads_load for used in self.uses)

    @property
    def is_load(self) -> bool:
        """Whether it is made of loads alone, and so needs no label at all."""
        if self.load is not None:
            return True
        if not self.uses:
            return False
        reads_cells = not set(CELLS).isdisjoint(self.expr.meta.root_names())
        return not reads_cells and all(used.is_load for used in self.uses)

    @property
    def is_resampled(self) -> bool:
        return self.interval == "draws" or self.is_raised_by_noise

    @property
    def is_raised_by_noise(self) -> bool:
        return self.interval in ("biased draws", "chosen draws")

    @property
    def over_classes(self) -> list[ClassStatistic]:
        return [statistic for statistic in self.statistics if isinstance(statistic, ClassStatistic)]

    @property
    def reads_counts(self) -> bool:
        return not self.reads().isdisjoint({"threshold", REVIEW_THRESHOLD, *CELLS, *REVIEWED})

    @property
    def reads_scores(self) -> bool:
        """Whether it needs scores, so that hard predictions cannot give it."""
        for statistic in self.statistics:
            if isinstance(statistic, CurveStatistic | FitStatistic):
                return True
            if isinstance(statistic, SumStatistic):
                quantities = {summand.partition("^")[0] for summand in statistic.summands}
                is_of_labels = statistic.summands[0].startswith(OVER_LABELS)
                if not quantities <= {"rows", "weight", DISTANCE, CASE_COST} and not is_of_labels:
                    return True
        return False

    @property
    def needs_threshold(self) -> bool:
        return self.reads_counts or any(statistic.needs_threshold for statistic in self.over_classes)

    @property
    def needs_curve(self) -> bool:
        """Whether it needs the scores in order."""
        if any(isinstance(statistic, CurveStatistic | FitStatistic) for statistic in self.statistics):
            return True
        return any(part.needs_curve for statistic in self.over_classes for part in statistic.parts)

    @property
    def is_fitted(self) -> bool:
        """Whether it needs every row's own score, so that no counts can give it."""
        for statistic in self.statistics:
            if isinstance(statistic, FitStatistic):
                return True
            if isinstance(statistic, CurveStatistic) and statistic.needs_every_score:
                return True
        return any(part.is_fitted for statistic in self.over_classes for part in statistic.parts)

    @cached_property
    def proportion_cells(self) -> tuple[Array, Array]:
        """For a proportion, masks over `CELLS` of its hits and its misses: tp and fn for recall."""
        one_row_in_each_cell = pl.DataFrame(np.eye(4), schema=list(CELLS))
        values = with_metrics(one_row_in_each_cell, [self])[self.name].to_numpy()
        return values == 1, values == 0


def with_metrics(frame: Frame, metrics: Iterable[Metric]) -> Frame:
    """The frame with a column for each metric, and for the metrics that those name."""
    metrics = list(metrics)
    used = {used.name: used for metric in metrics for used in metric.uses}
    if used:
        frame = with_metrics(frame, used.values())
    formulas = {metric.name: metric.expr for metric in metrics}
    loads = {metric.name: metric.load for metric in metrics if metric.load is not None}
    if loads and LOADS[0] in frame.collect_schema():
        formulas |= loads
    return frame.with_columns(formula.alias(name) for name, formula in formulas.items())


def distinct(metrics: Iterable[Metric]) -> list[Metric]:
    """The first metric of each name."""
    by_name: dict[str, Metric] = {}
    for metric in metrics:
        by_name.setdefault(metric.name, metric)
    return list(by_name.values())


def ratio(numerator: pl.Expr, denominator: pl.Expr) -> pl.Expr:
    """A quotient that is null, never 0 or NaN, where the denominator is 0."""
    return pl.when(denominator != 0).then(numerator / denominator)
