"""Intervals for the rows of a confusion frame. For a share, the one method comes down to Wilson's."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from cutline.columns import CELLS
from cutline.engine.batches import BY_STRATUM
from cutline.engine.counting.confusion import Confusion
from cutline.engine.parallel import in_threads, slices
from cutline.metrics.record import Array, Metric, with_metrics
from cutline.metrics.threshold import THRESHOLD_METRICS
from cutline.stats.cells import Addend, CellInfluence, CellSums, Matrix
from cutline.stats.evidence import quotient, row_weights
from cutline.stats.inference import Ends, Level, clipped_interval, clopper_pearson_ends, wilson_ends
from cutline.stats.influence import values_of
from cutline.stats.intervals import Design, interval

_RESULTS_AT_ONCE = 16_384
_WITH_BUCKETS_AT_ONCE = 512


def blocks_of(results: int, buckets: int) -> list[slice]:
    """Slices of the results that are small enough to work on."""
    return list(slices(results, _RESULTS_AT_ONCE if buckets == 1 else _WITH_BUCKETS_AT_ONCE))


def interval_columns(
    confusion: Confusion, frame: pl.DataFrame, metrics: Sequence[Metric], level: Level, *, clustered: bool
) -> pl.DataFrame:
    """`NAME_low` and `NAME_high` for each row of `frame`, which is the confusion's frame."""

    def block(at: slice) -> pl.DataFrame:
        point = with_metrics(frame[at], metrics)
        matrix = Matrix.of(CellSums.of(confusion[at].cells, clustered=clustered), point)
        columns = []
        for metric in metrics:
            columns += clipped_interval(metric, point[metric.name], *_ends(matrix, metric, level))
        return pl.DataFrame(columns)

    buckets = confusion.cells["weight"][0].shape[1]
    return pl.concat(in_threads(block, blocks_of(len(confusion), buckets)))


def _ends(matrix: Matrix, metric: Metric, level: Level) -> Ends:
    if metric.interval != "wilson":
        return interval(values_of(metric, matrix.point), CellInfluence.of([Addend(matrix, metric)]), level)
    if np.array_equal(metric.proportion_cells, THRESHOLD_METRICS.entries["prevalence"].proportion_cells):
        # Prevalence is the same at every threshold, and so is its interval.
        by_class = {}
        for name, (tp, fp, fn, tn, *_) in matrix.cells.summands.items():
            by_class[name] = np.array([fp + tn, tp + fn])
        return positive_share_ends(by_class, level, clustered=matrix.cells.clustered)
    if len(matrix.membership) > len(CELLS):  # A share is of the automatic decisions, not of reviewed rows.
        automatic = {name: sums[: len(CELLS)] for name, sums in matrix.cells.summands.items()}
        matrix = Matrix.of(CellSums(automatic, matrix.cells.clustered), matrix.point)
    return _share_ends(matrix, metric, level)


def positive_share_ends(by_class: Mapping[str, Array], level: Level, *, clustered: bool) -> Ends:
    """The interval for the share of positives, from sums as classes × results × buckets."""
    all_flagged = {}
    for name in by_class.keys() & {"weight", "weight_squared", "rows", BY_STRATUM}:
        negatives, positives = by_class[name]
        all_flagged[name] = [positives, negatives, 0 * positives, 0 * negatives]
    cells = CellSums.of(all_flagged, clustered=clustered)
    matrix = Matrix.of(cells, pl.DataFrame({"tp": cells.sums[0]}))
    return _share_ends(matrix, THRESHOLD_METRICS.entries["precision"], level)


def _share_ends(matrix: Matrix, metric: Metric, level: Level) -> Ends:
    """Wilson's interval, at the number of independent, equal rows that would give the same variance."""
    cells = matrix.cells
    sides = np.array(metric.proportion_cells)
    hits, misses = sides @ cells.sums
    if level.method == "exact":
        return clopper_pearson_ends(hits, misses, level)
    total = np.where(hits + misses > 0, hits + misses, np.nan)
    share = hits / total
    if not cells.is_weighted and not cells.clustered:  # Wilson's interval holds the guard already.
        return wilson_ends(share, total, level.z)

    squares = cells.squares
    # A cell with uneven weights may lack the heaviest rows of its class by chance,
    # unless strata rule that out.
    if level.is_guarded and BY_STRATUM not in cells.summands:
        squares = cells.sums * row_weights(cells.sums, squares, np.arange(len(squares)) % 2, cells.rows)
    hit_squares, miss_squares = sides @ squares
    row_weight = (1 - share) * quotient(hit_squares, hits) + share * quotient(miss_squares, misses)
    row_weight = np.where(hits * misses > 0, row_weight, (hit_squares + miss_squares) / total)
    influence = CellInfluence.of([Addend(matrix, metric)])
    design = Design.of(influence, level)
    low, high = wilson_ends(share, total / row_weight, design.z)
    if not level.is_guarded:
        return low, high
    below, above = influence.unseen_margins(design.z, design.unseen_z)
    return np.minimum(low, share - below), np.maximum(high, share + above)
