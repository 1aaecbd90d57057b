"""Metrics over all thresholds. Each is one entry, which asks a `Group` for what it needs."""

import inspect
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, TypedDict

import numpy as np
import polars as pl

from cutline.columns import PROBABILITIES, working
from cutline.errors import ArgumentError
from cutline.metrics import threshold
from cutline.metrics.catalog import Catalog
from cutline.metrics.record import (
    Array,
    CurveStatistic,
    FitStatistic,
    Metric,
    Points,
    Slopes,
    SumStatistic,
    cells_at,
    ratio,
)
from cutline.options import Option, options_in
from cutline.spelling import spell

MAX_BINS = 1000
_DEFAULTS = ("rows", "positives", "prevalence", "roc_auc", "average_precision", "ks", "brier", "log_loss")
_CALL = re.compile(r"(?P<name>\w+)\( *(?P<number>[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?) *\)")


class CurveOptions(TypedDict, total=False):
    """Options that set the parameter of the same name, for a metric that is named without one."""

    max_fpr: Annotated[float, Option("RATE", "Where partial_auc stops.", float, default=0.1)]
    bins: Annotated[
        int | str,
        Option("N", "Even bins for ece. A calibration table also takes quantiles:N.", default=10),
    ]


@dataclass
class Group:
    """Stands for a group's rows in a formula, and notes the statistics that the formula asks for."""

    parameters: tuple[object, ...]  # The metric's own, on which its kernels may depend.
    statistics: list[SumStatistic | CurveStatistic | FitStatistic] = field(default_factory=list)

    @property
    def distinct_statistics(self) -> tuple[SumStatistic | CurveStatistic | FitStatistic, ...]:
        return tuple(dict.fromkeys(self.statistics))

    @property
    def has_slopes(self) -> bool:
        """Whether every statistic tells how it moves with a row."""
        for statistic in self.statistics:
            if isinstance(statistic, SumStatistic) and statistic.bins is not None:
                return False
            if isinstance(statistic, CurveStatistic) and statistic.slopes is None:
                return False
        return True

    def sums(self, name: str, of: Callable[..., Array], *summands: str, bins: int | None = None) -> pl.Expr:
        """A function of some sums. `of` gets an array of … × bins × classes for each summand.

        The name must tell this function from all others.
        """

        def from_sums(sums: Mapping[str, Array]) -> Array:
            return of(*[sums[summand] for summand in summands])

        column = working(f"{name} in {bins} bins")
        self.statistics.append(SumStatistic(column, summands, from_sums, bins))
        return pl.col(column)

    def curve(self, kernel: Callable[[Points], Array], **how: Any) -> pl.Expr:
        """The sum of the kernel over the curve's points. `how` has the other fields of `CurveStatistic`."""
        name = working(f"{kernel.__qualname__}{self.parameters}")
        self.statistics.append(CurveStatistic(name, kernel, **how))
        return pl.col(name)

    def best(self, value: pl.Expr, bounded: pl.Expr, sign: int, bound: float) -> pl.Expr:
        """The highest value at any threshold where `bounded` is at least (sign 1) or at most (−1) a bound."""
        if not 0 <= bound <= 1:
            raise ArgumentError(
                f"The bound on {bounded.meta.output_name()} must be from 0 to 1, not {bound}."
            )
        allowed = sign * bounded >= sign * bound - 1e-12  # Allows for rounding in weighted sums.

        def merit(cells: pl.DataFrame) -> Array:
            return cells.select(pl.when(allowed).then(value)).to_series().to_numpy()

        def kernel(points: Points) -> Array:
            return np.nan_to_num(merit(cells_at(points)), nan=-1)

        name = working(f"best {value.meta.output_name()} by {bounded.meta.output_name()}{self.parameters}")
        self.statistics.append(CurveStatistic(name, kernel, np.maximum, merit=merit))
        return pl.when(pl.col(name) >= 0).then(pl.col(name))

    def fit(self, *, has_slope: bool) -> pl.Expr:
        """A `FitStatistic`. It is null unless the scores are probabilities."""
        name = working("fitted slope" if has_slope else "fitted intercept")
        self.statistics.append(FitStatistic(name, has_slope))
        return pl.col(name)

    def size(self, label: int) -> pl.Expr:
        """The weight of the negatives (0), or of the positives (1)."""
        return self.sums(f"class {label}", lambda weight: weight[..., label].sum(axis=-1), "weight")

    def total(self, summand: str) -> pl.Expr:
        return self.sums(summand, lambda sums: sums.sum(axis=(-1, -2)), summand)

    def per_row(self, total: pl.Expr) -> pl.Expr:
        """The mean of something that makes sense only for probabilities."""
        return pl.when(PROBABILITIES).then(ratio(total, self.total("weight")))

    def if_both_classes(self, value: pl.Expr) -> pl.Expr:
        return pl.when(self.size(0) > 0, self.size(1) > 0).then(value)


