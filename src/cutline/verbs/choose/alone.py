"""Each group's own best threshold, and the intervals that allow for its being chosen."""

from collections.abc import Sequence
from itertools import islice

import numpy as np
import polars as pl

from cutline.columns import CELLS
from cutline.engine.curves.blocks import Curves
from cutline.engine.reading.scan import HashColumn
from cutline.errors import listing
from cutline.evaluation.cautions import warn_of_mixed, warn_of_thin
from cutline.evaluation.passes import Evaluation
from cutline.inputs.bound import BoundPredictions
from cutline.metrics.record import Array, Metric, with_metrics
from cutline.stats.choice_intervals import ChosenMetric
from cutline.stats.draws import Level
from cutline.stats.threshold_intervals import clipped_interval
from cutline.verbs.choose.goal import Goal
from cutline.verbs.choose.guarantees import class_weights
from cutline.verbs.choose.shortfalls import explain, unused_budgets
from cutline.verbs.choose.solving import search_of
from cutline.wording import group_text

_MOST_WARNINGS = 5


def choose_alone(
    choosing: Evaluation, goal: Goal, metrics: Sequence[Metric], level: Level | None
) -> pl.DataFrame:
    """A row for each group."""
    predictions = choosing.predictions
    units: list[HashColumn] = ["unit"] if level else []
    search = search_of(choosing, goal.reads(), *units, with_loads=goal.reads_load)
    curves, groups = search.curves, search.curves.rows.groups().described()
    weights = class_weights(predictions, curves) if goal.guarantees else np.empty(0)
    certified = [guarantee.certify(curves, weights, jointly=goal.jointly) for guarantee in goal.guarantees]

    def merit(frame: pl.DataFrame, group: Array) -> Array:
        allowed = np.logical_and.reduce([own.holds(frame, group) for own in certified])
        return np.where(allowed, goal.merit(frame), np.nan)

    best = search.best(merit)
    for group, text in islice(unused_budgets(search, best, goal), _MOST_WARNINGS):
        whose = group_text(groups.row(group, named=True), predictions.keys.names)
        predictions.observer.warn(f"For {whose}, {text}" if whose else text)
    chosen = best.confusion
    found = with_metrics(chosen.frame(groups), metrics).drop(groups.columns, strict=False)
    row = pl.repeat(None, groups.height, dtype=pl.UInt32, eager=True).scatter(
        chosen.group, range(len(chosen))
    )
    table = groups.hstack(found.select(pl.all().gather(row))).with_columns(
        feasible=row.is_not_null(),
        rule=pl.lit(predictions.rule),
        unmet=pl.Series(explain(search, row.is_null().to_numpy(), goal, certified), dtype=pl.String),
    )
    return _with_intervals(predictions, goal, level, table, curves) if level else table


def _with_intervals(
    predictions: BoundPredictions, goal: Goal, level: Level, choice: pl.DataFrame, curves: Curves
) -> pl.DataFrame:
    names, ends = estimated(goal), np.full((4, len(choice)), np.nan)
    if predictions.stored is not None:
        predictions.observer.warn(
            f"Intervals for {listing(names)} need the rows, so stored counts give none."
        )
    elif curves.has_unlabelled:
        warn_of_mixed(predictions.observer, names)
    else:
        ends = chosen_ends(goal, curves, choice, level, clustered=predictions.unit is not None)
    if goal.guarantees:
        ends[2:] = np.nan
        predictions.observer.warn(
            "Under --confidence the threshold is itself a bound, and so has no interval."
        )
    choice = choice.hstack(
        clipped_interval(Metric("threshold", pl.col("threshold")), choice["threshold"], *ends[2:])
    )
    for name in names[1:]:
        choice = choice.hstack(clipped_interval(goal.objective, choice[name], *ends[:2]))
    if not curves.has_unlabelled:
        warn_of_thin(predictions, choice, names[bool(goal.guarantees) :])
    return choice


def estimated(goal: Goal) -> list[str]:
    """The figures of the rows that choose which get an interval."""
    objective = goal.objective.name
    return ["threshold", *[objective] * (objective not in ("threshold", *CELLS))]


def chosen_ends(goal: Goal, curves: Curves, choice: pl.DataFrame, level: Level, *, clustered: bool) -> Array:
    """As `ChosenMetric.ends`, for a table with each group's counts at its threshold."""
    flagged = choice["fp", "tp"].cast(pl.Float64).to_numpy().T
    chosen = ChosenMetric(curves, goal.chosen, flagged, "unit" if clustered else None)
    return chosen.ends(goal.value(choice), choice["threshold"].to_numpy(), level)
