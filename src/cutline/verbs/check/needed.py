"""How many rows a condition on the ends of intervals would take, if the figures themselves stayed."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import polars as pl

from cutline.metrics.record import Array
from cutline.stats.draws import Level
from cutline.stats.threshold_intervals import wilson_ends

_MOST_GROWTH = 1e6


class End(NamedTuple):
    """One end of an interval."""

    centre: str  # The column of the figure itself.
    range: tuple[float, float]

    def grown(self, end: Array, centre: Array, growth: Array, level: Level) -> Array:
        """With so many times the rows. Near a bound it closes in as Wilson's does, which is faster."""
        (low, high), plain = self.range, centre + (end - centre) / np.sqrt(growth)
        if not np.isfinite(high - low):
            return np.asarray(plain)
        share, own = (centre - low) / (high - low), (end - low) / (high - low)
        with np.errstate(divide="ignore", invalid="ignore"):
            size = level.z**2 * own * (1 - own) / np.square(share - own)
        ends = low + (high - low) * np.where(end < centre, *wilson_ends(share, size * growth, level))
        return np.where(size > 0, ends, plain)


def rows_needed(
    rows: pl.DataFrame, ends: Mapping[str, End], holds: Callable[[pl.DataFrame], pl.Series], level: Level
) -> pl.Series:
    """For groups that have failed. Null where more rows would not do. It is rounded up to two digits."""

    def passes(growth: Array) -> Array:
        figures = {name: rows[name, end.centre].cast(pl.Float64).to_numpy().T for name, end in ends.items()}
        grown = {
            name: ends[name].grown(end, centre, growth, level) for name, (end, centre) in figures.items()
        }
        return holds(rows.with_columns(**pl.DataFrame(grown, nan_to_null=True).to_dict())).to_numpy()

    least, most = np.ones(len(rows)), np.full(len(rows), _MOST_GROWTH)
    is_within_reach = passes(most)
    for _ in range(16):
        is_enough = passes(middle := np.sqrt(least * most))
        least, most = np.where(is_enough, least, middle), np.where(is_enough, middle, most)
    needed = (most * rows["rows"].to_numpy()).clip(1)
    step = 10 ** np.floor(np.log10(needed) - 1).clip(0)
    return pl.Series(np.where(is_within_reach, np.ceil(needed / step) * step, np.nan), nan_to_null=True).cast(
        pl.Int64
    )