@dataclass(frozen=True)
class _Formula:
    """A metric's function, and its fields of `Metric`."""

    function: Callable[..., pl.Expr]
    facts: dict[str, Any]

    @cached_property
    def parameters(self) -> list[str]:
        return list(inspect.signature(self.function).parameters)[1:]

    @cached_property
    def usual_record(self) -> Metric:
        """With the defaults of its options. It is kept, since every call of a verb lists all the metrics."""
        return self.record(*[_OPTIONS[name].default for name in self.parameters])

    def record_under(self, options: Mapping[str, Any]) -> Metric:
        """With the parameter that these options give it, if they do."""
        given = [options[name] for name in self.parameters if options.get(name) is not None]
        return self.record(*given) if given else self.usual_record

    def record(self, *parameters: object) -> Metric:
        """Run the function to learn its expression and the statistics that it needs."""
        group = Group(parameters)
        expr = self.function(group, *parameters)
        facts = {"interval": "slopes" if group.has_slopes else "draws", **self.facts}
        if facts["interval"] is not None:
            expr = expr.clip(*self.facts["range"])  # Rounding can leave a value just outside its range.
        name = self.function.__name__
        return Metric(
            name,
            expr,
            description=self.function.__doc__ or "",
            canonical=name,
            statistics=group.distinct_statistics,
            **facts,
        )


_FORMULAS: dict[str, _Formula] = {}
_OPTIONS = options_in(CurveOptions)


def _metric(**facts: Any) -> Callable[[Callable[..., pl.Expr]], Callable[..., pl.Expr]]:
    """Enter a formula, with fields of `Metric`. A second argument is a parameter: `partial_auc(0.2)`."""

    def register(formula: Callable[..., pl.Expr]) -> Callable[..., pl.Expr]:
        if facts.get("interval") == "wilson" and formula.__name__ != "prevalence":
            raise TypeError("Over all thresholds, only the share of positives has Wilson's interval.")
        _FORMULAS[formula.__name__] = _Formula(formula, {"range": (0, 1), **facts})
        return formula

    return register


@_metric(range=(0, math.inf), interval=None, can_excuse=True)
def rows(group: Group) -> pl.Expr:
    """Number of rows, whatever their weights."""
    return group.total("rows")


@_metric(range=(0, math.inf), interval=None, can_excuse=True)
def positives(group: Group) -> pl.Expr:
    """Number of actual positives."""
    return group.size(1)


@_metric(interval="wilson")
def prevalence(group: Group) -> pl.Expr:
    """Share of all rows that are positive."""
    return ratio(group.size(1), group.total("weight"))


@_metric(best="high", aliases=("auc", "auroc"), title="ROC AUC", interval="delong", symmetric=True)
def roc_auc(group: Group) -> pl.Expr:
    """Chance that a positive ranks ahead of a negative, with half credit for a tie."""

    def ordered_pairs(points: Points) -> Array:
        return points.at[0] * (points.above[1] + points.at[1] / 2)

    def slopes(points: Points) -> Slopes:
        """A row is in order with the other class's rows on one side of it."""
        negatives_above, positives_above = points.above + points.at / 2
        return Slopes(np.array([positives_above, points.totals[0] - negatives_above]))

    pairs = group.curve(ordered_pairs, slopes=slopes)
    return ratio(pairs, group.size(1).cast(pl.Float64) * group.size(0)).clip(0, 1)


@_metric(best="high", aliases=("ap",))
def average_precision(group: Group) -> pl.Expr:
    """Precision at each positive's score, averaged over the positives."""

    def precisions(points: Points) -> Array:
        fp, tp = points.above + points.at
        return points.at[1] * (tp / (tp + fp))

    def slopes(points: Points) -> Slopes:
        fp, tp = points.above + points.at
        precision = tp / (tp + fp)
        of_flagged = np.array([-precision, 1 - precision]) * (points.at[1] / (tp + fp))
        return Slopes(at=np.array([of_flagged[0], of_flagged[1] + precision]), above=of_flagged)

    def least(points: Points) -> Array:
        """A bin's negatives come first, and its positives in ever smaller steps: ∫ tp / (tp + fp) over tp."""
        fp, tp = points.above
        negatives, positives = points.at
        alarms = fp + negatives
        return positives - alarms * np.log1p(positives / np.where(alarms > 0, tp + alarms, 1))

    return ratio(group.curve(precisions, slopes=slopes, least=least), group.size(1))


