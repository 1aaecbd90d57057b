"""The measured columns that come as they do in `matrix` and `summary`, and not from the bins."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from cutline.columns import BOUNDS, ENDS, working
from cutline.engine.positions import positions
from cutline.errors import listing
from cutline.evaluation.passes import Evaluation
from cutline.evaluation.tables import metric_table
from cutline.metrics.record import Array, Metric
from cutline.policies.policy import Policy
from cutline.stats.draws import Level
from cutline.stats.evidence import quotient
from cutline.stats.monitoring.histograms import Histograms
from cutline.verbs.monitor.counting import Counted

SORTED_ROWS = 2_000_000  # More are not held in memory, and their curve measures come from the bins.
TIED_PAIRS = working("tied pairs")
_MANY_ROWS, _NOTABLE = 30, 0.01  # Of each class; and an error in ROC AUC that is worth a warning.


def is_sorted(counted: Counted) -> bool:
    """Whether its curve measures are those of `summary`."""
    return counted.evaluation.predictions.stored is not None or counted.rows <= SORTED_ROWS


def measured_columns(
    counted: Counted, thresholds: Array, metrics: Sequence[Metric], level: Level | None
) -> dict[str, Array]:
    """For each group: the values that the bins do not give exactly, with any intervals and bounds."""
    sorts = is_sorted(counted)
    wanted = [m for m in metrics if (sorts or not m.needs_curve) and (level or not m.reads_counts)]
    if not wanted or not counted.has_labels or (counted.has_every_score and level is None):
        return {}
    keys, predictions = counted.counts.groups.keys, counted.evaluation.predictions.quietly()
    predictions = replace(predictions.by(keys.columns), keeps_unlabelled=False, missing="drop")
    with_ends = [m.name for m in wanted if sorts or m.reads_counts]
    policy = None
    if any(metric.reads_counts for metric in wanted):
        cuts = keys.hstack([pl.Series("threshold", thresholds)])
        # This pass also meets the groups that have no row left, and looks them up.
        policy = Policy(cuts, "--threshold", predictions.rule, otherwise=np.inf)
    table = metric_table(Evaluation(predictions), wanted, level, policy=policy, estimated=with_ends)
    table = table[positions(keys, table[keys.columns]).astype(np.intp)] if keys.width else table
    names = [m.name + end for m in wanted for end in ("", *BOUNDS, *ENDS * (m.name in with_ends))]
    return {name: table[name].cast(pl.Float64).to_numpy() for name in names if name in table.columns}


def tied_pairs(own: Histograms) -> Array:
    """The share of the pairs of a positive and a negative that have the same bin. 0 for a small group."""
    negatives, positives = own.classes
    is_large = np.minimum(own.total(own.rows[0]), own.total(own.rows[1])) >= _MANY_ROWS
    return quotient(own.total(negatives * positives) * is_large, own.total(negatives) * own.total(positives))


def say_how_exact(counted: Counted, metrics: Sequence[Metric], tied: Array) -> None:
    """Where curve measures come from the bins."""
    error, observer = tied.max() / 2, counted.evaluation.predictions.observer
    if error and not is_sorted(counted) and (names := [m.name for m in metrics if m.needs_curve]):
        (observer.warn if error > _NOTABLE else observer.note)(
            f"On so many rows, {listing(names)} {'is' if len(names) == 1 else 'are'} taken from fine bins "
            f"of the scores. That moves ROC AUC by at most {error:.2g} in any group with {_MANY_ROWS} rows "
            "of each class. summary gives exact values."
        )
