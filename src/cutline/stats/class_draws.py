"""Draws of metrics over many classes. Whole cases are resampled, since a case's classes are not independent.

All of a case's rows lie in one bucket, and every class gives a bucket the same multiplier. So a draw is the
same resample in every class, and an average over the classes can be taken draw by draw.

The two-class metrics that are averaged are the parts. Each part's draws are 2 × groups × draws × classes:
first as resampled, and then with made-up rows too.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl

from cutline.columns import ROW_COST
from cutline.engine.counting.confusion import Confusion
from cutline.metrics.record import Array, ClassStatistic, Metric
from cutline.stats.evidence import effective_buckets
from cutline.stats.resampling import JEFFREYS, Deviations, LooseRows, resample
from cutline.stats.threshold_intervals import CELL_CLASSES, CellSums, metrics_of_draws


def made_up_rows(statistic: ClassStatistic, classes: int) -> float:
    """How many rows to make up in each cell, so that a small class with no error yet still varies.

    A sum over all classes, such as mcc, needs no more of them than one class does.
    """
    return JEFFREYS if statistic.is_average else JEFFREYS / classes


def drawn_at_threshold(
    confusion: Confusion, frame: pl.DataFrame, parts: Sequence[Metric], classes: int, made_up: float
) -> tuple[dict[str, Array], Array]:
    """Each part's draws and each group's effective buckets, from a result for each group and class."""
    cells = CellSums.of(confusion.cells, CELL_CLASSES, clustered=False)
    assert cells.buckets is not None
    # A wrong case is a miss of one class and a false alarm of another, so those two share a stream.
    tp, fn, tn = np.arange(3 * classes).reshape(3, classes)
    streams = np.tile([tp, np.roll(fn, 1), fn, tn], len(confusion) // classes)
    plain_cells = resample(cells.buckets, balanced=True)
    padded_cells = plain_cells + LooseRows(cells.made_up, made_up, streams).drawn(balanced=True)
    cost = confusion.columns().get(ROW_COST)
    if cost is not None:
        cost = resample(cost, balanced=True)

    total = cells.sums.sum(axis=0)
    plain = metrics_of_draws(frame, total, plain_cells, cost, parts)
    padded = metrics_of_draws(frame, total, padded_cells, cost, parts)
    drawn = {}
    for name in plain:
        exact = frame[name].cast(pl.Float64).to_numpy()
        drawn[name] = _by_group(exact, plain[name], padded[name], classes)
    # Every class has all of its group's cases, so the first class tells how they fill the buckets.
    return drawn, effective_buckets(cells.buckets[:, ::classes].sum(axis=0))


def drawn_on_curves(deviations: Deviations, exact: Sequence[Array], classes: int) -> list[Array]:
    """Each part's draws, given its exact values. The made-up row is the unseen one that moves it furthest."""
    drawn = []
    for draws in deviations.around(exact):
        assert draws.unseen is not None
        down, up = draws.unseen.effects * np.sqrt(draws.unseen.shares)
        streams = np.arange(len(draws.value)) % classes
        made_up = LooseRows(np.where(down > up, -down, up), 1, streams).drawn(balanced=True)
        drawn.append(_by_group(draws.value, draws.drawn, draws.drawn + made_up, classes))
    return drawn


def _by_group(exact: Array, plain: Array, padded: Array, classes: int) -> Array:
    """From draws with a row for each group and class. A class that is undefined stays so in every draw."""
    both = np.where(np.isnan(exact)[:, np.newaxis], np.nan, [plain, padded])
    return both.reshape(2, -1, classes, both.shape[-1]).swapaxes(2, 3)
