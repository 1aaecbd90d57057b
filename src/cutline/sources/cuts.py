"""Numbers cut into bands, and times into periods. A cut gives a code for each row, and each code's key."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa

from cutline.sources.arrays import coded

_FEW_EDGES = 32  # Up to so many comparisons are quicker than a binary search.
_TICKS = {"ms": 10**3, "us": 10**6, "ns": 10**9}  # In a second.
_SLOT_SECONDS = (86_400, 900, 60)


@dataclass(frozen=True)
class Bands:
    """A band holds its lower edge. NaN is in none."""

    edges: tuple[float, ...]
    names: tuple[str, ...]
    dtype: pl.DataType = pl.String()  # noqa: RUF009

    def __call__(self, values: pl.Series) -> pa.Array:
        numbers = (values if values.dtype.is_float() else values.cast(pl.Float64)).to_numpy()
        with np.errstate(over="ignore"):
            edges = np.array(self.edges).astype(numbers.dtype)  # A Float32 is compared in Float32.
        if len(edges) > _FEW_EDGES:
            band = np.searchsorted(edges, numbers, side="right")
        else:
            band = np.zeros(len(numbers), np.uint8)
            for edge in edges:
                band += (numbers >= edge).view(np.uint8)
        if not (unknown := np.isnan(numbers)).any():
            return coded(band, pl.Series(self.names))
        band[unknown] = len(self.names)
        return coded(band, pl.Series([*self.names, None]))


@dataclass(frozen=True)
class Periods:
    """A period is known by its start. Weeks start on Monday, and days in the column's own time zone."""

    every: str
    dtype: pl.DataType

    def __call__(self, times: pl.Series) -> pa.Array:
        """The calendar is slow, so it is asked about slots of time that lie within one period each."""
        second = _TICKS.get(getattr(times.dtype, "time_unit", ""))
        for width in [second * seconds for seconds in _SLOT_SECONDS] if second else [1]:
            # A slot without rows may start at an hour that the clocks skipped.
            with suppress(pl.exceptions.PolarsError):
                if (found := self._by_slots(times, width)) is not None:
                    return found
        return self.starts(times).to_arrow()

    def _by_slots(self, times: pl.Series, width: int) -> pa.Array | None:
        ticks = times.cast(pl.Int32 if times.dtype == pl.Date else pl.Int64)
        low, high = ticks.min(), ticks.max()
        if not isinstance(low, int) or not isinstance(high, int) or high - low >= width * (len(times) // 8):
            return None
        first = low // width
        edges = np.arange(first + 1, high // width + 1) * width
        ends = pl.Series(np.concatenate([[low], edges, edges - 1, [high]]))
        both = self.starts(ends.cast(ticks.dtype).cast(times.dtype))
        early, late = both[: len(edges) + 1], both[len(edges) + 1 :]
        if early.has_nulls() or not early.equals(late):
            return None
        is_new = np.append(True, np.diff(early.cast(pl.Int64).to_numpy()) != 0)
        starts = early[np.flatnonzero(is_new)]
        if len(starts) == 1:  # As in most chunks of a table that is in order of time.
            period = pl.Series(np.zeros(len(times), np.uint8))
        else:
            slot = ticks.fill_null(low).to_numpy() // width
            slot -= first
            period = pl.Series((np.cumsum(is_new, dtype=np.int32) - 1).take(slot, mode="wrap"))
        return coded(period.set(times.is_null(), None) if times.has_nulls() else period, starts)

    def starts(self, times: pl.Series) -> pl.Series:
        """The start of each one's period."""
        # Taking the local date first also serves days whose midnight daylight saving skips.
        local = pl.first().dt.date() if self.dtype == pl.Date else pl.first()
        return times.to_frame().select(local.dt.truncate(self.every).cast(self.dtype)).to_series()
