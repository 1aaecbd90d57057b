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

    With the groups' keys as `over`, each group is a window, so Polars can push a filter on a key down.
    Windows cost two microseconds for each group. Without them the sums must be whole numbers, unless there
    is only one threshold.

    >>> sums = {summand_column("rows", "negatives"): [5, 2, 1]}
    >>> sums[summand_column("rows", "positives")] = [0, 1, 4]
    >>> to_confusion(pl.LazyFrame({STEP: [0, 1, 2], **sums}), ["rows"], 2).collect().rows()
    [(0, 5, 0, 3, 5), (1, 4, 1, 1, 7)]
    """
    cells = {}
    inputs = []
    for summand in summands:
        for part, flagged, passed in (("positives", "tp", "fn"), ("negatives", "fp", "tn")):
            inputs.append(summand_column(summand, part))
            above, below = _above_and_below(pl.col(inputs[-1]), thresholds, over)
            cells[summand_column(summand, flagged)] = above
            cells[summand_column(summand, passed)] = below
    return bins.with_columns(**cells).filter(pl.col(STEP) < thresholds).drop(inputs)


def _above_and_below(sums: pl.Expr, thresholds: int, over: Sequence[pl.Expr]) -> tuple[pl.Expr, pl.Expr]:
    """For each bin, the sum of its group's later bins; and that of itself and the earlier ones."""
    if over:
        # Each side is summed from its own end: a difference of weights would leave noise in place of 0.
        above = sums.cum_sum(reverse=True).shift(-1, fill_value=0)
        return above.over(over), sums.cum_sum().over(over)
    if thresholds == 1:
        return sums.shift(-1, fill_value=0), sums
    running = sums.cum_sum()
    first_bin = pl.int_range(pl.len(), dtype=pl.get_index_type()) - pl.col(STEP).cast(pl.get_index_type())
    return running.gather(first_bin + thresholds) - running, running - (running - sums).gather(first_bin)
