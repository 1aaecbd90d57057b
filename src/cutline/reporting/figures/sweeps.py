"""The explorer's figures: every model at every step, on all rows and on some segments or classes."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import polars as pl

from cutline.charts.layout import threshold_axis
from cutline.charts.theme import legible
from cutline.columns import CELLS, CLASS, PROBABILITIES, ROW_COST, working
from cutline.metrics.record import Array, Metric, distinct
from cutline.policies.policy import DEFAULT_THRESHOLD, Policy
from cutline.policies.positions import positions
from cutline.reporting.figures.models import Leaderboard, Standing, load_metrics
from cutline.reporting.figures.plan import ExplorerGrid, ReportPlan
from cutline.reporting.figures.segments import SEGMENT_NUMBER, Classes, Segments, focus_of
from cutline.verbs.report_companions import countable, grid_thresholds, score_quantiles
from cutline.verbs.sharing import SharedRows
from cutline.verbs.sweep import matrix, sweep

# These bound the page's weight: the explorer holds every figure of every group at every step.
_MOST_FIGURES = 600_000
MOST_SEGMENTS = 50
_FEWEST_SEGMENTS = 4

_QUANTILES = 40  # Of each class's scores, among which finer steps are taken.
_BARS = 40
_MOST_WHOLE_BARS = 150  # Scores that are whole numbers get a bar each, up to this range.

PLOTTED = ("precision", "recall", "fpr")
MODEL_NUMBER = working("model number")
ALL_ROWS = -1  # In place of a segment's number.


# The steps


def explorer_steps(rows: SharedRows, grid: ExplorerGrid) -> list[float]:
    """`auto` is round numbers that span the scores, and finer ones where a step passes much of a class."""
    if rows.predictions.hard:
        return []
    steps = grid_thresholds(rows, grid)
    if grid != "auto":
        return list(steps)
    finer_steps = []
    for quantiles in score_quantiles(rows, _QUANTILES):
        finer_steps += _crowded_quantiles(quantiles, np.array(steps))
    return [*steps, *countable(rows, finer_steps)]


def _crowded_quantiles(quantiles: Array, steps: Array) -> list[float]:
    """The quantiles that share a step, each rounded as far as its neighbours allow."""
    quantiles = quantiles[np.isfinite(quantiles)]
    gaps = np.diff(quantiles, prepend=-np.inf, append=np.inf)
    step_numbers = np.searchsorted(steps, quantiles)
    is_crowded = np.bincount(step_numbers)[step_numbers] > 1
    room = np.minimum(gaps[:-1], gaps[1:]) / 2
    return list(map(_rounded, quantiles[is_crowded], room[is_crowded]))


def _rounded(value: float, room: float) -> float:
    """The shortest decimal within this distance of the value."""
    # Adding zero turns a negative zero into a plain one.
    decimals = (float(f"{value:.{digits}g}") + 0.0 for digits in range(1, 18))
    return next(decimal for decimal in decimals if abs(decimal - value) <= room)


# The distribution of the scores


def histogram_of(plan: ReportPlan, rows: SharedRows, steps: list[float]) -> pl.DataFrame | None:
    """A sweep at the edges of its bars."""
    if plan.grid != "auto":  # The user's own steps need not span the scores.
        steps = explorer_steps(rows, "auto")
    edges = countable(rows, _bar_edges(steps))
    if len(edges) < 2:
        return None
    return rows.table(sweep, thresholds=edges, metrics=[])


def _bar_edges(steps: list[float]) -> list[float]:
    """Edges of equal width on the axis that suits these steps."""
    axis = threshold_axis(pl.Series(steps, dtype=pl.Float64))
    if axis.domain is None:
        return []
    low, high = axis.domain
    if all(step.is_integer() for step in steps) and high - low <= _MOST_WHOLE_BARS:
        return list(map(float, np.arange(low - 0.5, high + 1)))
    spaced = np.geomspace if axis.log else np.linspace
    edges = spaced(low, high, _BARS + 1)
    return sorted(set(map(_rounded, edges, np.gradient(edges) / 200)))


# The sweeps


@dataclass(frozen=True)
class Picker:
    """The segments or classes among which a reader picks, by their numbers."""

    lists: dict[str, list[str]]  # Under its noun, each list to pick from. A class comes before a segment.
    labels: dict[int, str]  # For each combination of those, with the first list changing fastest.
    left_out: dict[str, int]
    judged: list[int]  # Those that the goal's conditions are put to.
    infeasible: set[tuple[int, int]]  # With their models: those for which no threshold meets the goal.
    deciding: int  # So many of the first have a threshold decided for them. The others share theirs, in turn.


@dataclass(frozen=True)
class Sweeps:
    """The tables are by `MODEL_NUMBER` and `SEGMENT_NUMBER`."""

    steps: tuple[float, ...]
    table: pl.DataFrame
    cuts: dict[tuple[int, int], float]  # The threshold that was decided for each group that has one.
    # Where a group has none, as all rows have none under thresholds by segment: each group as decided.
    decided: pl.DataFrame | None
    plan: ReportPlan  # The one whose metrics these are.
    picker: Picker
    in_panels: Metric | None  # What a chart shows against the threshold, for each of the worst segments.


@dataclass(frozen=True)
class _Grouping:
    """Groups of rows, with the numbers by which the explorer knows them."""

    rows: SharedRows
    by: list[str]
    keys: pl.DataFrame
    model_numbers: Array
    segment_numbers: Array

    def table(self, verb: Callable[..., pl.LazyFrame], **options: Any) -> pl.DataFrame:
        """The result of a verb that has as many rows for each group, with the groups' numbers."""
        table = self.rows.table(verb, by=self.by, **options)
        rows_of_each = len(table) // len(self.model_numbers)
        return table.with_columns(
            pl.Series(MODEL_NUMBER, self.model_numbers.repeat(rows_of_each)),
            pl.Series(SEGMENT_NUMBER, self.segment_numbers.repeat(rows_of_each)),
        )

    def cuts(self, policy: Policy) -> dict[tuple[int, int], float]:
        """Each group's threshold. It is NaN where its rows have several, or share a tie under `--top`."""
        thresholds = np.full(len(self.model_numbers), np.nan)
        if not policy.top and set(policy.names) <= set(self.keys.columns):
            thresholds[:] = policy.lookup(self.keys)
        groups = zip(self.model_numbers.tolist(), self.segment_numbers.tolist(), strict=True)
        return dict(zip(groups, thresholds.tolist(), strict=True))