@_metric(best="high", interval="biased draws", symmetric=True)
def ks(group: Group) -> pl.Expr:
    """Largest gap between recall and fpr."""

    def gap(points: Points) -> Array:
        fpr, tpr = points.above / points.totals
        return np.abs(tpr - fpr)

    return group.if_both_classes(group.curve(gap, combine=np.maximum))


@_metric(best="low", symmetric=True)
def brier(group: Group) -> pl.Expr:
    """Mean squared gap between score and label."""
    return group.per_row(group.total("squared_error"))


@_metric(best="low", range=(0, math.inf), symmetric=True)
def log_loss(group: Group) -> pl.Expr:
    """Mean of −ln of the probability given to the true class."""
    return group.per_row(group.total("log_error"))


@_metric(best="high", range=(-1, 1), interval="delong", symmetric=True)
def gini(group: Group) -> pl.Expr:
    """ROC AUC rescaled so that chance is 0: 2 roc_auc − 1."""
    return 2 * roc_auc(group) - 1


@_metric(best="high", title="partial AUC")
def partial_auc(group: Group, max_fpr: float) -> pl.Expr:
    """Area under the ROC curve up to a false positive rate, rescaled so that chance is 0.5 (McClish)."""
    if not 0 < max_fpr <= 1:
        raise ArgumentError(
            f"The rate at which partial_auc stops ({spell('--max-fpr')}) must be above 0 and at most 1, "
            f"not {max_fpr}."
        )

    def area(points: Points) -> Array:
        """Each point's share of the standardised area, which is linear in the plain one."""
        fpr, tpr = points.above / points.totals
        run, rise = points.at / points.totals
        width = np.clip(max_fpr - fpr, 0, run)
        chance = max_fpr**2 / 2
        plain = width * (tpr + rise * np.where(run > 0, width / run, 0) / 2)
        return (width / max_fpr + (plain - chance * width / max_fpr) / (max_fpr - chance)) / 2

    def slopes(points: Points) -> Slopes:
        """A positive adds the width to the right of it. A tie spreads it along its segment."""
        fpr = points.above[0] / points.totals[0]
        run, rise = points.at / points.totals
        inside = np.where(run > 0, np.clip((max_fpr - fpr) / run, 0, 1), fpr < max_fpr)
        middle = fpr + run * inside / 2
        width = inside * (max_fpr - middle)
        scale = points.totals * (2 * max_fpr - max_fpr**2)
        return Slopes(
            at=np.array([-rise * inside**2 / 2, width]) / scale,
            above=np.array([-rise * inside, np.zeros_like(rise)]) / scale,
            anywhere=np.array([rise * inside * middle, -rise * width]) / scale,
        )

    return group.if_both_classes(group.curve(area, slopes=slopes))


@_metric(best="low", aliases=("eer",), symmetric=True)
def equal_error_rate(group: Group) -> pl.Expr:
    """The rate at which fpr and fnr meet, on the ROC curve's straight segments."""

    def reach(points: Points) -> Array:
        """How far each segment gets in fpr before fpr passes fnr. The furthest is where they meet."""
        fpr, tpr = points.above / points.totals
        run, rise = points.at / points.totals
        gap = 1 - tpr - fpr
        return np.where(gap >= 0, fpr + run * np.minimum(gap / (run + rise), 1), 0)

    return group.if_both_classes(group.curve(reach, combine=np.maximum))


@_metric(best="high", interval="chosen draws")
def precision_at_recall(group: Group, recall: float) -> pl.Expr:
    """The highest precision of any threshold with at least this recall."""
    return group.if_both_classes(group.best(threshold.precision(), threshold.recall(), 1, recall))


@_metric(best="high", interval="chosen draws")
def recall_at_precision(group: Group, precision: float) -> pl.Expr:
    """The highest recall of any threshold with at least this precision."""
    return group.if_both_classes(group.best(threshold.recall(), threshold.precision(), 1, precision))


@_metric(best="high", interval="chosen draws")
def recall_at_fpr(group: Group, fpr: float) -> pl.Expr:
    """The highest recall of any threshold with at most this false positive rate."""
    # Flagging nothing is always allowed.
    return group.if_both_classes(group.best(threshold.recall(), threshold.fpr(), -1, fpr).fill_null(0))


@_metric(best="low", interval="biased draws")
def ece(group: Group, bins: int | str) -> pl.Expr:
    """Mean gap between a bin's mean score and its observed rate."""

    def gaps(score: Array, weight: Array) -> Array:
        return np.abs(score.sum(axis=-1) - weight[..., 1]).sum(axis=-1)

    return group.per_row(group.sums("gaps", gaps, "score", "weight", bins=number_of_bins(bins)))


