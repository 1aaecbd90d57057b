"""The tables that verbs ask for, whatever the number of classes."""

from collections.abc import Collection, Sequence

import numpy as np
import polars as pl

from cutline.columns import ACTUAL, BIN, CLASS, PREDICTED
from cutline.engine.by_class import classes_of
from cutline.evaluation.over_classes import OverClasses, Wanted, pair_spec
from cutline.evaluation.passes import Evaluation
from cutline.evaluation.sweeps import sweep_table
from cutline.evaluation.two_class import two_class_table
from cutline.metrics.classes import of_cases
from cutline.metrics.record import Metric
from cutline.policies.policy import Policy
from cutline.stats.inference import Level


def metric_table(
    evaluation: Evaluation,
    metrics: Sequence[Metric],
    level: Level | None = None,
    *,
    policy: Policy | None = None,
    estimated: Collection[str] | None = None,
) -> pl.DataFrame:
    """A row for each group, with metrics of any kind. A `policy` brings the threshold and its counts.

    With a level, the metrics named in `estimated` get intervals; by default all do. A model of many
    classes as a whole has no counts.
    """
    with_ends = [metric for metric in metrics if level and metric.interval]
    if estimated is not None:
        with_ends = [metric for metric in with_ends if metric.name in estimated]
    if not evaluation.root.predictions.is_over_classes:
        return two_class_table(evaluation, metrics, policy, level, with_ends)
    wanted = Wanted.of(evaluation, [of_cases(metric) for metric in metrics], policy, level, with_ends)
    return OverClasses(evaluation, wanted).table(with_threshold=policy is not None)


def pair_table(evaluation: Evaluation) -> pl.DataFrame:
    """The full matrix: the keys, `ACTUAL`, `PREDICTED` and `count`, with a row for every pair of classes."""
    many = evaluation.predictions.classes
    if many is None:
        return _two_class_pairs(evaluation)
    cases = evaluation.by_class(False)
    (sums,) = cases.root.sums(pair_spec(cases))
    sums = sums.by([*cases.keys.names, CLASS])
    group, predicted = np.divmod(np.arange(len(sums.groups) * len(many.known)), len(many.known))
    pairs = sums.groups.described().rename({CLASS: ACTUAL})[group]
    counts = sums.array("weight", BIN).ravel()
    return pairs.with_columns(classes_of(many.key)[predicted].alias(PREDICTED), count=counts)


def _two_class_pairs(evaluation: Evaluation) -> pl.DataFrame:
    """The positive class comes first."""
    table = sweep_table(evaluation, evaluation.policy, [])
    reading = evaluation.predictions.observer.reading
    assert reading is not None
    names = pl.Series([reading.positive, reading.negative])
    group, cell = np.divmod(np.arange(4 * len(table)), 4)
    counts = table["tp", "fn", "fp", "tn"].to_numpy().ravel()
    return table[group].with_columns(
        names[cell // 2].alias(ACTUAL), names[cell % 2].alias(PREDICTED), count=counts
    )