def most_picked(
    plan: ReportPlan, leaderboard: Leaderboard, steps: list[float], most: int = MOST_SEGMENTS
) -> int:
    """How many segments or classes the explorer has room for."""
    columns = len(CELLS) + len(PLOTTED) + len(plan.metrics)
    figures_of_each = len(leaderboard.names) * (len(steps) + 1) * columns
    return int(np.clip(_MOST_FIGURES // figures_of_each, _FEWEST_SEGMENTS, most))


def sweeps_of(
    plan: ReportPlan,
    rows: SharedRows,
    leaderboard: Leaderboard,
    segments: Segments | None,
    steps: list[float],
) -> Sweeps:
    """For two classes: on the segments that are explored, and on all rows."""
    groupings = []
    labels = {ALL_ROWS: "All rows"}
    left_out = 0
    if segments is not None:
        by = plan.segments
        explored = rows.only(np.isin(positions(rows.groups(by), segments.keys), segments.explored), by)
        keys = explored.groups(by)
        model_numbers = positions(keys, leaderboard.model_keys)
        groupings.append(_Grouping(explored, by, keys, model_numbers, positions(keys, segments.keys)))
        labels |= {number: segments.labels[number] for number in segments.explored}
        left_out = segments.total - len(segments.explored)
    model_count = len(leaderboard.names)
    groupings.append(
        _Grouping(rows, [], rows.groups(), np.arange(model_count), np.full(model_count, ALL_ROWS))
    )

    infeasible = [model for model in range(model_count) if leaderboard.standing[model] == Standing.INFEASIBLE]
    has_own_cuts = leaderboard.by_segment and plan.in_total is None
    picker = Picker(
        lists={"segment": list(labels.values())},
        labels=labels,
        left_out={"segment": left_out},
        judged=[ALL_ROWS],
        infeasible=set(product(infeasible, labels)),
        deciding=len(labels) if has_own_cuts else 1,
    )

    # The explorer moves a single threshold.
    plan = plan.without_review
    return _swept(
        plan, groupings, leaderboard.policy.without_review, steps, picker, focus_of(plan, leaderboard)
    )


def class_sweeps_of(
    plan: ReportPlan, rows: SharedRows, leaderboard: Leaderboard, classes: Classes, segments: Segments | None
) -> Sweeps:
    """For each class or else the worst, the very worst first; on all rows, and on the segments that fit."""
    class_plan = plan.per_class
    assert class_plan is not None
    class_count = len(classes.table)
    steps = explorer_steps(rows, plan.grid)
    explored = segments.worst_and_largest if segments else []
    room = most_picked(class_plan, leaderboard, steps, class_count * (1 + len(explored)))
    most_classes = max(room // (1 + min(len(explored), _FEWEST_SEGMENTS)), _FEWEST_SEGMENTS)
    shown = classes.table["_number", CLASS].head(most_classes)
    explored = sorted(explored[: max(room // len(shown) - 1, 1)])

    keys = rows.sizes(per_class=True).keys
    model_numbers, class_numbers = np.divmod(np.arange(len(keys)), class_count)
    groupings = [_Grouping(rows, [], keys, model_numbers, class_numbers)]
    class_labels = {number: legible(name) for number, name in shown.rows()}
    labels = dict(class_labels)
    lists = {CLASS: list(class_labels.values())}
    left_out = {CLASS: class_count - len(shown)}
    if segments is not None:
        by = plan.segments
        some_rows = rows.only(np.isin(positions(rows.groups(by), segments.keys), explored), by)
        keys = some_rows.sizes(by, per_class=True).keys
        numbers = (positions(keys, segments.keys) + 1) * class_count + np.arange(len(keys)) % class_count
        groupings.append(_Grouping(some_rows, by, keys, positions(keys, leaderboard.model_keys), numbers))
        for segment, (number, name) in product(explored, class_labels.items()):
            labels[(segment + 1) * class_count + number] = f"{name}, {segments.labels[segment]}"
        lists["segment"] = ["All rows", *(segments.labels[segment] for segment in explored)]
        left_out["segment"] = segments.total - len(explored)

    infeasible = set()
    if classes.choice is not None:
        is_feasible = classes.choice["feasible"].to_numpy().reshape(-1, class_count)
        pairs = product(range(len(is_feasible)), labels)
        infeasible = {
            (model, number) for model, number in pairs if not is_feasible[model, number % class_count]
        }
    picker = Picker(lists, labels, left_out, list(class_labels), infeasible, len(shown))
    return _swept(class_plan, groupings, leaderboard.policy, steps, picker)


def _swept(
    plan: ReportPlan,
    groupings: list[_Grouping],
    policy: Policy,
    steps: list[float],
    picker: Picker,
    in_panels: Metric | None = None,
) -> Sweeps:
    """The sweeps of the segments or classes that can be picked."""
    labels = picker.labels
    cuts = {}
    lacks_cut = False
    for grouping in groupings:
        for (model, segment), cut in grouping.cuts(policy).items():
            if segment not in labels:
                continue
            if math.isnan(cut):
                lacks_cut = True
            else:
                cuts[model, segment] = cut

    drawn = [] if in_panels is None else [in_panels]
    metrics = distinct([*plan.metrics, *drawn, *map(plan.metric, PLOTTED)])
    metrics += _inputs_of(plan, metrics)

    def table(verb: Callable[..., pl.LazyFrame], **options: Any) -> pl.DataFrame:
        tables = [grouping.table(verb, metrics=metrics, **options) for grouping in groupings]
        return pl.concat(tables, how="diagonal_relaxed").filter(pl.col(SEGMENT_NUMBER).is_in(list(labels)))

    if plan.predictions.hard:
        return Sweeps((DEFAULT_THRESHOLD,), table(sweep), cuts, None, plan, picker, in_panels=None)
    last_step = -math.inf if plan.predictions.rule in ("gt", "le") else math.inf  # It completes the curves.
    grid = tuple(sorted({*steps, *cuts.values(), last_step}))
    swept = table(sweep, thresholds=grid)
    decided = table(matrix, threshold=policy) if lacks_cut else None
    return Sweeps(grid, swept, cuts, decided, plan, picker, in_panels)


def _inputs_of(plan: ReportPlan, metrics: list[Metric]) -> list[Metric]:
    """The columns beside the counts from which the page judges the goal at each step, and prices it anew."""
    names = [PROBABILITIES, ROW_COST] if plan.predictions.costs else [PROBABILITIES]
    inputs = [Metric(name, pl.col(name), interval=None) for name in names]
    if any(metric.reads_load for metric in metrics):
        inputs += load_metrics(plan.predictions.default_policy)
    return inputs
