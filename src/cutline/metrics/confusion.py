"""From sums by bin and class to the four cells that every metric at a threshold is computed from."""

from collections.abc import Sequence

import polars as pl

from cutline.columns import working

STEP = working("step")  # Numbers the bins on the way in, and the thresholds on the way out.


def summand_column(summand: str, part: str) -> str:
    """The column of a summand's `negatives` or `positives`, or of one of its four cells."""
    return working(f"{summand} {part}")


def to_confusion(
    bins: pl.LazyFrame, summands: Sequence[str], thresholds: int, over: Sequence[pl.Expr] = ()
) -> pl.LazyFrame:
    """A row for each group and threshold, with tp, fp, fn and tn of each summand.

    A score's bin is the number of thresholds at which it is flagged. `bins` has every bin of every group, in
    order, with each summand's sums over the negatives and over the positives.

    With the groups' keys as `over`, each group is a window. That lets Polars push a filter on a key down, and
    keeps one group's rounding out of the next. Windows cost two microseconds for each group, so leave them
    out where neither matters.

    >>> sums = {summand_column("rows", "negatives"): [5, 2, 1]}
    >>> sums[summand_column("rows", "positives")] = [0, 1, 4]
    >>> to_confusion(pl.LazyFrame({STEP: [0, 1, 2], **sums}), ["rows"], 2).collect().rows()
    [(0, 5, 3, 0, 5), (1, 4, 1, 1, 7)]
    """

    def running_sum(sums: pl.Expr, *, from_top: bool) -> pl.Expr:
        if thresholds == 1:
            return sums
        running = sums.cum_sum(reverse=from_top)
        if over:
            return running
        starts_group = pl.col(STEP) == (thresholds if from_top else 0)
        other_groups = pl.when(starts_group).then(running - sums)
        return running - other_groups.fill_null(strategy="backward" if from_top else "forward")

    cells = {}
    inputs = []
    for summand in summands:
        negatives = pl.col(summand_column(summand, "negatives"))
        positives = pl.col(summand_column(summand, "positives"))
        inputs += [summand_column(summand, "negatives"), summand_column(summand, "positives")]
        # Each cell is summed from its own end, since a difference of weights would leave noise in place of 0.
        cells[summand_column(summand, "tp")] = running_sum(positives, from_top=True).shift(-1, fill_value=0)
        cells[summand_column(summand, "fp")] = running_sum(negatives, from_top=True).shift(-1, fill_value=0)
        cells[summand_column(summand, "fn")] = running_sum(positives, from_top=False)
        cells[summand_column(summand, "tn")] = running_sum(negatives, from_top=False)
    if over:
        cells = {name: cell.over(over) for name, cell in cells.items()}
    return bins.with_columns(**cells).filter(pl.col(STEP) < thresholds).drop(inputs)
