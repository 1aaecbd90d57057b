"""What the command line needs of `sweep`, `matrix` and `monitor` beyond their frames."""

from dataclasses import dataclass
from typing import Any, Unpack

import polars as pl

from cutline.evaluation.pieces import written_in_pieces
from cutline.expressions import Columns
from cutline.inputs.bound import BoundPredictions
from cutline.inputs.catalogs import threshold_metrics
from cutline.inputs.opening import Input, bind
from cutline.inputs.options import Options
from cutline.inputs.threshold import at_threshold
from cutline.metrics.record import Metric
from cutline.policies.parsing import Threshold
from cutline.policies.policy import Policy
from cutline.stats.inference import Level
from cutline.verbs.folds import in_each_fold, with_folds
from cutline.verbs.sweep import sweep


def sweep_to_write(predictions: Input, **arguments: Any) -> pl.LazyFrame:
    """`sweep`, for a caller that writes the rows as they come. It is not refused for want of memory."""
    with written_in_pieces():
        return sweep(predictions, **arguments)


@dataclass(frozen=True)
class MatrixPlan:
    """The options of `matrix`, checked."""

    predictions: BoundPredictions
    policy: Policy
    metrics: list[Metric]
    level: Level | None
    fold_keys: list[str]


def plan_matrix(
    predictions: Input,
    *,
    threshold: Threshold | None = None,
    top: float | str | None = None,
    top_per: Columns | None = None,
    metrics: Columns | None = None,
    interval: float | None = None,
    folds: Columns | None = None,
    **options: Unpack[Options],
) -> MatrixPlan:
    """What `matrix` would do with these arguments. No row is read."""
    level = Level.of(interval)
    bound, fold_keys = with_folds(bind(predictions, options), folds, level)
    top_per = in_each_fold(top, top_per, fold_keys)
    bound, policy = at_threshold(bound, threshold, top, top_per, takes_review=True)
    return MatrixPlan(
        bound, policy, threshold_metrics(bound, policy).beside_counts(metrics), level, fold_keys
    )


def monitor_with_cases(predictions: Input, **arguments: Any) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The result of `monitor`, and a table like that of `check`, with a row for each period and condition."""
    from cutline.verbs.monitor import monitor, monitor_job
    from cutline.verbs.monitor.gate import PeriodGate

    table = monitor(predictions, **arguments).collect()
    bound, _ = monitor_job(predictions, arguments["reference"], arguments.get("threshold"), arguments)
    keys = bound.keys.names
    return table, PeriodGate.of(bound, arguments["require"], table.drop(keys).schema).cases(table, keys)