@_metric(best="low", interval="biased draws", symmetric=True)
def miscalibration(group: Group) -> pl.Expr:
    """What isotonic recalibration would take off brier."""
    return brier(group) - _recalibrated_brier(group)


@_metric(best="high", range=(0, 0.25), interval="biased draws", symmetric=True)
def discrimination(group: Group) -> pl.Expr:
    """By how much the recalibrated scores beat always answering the prevalence, in Brier score."""
    return uncertainty(group) - _recalibrated_brier(group)


@_metric(range=(0, 0.25))
def uncertainty(group: Group) -> pl.Expr:
    """Brier score of always answering the prevalence."""
    return pl.when(PROBABILITIES).then(prevalence(group) * (1 - prevalence(group)))


@_metric(range=(-math.inf, math.inf), symmetric=True)
def calibration_slope(group: Group) -> pl.Expr:
    """Slope of the labels' log odds on the scores'. Below 1, the scores are too extreme."""
    return group.fit(has_slope=True)


@_metric(range=(-math.inf, math.inf))
def calibration_intercept(group: Group) -> pl.Expr:
    """Shift of the log odds that makes the mean score right. Below 0, the scores are too high."""
    return group.fit(has_slope=False)


def aurc(group: Group) -> pl.Expr:
    """Area under the risk-coverage curve: the error rate down to each case's score, averaged."""

    def risks(points: Points) -> Array:
        wrong, right = points.above + points.at
        return points.at.sum(axis=0) * (wrong / (wrong + right))

    def slopes(points: Points) -> Slopes:
        wrong, right = points.above + points.at
        risk = wrong / (wrong + right)
        of_answered = np.array([1 - risk, -risk]) * (points.at.sum(axis=0) / (wrong + right))
        return Slopes(at=of_answered + risk, above=of_answered)

    return ratio(group.curve(risks, slopes=slopes, needs_every_score=True), group.total("weight"))


# It is in no catalog but that of `--top-class`, where a negative is a wrong answer.
AURC = _Formula(aurc, {"range": (0, 1), "best": "low", "title": "AURC"}).record()


def _recalibrated_brier(group: Group) -> pl.Expr:
    """The Brier score after isotonic regression, where each pool's score is its share of positives."""

    def squared_error(points: Points) -> Array:
        return points.at[0] * (points.at[1] / points.at.sum(axis=0))

    return group.per_row(group.curve(squared_error, pool=_pool_isotonic))


def _pool_isotonic(group: Array, classes: Array) -> tuple[Array, Array]:
    firsts = isotonic_blocks(group, classes)
    return group[firsts], np.add.reduceat(classes, firsts, axis=1)


def isotonic_blocks(group: Array, classes: Array) -> Array:
    """The first point of each pool, after pooling until the share of positives rises in each group.

    Pooling in stages gives the same pools as pooling at once.
    """
    from scipy.optimize import isotonic_regression

    total = classes.sum(axis=0)
    # Lifting each group above the one before keeps them from pooling with each other.
    lifted = classes[1] / total + 2 * np.cumsum(np.diff(group, prepend=group[0]) != 0)
    return isotonic_regression(lifted, weights=total).blocks[:-1]


def number_of_bins(bins: object) -> int:
    text = str(bins).strip()
    if not text.isdecimal() or not 1 <= int(text) <= MAX_BINS:
        raise ArgumentError(
            f"The number of bins ({spell('--bins')}) must be a whole number from 1 to {MAX_BINS:,}, "
            f'not "{bins}".'
        )
    return int(text)


def curve_catalog(options: Mapping[str, Any]) -> Catalog:
    """The metrics over all thresholds, with their parameters as these options set them."""
    entries = {}
    functions = []
    examples = []
    for name, formula in _FORMULAS.items():
        if formula.parameters:
            functions.append(name)
        if all(parameter in _OPTIONS for parameter in formula.parameters):
            entries[name] = formula.record_under(options)
        else:
            examples.append(f"{name}({formula.parameters[0]})")

    def with_parameter(name: str) -> Metric | None:
        """The family of `partial_auc(0.2)`."""
        call = _CALL.fullmatch(name)
        if call is None or call["name"] not in functions:
            return None
        number = call["number"]
        value = int(number) if number.isdecimal() else float(number)
        return replace(_FORMULAS[call["name"]].record(value), title=None)

    return Catalog(
        columns=(),
        defaults=_DEFAULTS,
        entries=entries,
        families=[with_parameter],
        hints={AURC.name: f"aurc needs {spell('--classes')} and {spell('--top-class')}."},
        family_names=tuple(examples),
        functions=tuple(functions),
        elsewhere=" Metrics at a threshold, such as recall and cost, are in matrix and sweep.",
    )
