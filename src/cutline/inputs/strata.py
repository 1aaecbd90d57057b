"""The strata of a sample: those of `--strata`, or the ranges of scores that `--missing estimate` makes."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from cutline.columns import TOTAL_OVER, UNLABELLED
from cutline.errors import DataError
from cutline.expressions.terms import column
from cutline.inputs.keys import Key
from cutline.metrics.record import Array
from cutline.policies.positions import positions
from cutline.spelling import spell


@dataclass(frozen=True, eq=False)
class Strata:
    """What a first look at the rows has found. A row's stratum follows from some keys, and from its score.

    A sample with a fixed number of rows from each stratum varies less than one of independent rows: by the
    sum over the strata of (factor × the sum of their rows' effects)². For n rows that factor is 1 / √(n − 1).
    """

    keys: tuple[Key, ...]  # In a wide table, the model's has no role.
    groups: pl.DataFrame  # Each combination of them.
    grid: tuple[float, ...]  # The scores at which a group may be split.
    # The rest have a value for each stratum. Its start is its group × the number of bins, plus its first bin.
    starts: Array
    numbers: Array  # The same for the strata of several models that hold the same cases.
    factors: Array
    weights: Array | None = None  # How many rows a labelled row stands for. 0 where nothing is known.
    unknown: str = ""  # Why that is, for the first such group.
    unknown_groups: pl.DataFrame = field(default_factory=pl.DataFrame)  # The keys of all of those.

    def of_rows(self, group: Array, bins: Array) -> Array:
        """Each row's stratum, given its place in `groups` and its bin on the `grid`."""
        return np.searchsorted(self.starts, group * (len(self.grid) + 1) + bins, side="right") - 1

    def check_pooling(self, names: list[str]) -> None:
        """Refuse figures by only these keys, if they would pass over a group of which nothing is known."""
        if self.unknown and not set(self.unknown_groups.columns) <= set(names):
            raise DataError(self.unknown)

    def blanked(self, table: pl.DataFrame) -> pl.DataFrame:
        """With no figures for the groups of which nothing is known. Their counts would pass for 0."""
        if not self.unknown:
            return table
        is_known = pl.Series(np.isnan(positions(table, self.unknown_groups)))
        kept = {*self.unknown_groups.columns, "threshold", UNLABELLED, TOTAL_OVER}
        return table.with_columns(
            pl.when(is_known).then(column(name)) for name in table.columns if name not in kept
        )


def factors_for(rows: Array, share_seen: Array | float = 0) -> Array:
    """For strata with so many rows. Their sizes are themselves known only from 1 / `share_seen` as many."""
    return np.asarray(np.sqrt((1 - share_seen) / np.where(rows > 1, rows - 1, np.inf)))


def no_estimate(cause: str) -> str:
    return (
        f"{cause}, so {spell('--missing', 'estimate')} has nothing to go by there. Label some of those rows, "
        f"or leave them out with {spell('--where')}."
    )
