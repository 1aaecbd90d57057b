"""What a report needs beside the verbs' results. Each function runs a verb's own code on `SharedRows`."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
import polars as pl

from cutline.columns import ENDS
from cutline.engine.counting.auto_grid import quantile_grid
from cutline.evaluation.cautions import note_methods
from cutline.evaluation.sweeps import resolved_grid
from cutline.evaluation.tables import metric_table
from cutline.inputs.catalogs import threshold_metrics
from cutline.metrics.conditions import Condition
from cutline.metrics.record import Array, Metric
from cutline.policies.grids import Quantiles, turned_grid
from cutline.policies.policy import Policy
from cutline.spelling import spell
from cutline.stats.inference import Level, clipped_interval
from cutline.stored.grid import onto_grid
from cutline.verbs.choose.alone import chosen_ends
from cutline.verbs.choose.goal import Goal
from cutline.verbs.choose.held_out import scales
from cutline.verbs.compare import Comparison
from cutline.verbs.fairness import gaps_table
from cutline.verbs.sharing import SharedRows

_CLASS_SAMPLE = 200_000  # Rows of each class, from which its quantiles are taken.

# Beside `choose`


def interval_after_choice(
    rows: SharedRows, metric: Metric, policy: Policy, level: Level, goal: Goal | None
) -> list[pl.Series]:
    """The two ends of a metric for each model, at a level that may allow for many picks.

    If the metric is the objective by which these rows chose the thresholds, each resample chooses again.
    """
    models = rows.evaluation()
    table = metric_table(models, [metric], level, policy=policy)
    plain_ends = [table[metric.name + end] for end in ENDS]
    if metric.merit is None or goal is None:
        return plain_ends
    curves = models.curves(("weight",), "unit")
    low, high, *_ = chosen_ends(goal, curves, table, level, clustered=rows.predictions.unit is not None)
    note_methods(rows.predictions, [replace(metric, interval="chosen draws")], level)
    drawn_ends = clipped_interval(metric, table[metric.name], low, high)
    # A model that cannot meet the goal has no choice to repeat.
    is_met = pl.Series(~np.isnan(goal.merit(table)))
    return [drawn.zip_with(is_met, plain) for drawn, plain in zip(drawn_ends, plain_ends, strict=True)]


def trivial_costs(rows: SharedRows, cost: Metric, policy: Policy) -> pl.DataFrame:
    """What each model would cost under each of the alternatives to a choice, such as flagging nothing."""
    return Goal(cost, -1, policy).alternatives(rows.evaluation())


def holdout_scales(
    choosing: SharedRows, held_out: SharedRows, conditions: Sequence[Condition]
) -> pl.DataFrame:
    """For each model, the factors by which `choose` scales its held-out counts to judge them."""
    return scales(choosing.evaluation(), held_out.evaluation(), conditions)


# Beside `sweep`


def grid_thresholds(
    rows: SharedRows, grid: tuple[float, ...] | Quantiles | Literal["auto"]
) -> tuple[float, ...]:
    """The thresholds at which `sweep` would count on this grid. Hard predictions have none."""
    thresholds = resolved_grid(rows.evaluation(per_class=True), grid)
    return thresholds if isinstance(thresholds, tuple) else ()


def score_quantiles(rows: SharedRows, count: int) -> list[Array]:
    """So many quantiles of the positives' scores and of the negatives', for those that have rows."""
    scores = rows.evaluation(per_class=True).rows()
    samples = [scores.sample_of_class(_CLASS_SAMPLE, positive=label) for label in (True, False)]
    rule = rows.predictions.rule
    grids = [quantile_grid(sample, Quantiles(count), rule) for sample in samples if len(sample)]
    return [np.array(turned_grid(grid, rule)) for grid in grids]


def countable(rows: SharedRows, thresholds: Iterable[float]) -> tuple[float, ...]:
    """The thresholds, each moved up to one that the rows can be swept at if they are stored counts."""
    grid = rows.predictions.grid
    return onto_grid(grid and turned_grid(grid, rows.predictions.rule), thresholds)


# `compare` and `fairness`, with the allowances that `check` makes


def compare_models(
    rows: SharedRows,
    baseline: str,
    metrics: list[Metric],
    policy: Policy,
    level: Level,
    *,
    takes_shared: bool,
) -> pl.DataFrame:
    """The table of `compare`, for a caller that says itself when the tests are unpaired.

    `takes_shared` leaves out the cases that only one of two models scored, where `compare` refuses them.
    """
    models = rows.evaluation()
    predictions = models.predictions
    # The page's tests lead with the areas under the curves, and it says of stored counts that it has none.
    predictions.needs_rows(f"A report's test against {spell('--baseline')}")
    comparison = Comparison.of(predictions, predictions.default_policy, baseline, metrics, level)
    return replace(comparison, takes_shared=takes_shared).table(models, policy, quiet=True)


def fairness_gaps(
    rows: SharedRows,
    by: Collection[str],
    measures: Collection[str],
    policy: Policy,
    level: Level,
    min_rows: int,
) -> pl.DataFrame:
    """The table of `fairness` for only these measures. Small segments are left out if two others remain."""
    return gaps_table(rows.evaluation(by, per_class=True), policy, level, measures, min_rows)


def reviews_by(rows: SharedRows, keys: Collection[str], policy: Policy) -> pl.DataFrame:
    """The number `reviewed`, by model and these keys. They may be those of a queue, which no result has."""
    evaluation = rows.evaluation().root.by(keys)
    metrics = threshold_metrics(evaluation.predictions, policy).resolve("reviewed")
    return metric_table(evaluation, metrics, policy=policy)
