"""The leader's figures by segment, by class and by slice, and every model's by period."""

from dataclasses import dataclass, replace
from itertools import chain
from typing import cast

import numpy as np
import polars as pl

from cutline.charts.theme import group_label
from cutline.columns import ACTUAL, ENDS, PREDICTED, working
from cutline.errors import ArgumentError, plural
from cutline.expressions import Column
from cutline.metrics.record import Array, Metric, distinct
from cutline.policies.policy import DEFAULT_POLICY
from cutline.policies.positions import positions
from cutline.reporting.figures.models import Leaderboard, Standing, merit_of, summary_of
from cutline.reporting.figures.plan import ReportPlan, is_of_counts
from cutline.reporting.tables import MOST_ROWS
from cutline.results.blocks import baselines_of
from cutline.verbs.sharing import SharedRows
from cutline.verbs.slices import searched_metrics, slices
from cutline.verbs.sweep import confusion

SMALL_CLASS = 10
MOST_PERIODS = 200
MOST_PAIRED = 2_000  # Classes. The full matrix grows with the square of their number.
SEGMENT_NUMBER = working("segment number")


def focus_of(plan: ReportPlan, leaderboard: Leaderboard) -> Metric:
    """The metric at a threshold by which segments, slices and periods are told apart."""
    candidates = [*filter(is_of_counts, plan.preferred), *map(plan.metric, plan.layout.focus)]
    if plan.search is not None:
        candidates = [metric for metric in candidates if _is_searchable(plan, metric)]
    return next(metric for metric in candidates if leaderboard.row()[metric.name] is not None)


def _is_searchable(plan: ReportPlan, metric: Metric) -> bool:
    try:
        searched_metrics(plan.predictions, [cast(Column, metric)])
    except ArgumentError:
        return False
    return True


# Segments


@dataclass(frozen=True)
class Segments:
    """The segments that the page shows. Each is known by its number among all the sorted segments."""

    keys: pl.DataFrame  # Of all segments, sorted.
    labels: dict[int, str]  # In sorted order.
    worst_and_largest: list[int]  # Those for which the explorer has room, by turns.
    ranked_by: Metric
    metrics: list[Metric]
    # The leader's, worst first, with `_number`, `_rows` and `_positives`. `_small` is a reason, or null.
    table: pl.DataFrame
    scored: int  # How many have rows of the leader.
    alike: bool  # Whether all segments that can be judged have the same value.
    judged: int  # How many segments are not small and have a value.

    @property
    def explored(self) -> list[int]:
        return sorted(self.worst_and_largest)

    @property
    def total(self) -> int:
        return len(self.keys)


