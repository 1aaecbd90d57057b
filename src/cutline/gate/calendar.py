"""The periods that a table covers, the gaps between them, and the dates that stray from them."""

from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property

import numpy as np
import polars as pl

from cutline.sources.cuts import Periods

THIN = 0.1  # With less than this share of its usual rows, a period or group has as good as none.
_DAY = timedelta(days=1)
_UNITS = {
    "m": timedelta(minutes=1),
    "h": timedelta(hours=1),
    "d": _DAY,
    "w": 7 * _DAY,
    "mo": 31 * _DAY,
    "q": 92 * _DAY,
    "y": 366 * _DAY,
}
_LONG_WEEKEND = 4 * _DAY
_LONGEST_GAP = 100, 14 * _DAY  # In periods, and in time. Of a gap beyond both, only the end is listed.


@dataclass(frozen=True)
class Calendar:
    """`sizes` has each `period` that has a date, rising, and its `rows`."""

    sizes: pl.DataFrame
    every: str

    @classmethod
    def of(cls, groups: pl.DataFrame, every: str) -> "Calendar":
        """From any groups with a `period` and `rows`."""
        sizes = groups.drop_nulls("period").group_by("period").agg(pl.sum("rows"))
        return cls(sizes.filter(pl.col("rows") > 0).sort("period"), every)

    @cached_property
    def usual_rows(self) -> float:
        """Weighted so that neither many stray dates nor one huge period decides it."""
        rows = self.sizes["rows"].to_numpy()
        return float(np.quantile(rows, 0.5, method="inverted_cdf", weights=np.sqrt(rows))) if len(rows) else 0

    @cached_property
    def full(self) -> pl.Series:
        """The periods that are not thin."""
        return self.sizes.filter(pl.col("rows") >= THIN * self.usual_rows)["period"]

    @cached_property
    def strays(self) -> pl.Series:
        """The thin periods that lie apart after the last full one, and a first one far before all others."""
        period, step = pl.col("period"), pl.col("period").diff()
        is_after = period > pl.lit(self.full.tail(1)).first()
        is_apart = (is_after & (step > max(1.5 * self._length, _LONG_WEEKEND))).cum_max()
        is_far_before = (period == period.first()) & (step.shift(-1) > self._longest_gap)
        return self.sizes.filter(is_apart.fill_null(False) | is_far_before)["period"]

    @cached_property
    def periods(self) -> pl.DataFrame:
        """All from the first to the last that does not stray, with their `rows` and their `slot` in a week.

        A gap counts only between full periods. `is_cut` marks one of which only the end is listed.
        """
        known = self.sizes.filter(~pl.col("period").is_in(self.strays.implode()))
        start, before = pl.col("period"), pl.col("period").shift()
        full = self.full.filter(self.full.is_in(known["period"].implode()))
        gaps = known.select(start, before=before, first=pl.max_horizontal(before, start - self._longest_gap))
        gaps = gaps.filter(
            pl.col("before") >= pl.lit(full.head(1)).first(), start <= pl.lit(full.tail(1)).first()
        )
        unit = self.every.lstrip("0123456789")
        if self.every.endswith(("m", "h")):  # Steps of a whole period would slip when the clocks change.
            moments = pl.datetime_ranges("first", start, "1m" if unit == "m" else "30m")
        else:
            moments = pl.date_ranges("first", start)
        between = gaps.select(moments.alias("period"), is_cut=pl.col("first") > pl.col("before")).explode(
            "period"
        )
        dtype = known.schema["period"]
        between = between.with_columns(period=Periods(self.every, dtype).starts(between["period"]))
        empty = between.unique("period").join(known, "period", "anti").with_columns(rows=0)
        table = pl.concat([known.with_columns(is_cut=False), empty], how="diagonal_relaxed")
        return table.sort("period").with_columns(slot=self._slot)

    def is_among_latest(self, period: pl.Expr, periods: int) -> pl.Expr:
        """Whether it is among so many latest periods, counting back from the last full one."""
        known = self.periods.filter(pl.col("rows") > 0)
        counted = known.filter(pl.col("period") <= pl.lit(self.full.tail(1)).first())["period"]
        # A gap just before them was never the latest period, and so was never shown.
        earlier = counted.head(max(len(counted) - periods, 0)).tail(1)
        is_later = period > pl.lit(earlier).first() if len(earlier) else pl.lit(True)
        return is_later & period.is_in(self.periods["period"].implode())

    @property
    def _length(self) -> timedelta:
        unit = self.every.lstrip("0123456789")
        return int(self.every.removesuffix(unit)) * _UNITS[unit]

    @property
    def _longest_gap(self) -> timedelta:
        return max(min(_LONGEST_GAP[0] * self._length, 36_600 * _DAY), _LONGEST_GAP[1])

    @property
    def _slot(self) -> pl.Expr:
        """Periods of one slot are alike: all Sundays, or a weekday's hour from three to four."""
        period = pl.col("period")
        if self._length > _DAY:
            return pl.lit(0)
        if self._length == _DAY and self.every.endswith("d"):
            return period.dt.weekday().cast(pl.Int32)
        return (period.dt.weekday() > 5).cast(pl.Int32) * 24 + period.dt.hour()
