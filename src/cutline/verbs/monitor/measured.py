"""The measured columns that come from the rows as they do in `matrix` and `summary`, and not from the bins."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from cutline.columns import BOUNDS, ENDS
from cutline.engine.positions import positions
from cutline.engine.reading.passes import quietly
from cutline.evaluation import Evaluation
from cutline.metrics.record import Array, Metric
from cutline.stats.draws import Level
from cutline.thresholds.policy import Policy
from cutline.verbs.monitor.counting import Counted

SORTED_ROWS = 2_000_000  # More are not held in memory, and their curve measures come from the bins.


def is_sorted(counted: Counted) -> bool:
    """Whether its curve measures are those of `summary`."""
    return counted.evaluation.job.binding.stored is not None or counted.rows <= SORTED_ROWS


def measured_columns(
    counted: Counted, thresholds: Array, metrics: Sequence[Metric], level: Level | None
) -> dict[str, Array]:
    """For each group: the values that the bins do not give exactly, with any intervals and bounds."""
    sorts = is_sorted(counted)
    wanted = [m for m in metrics if (sorts or not m.needs_curve) and (level or not m.reads_counts)]
    if not wanted or not counted.has_labels:
        return {}
    keys, job = counted.counts.groups.keys, quietly(counted.evaluation.job)
    job = replace(job.by(keys.columns), keeps_unlabelled=False, binding=replace(job.binding, missing="drop"))
    with_ends = [m.name for m in wanted if sorts or m.reads_counts]
    policy = None
    if any(metric.reads_counts for metric in wanted):
        policy = Policy(keys.hstack([pl.Series("threshold", thresholds)]), "--threshold", job.binding.rule)
    table = Evaluation(job).table(wanted, level, policy=policy, estimated=with_ends)
    table = table[positions(keys, table[keys.columns]).astype(np.intp)] if keys.width else table
    names = [m.name + end for m in wanted for end in ("", *BOUNDS, *ENDS * (m.name in with_ends))]
    return {name: table[name].cast(pl.Float64).to_numpy() for name in names if name in table.columns}