def segments_of(plan: ReportPlan, rows: SharedRows, leaderboard: Leaderboard, most: int) -> Segments | None:
    """The explorer gets `most` segments, and the table the worst others too."""
    names = plan.segments
    if not names:
        return None
    policy = leaderboard.policy
    segments = rows.sizes(names, per_model=False)
    groups = rows.sizes(names)
    is_leaders = positions(groups.keys, leaderboard.model_keys) == leaderboard.leader
    leader_rows = rows.only(is_leaders, names)
    sizes = groups.by_label[is_leaders]

    # Intervals at a threshold are costly, so only the segments in the page's table get them, further down.
    metrics = _segment_metrics(plan, leaderboard)
    ranked_by = metrics[0]
    for_all = [replace(metric, interval=None) if is_of_counts(metric) else metric for metric in metrics]
    table = summary_of(plan, leader_rows, policy, for_all, by=names)
    numbers = positions(table, segments.keys)
    merit = merit_of(table, ranked_by)
    why_small = _why_small(sizes, ranked_by, plan.min_rows)
    is_judged = why_small.is_null().to_numpy() & ~np.isnan(merit)
    table = table.drop(*plan.models, *names).with_columns(
        _number=numbers, _rows=sizes.sum(axis=1), _positives=sizes[:, 1], _small=why_small, _merit=merit
    )

    worst_first = numbers[np.lexsort((merit, ~is_judged))].tolist()
    largest_first = np.argsort(-segments.rows, kind="stable").tolist()
    by_turns = chain.from_iterable(zip(worst_first[: most // 2], largest_first, strict=False))
    explored = _first_distinct([*by_turns, *largest_first[:most]], most)
    tabled = _first_distinct([*np.intersect1d(explored, numbers).tolist(), *worst_first], MOST_ROWS)

    at_threshold = list(filter(is_of_counts, metrics))
    tabled_rows = leader_rows.only(np.isin(numbers, tabled), names)
    intervals = summary_of(plan, tabled_rows, policy, at_threshold, by=names)
    ends = intervals[[metric.name + end for metric in at_threshold for end in ENDS]]
    ends = ends.with_columns(_number=positions(intervals, segments.keys))
    table = table.join(ends, "_number", maintain_order="left")

    labels = {}
    for number in sorted({*explored, *tabled}):
        labels[number] = group_label(segments.keys.row(number, named=True), names)
    return Segments(
        keys=segments.keys,
        labels=labels,
        worst_and_largest=explored,
        scored=len(numbers),
        ranked_by=ranked_by,
        metrics=metrics,
        table=table.sort("_merit", maintain_order=True),  # NaN, for undefined, sorts last.
        alike=len(np.unique(merit[is_judged])) == 1,
        judged=int(is_judged.sum()),
    )


def _first_distinct(numbers: list[int], most: int) -> list[int]:
    return list(dict.fromkeys(numbers))[:most]


def _segment_metrics(plan: ReportPlan, leaderboard: Leaderboard) -> list[Metric]:
    """The first ranks the segments."""
    names = plan.layout.by_segment
    if plan.options["fairness"]:
        names = [*names, *plan.layout.rates]
    return distinct([_ranking_metric(plan, leaderboard), *map(plan.metric, names)])


def _ranking_metric(plan: ReportPlan, leaderboard: Leaderboard) -> Metric:
    """A threshold that nobody chose says little of a segment, so then it is ROC AUC that counts."""
    if plan.preferred:
        is_by_area = plan.preferred[0].canonical == "roc_auc"
    else:
        is_by_area = leaderboard.policy is DEFAULT_POLICY or min(leaderboard.standing) == Standing.INFEASIBLE
    if is_by_area and "roc_auc" in plan.layout.by_segment:
        area = plan.metric("roc_auc")
        if leaderboard.row()[area.name] is not None:
            return area
    return focus_of(plan, leaderboard)


def _why_small(sizes: Array, metric: Metric, min_rows: int) -> pl.Series:
    """What makes each segment small: too few rows, or too few of a class that the metric depends on."""
    needs_negatives = sizes[:, 0].any() and (metric.needs_curve or bool(metric.reads() & {"fp", "tn"}))
    needs_positives = sizes[:, 1].any() and (metric.needs_curve or bool(metric.reads() & {"tp", "fn"}))
    reasons: list[str | None] = []
    for negatives, positives in sizes.tolist():
        if negatives + positives < min_rows:
            reasons.append(_too_few(negatives + positives, "row"))
        elif needs_positives and positives < SMALL_CLASS:
            reasons.append(_too_few(positives, "positive"))
        elif needs_negatives and negatives < SMALL_CLASS:
            reasons.append(_too_few(negatives, "negative"))
        else:
            reasons.append(None)
    return pl.Series(reasons, dtype=pl.String)


def _too_few(count: int, noun: str) -> str:
    return f"only {plural(count, noun)}" if count else f"no {noun}s"


# Classes


@dataclass(frozen=True)
class Classes:
    """Which of the leader's classes do worst, and which are confused."""

    metrics: list[Metric]  # The first ranks the classes.
    table: pl.DataFrame  # Worst first, with `_number`, `_rows`, `_small` and `_merit`, as for segments.
    pairs: pl.DataFrame | None  # The full matrix, at the top class.
    choice: pl.DataFrame | None  # For every model and class.
    baselines: tuple[str, dict[str, float]]  # A metric's name, and its values for answers with no model.

    def ranked(self) -> pl.DataFrame:
        """The classes that have a value, less the small ones if two others remain."""
        defined = self.table.filter(pl.col("_merit").is_not_nan())
        judged = defined.filter(pl.col("_small").is_null())
        return judged if len(judged) > 1 else defined


def classes_of(
    plan: ReportPlan, rows: SharedRows, leaderboard: Leaderboard, choice: pl.DataFrame | None
) -> Classes:
    class_plan = plan.per_class
    classes = plan.predictions.classes
    assert class_plan is not None and classes is not None
    leader_rows = rows.only(np.arange(len(leaderboard.names)) == leaderboard.leader)
    names = ["f1", "precision", "recall", *plan.layout.areas]
    metrics = distinct([*class_plan.preferred, *map(class_plan.metric, names)])
    table = summary_of(plan, leader_rows, leaderboard.policy, metrics, per_class=True)

    cases = leader_rows.sizes(per_class=True).by_label[:, 1]
    why_small = [_too_few(count, "case") if count < SMALL_CLASS else None for count in cases.tolist()]
    table = table.with_columns(
        _number=np.arange(len(table)),
        _rows=cases,
        _small=pl.Series(why_small, dtype=pl.String),
        _merit=merit_of(table, metrics[0]),
    ).sort("_merit", maintain_order=True)
    pairs = None
    if not classes.multilabel and len(classes.known) <= MOST_PAIRED:
        # In this type, the page's tables sort by the order of the classes.
        in_order = classes.key.dtype
        pairs = leader_rows.table(confusion).cast({ACTUAL: in_order, PREDICTED: in_order})
    return Classes(metrics, table, pairs, choice, baselines_of(table, multilabel=classes.multilabel))


# Periods and slices


@dataclass(frozen=True)
class Trend:
    table: pl.DataFrame
    metrics: list[Metric]
    periods: int  # In the data. The table holds the latest of them.


def trend_of(plan: ReportPlan, rows: SharedRows, leaderboard: Leaderboard) -> Trend | None:
    period = plan.predictions.keys.period
    if period is None:
        return None
    by = [period.name]
    periods = rows.groups(by, per_model=False)  # Rows with no date sort last.
    dated = periods[period.name].count()
    if dated < 2:
        return None
    metrics = distinct([focus_of(plan, leaderboard), *map(plan.metric, plan.layout.by_period)])
    metrics = [metric for metric in metrics if leaderboard.figures[metric.name].count()]
    period_numbers = positions(rows.groups(by), periods)
    latest = rows.only((period_numbers >= dated - MOST_PERIODS) & (period_numbers < dated), by)
    return Trend(summary_of(plan, latest, leaderboard.policy, metrics, by=by), metrics, dated)


def slices_of(plan: ReportPlan, rows: SharedRows, leaderboard: Leaderboard) -> pl.DataFrame | None:
    """The leader's slices."""
    if plan.search is None:
        return None
    metrics = [focus_of(plan, leaderboard)]
    table = rows.table(slices, metrics=metrics, threshold=leaderboard.policy, **plan.search_options)
    return leaderboard.of_leader(table)
