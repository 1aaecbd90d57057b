"""Which rows ought to have come in each period, going by the reference, and which did not.

Whatever the reference shows to be ordinary, such as an empty Sunday or a tiny segment, is not missing. Frames
here have a `series`, which numbers a model and segment; a `period`; its `rows`; and how many are `unscored`.
A cell is one series in one period.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property

import numpy as np
import polars as pl

from cutline.errors import plural
from cutline.gate.expected import MOST_UNSCORED
from cutline.gate.judging import LACK
from cutline.sources.arrays import Periods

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
# Of a gap that is longer than both of these, only the end is listed.
_LONGEST_GAP_PERIODS = 100
_LONGEST_GAP_TIME = 14 * _DAY
_CENTURY = 36_600 * _DAY

_CELLS_AT_ONCE = 2_000_000
_WELL_ABOVE = 1.25  # Times the reference's share of rows with no score or no date.
_FEWEST_UNSCORED = 3  # Fewer may be chance, even where the reference has none.
_ALL_SERIES = -1  # In place of a series: all rows together.

_ROWS = pl.col("rows")
_PERIOD = pl.col("period")


@dataclass(frozen=True)
class Calendar:
    """The periods that a table covers, the gaps between them, and the dates that stray from them."""

    sizes: pl.DataFrame  # Each `period` that has a date, rising, and its `rows`.
    every: str

    @classmethod
    def of(cls, groups: pl.DataFrame, every: str) -> "Calendar":
        """From any groups with a `period` and `rows`."""
        sizes = groups.drop_nulls("period").group_by("period").agg(_ROWS.sum())
        return cls(sizes.filter(_ROWS > 0).sort("period"), every)

    @cached_property
    def usual_rows(self) -> float:
        """A median, weighted so that neither many stray dates nor one huge period decides it."""
        rows = self.sizes["rows"].to_numpy()
        if not len(rows):
            return 0
        return float(np.quantile(rows, 0.5, method="inverted_cdf", weights=np.sqrt(rows)))

    @cached_property
    def full(self) -> pl.Series:
        """The periods that are not thin."""
        return self.sizes.filter(THIN * self.usual_rows <= _ROWS)["period"]

    @cached_property
    def strays(self) -> pl.Series:
        """The thin periods that lie apart after the last full one, and a first one far before all others."""
        step = _PERIOD.diff()
        is_after = _last(self.full) < _PERIOD
        is_apart = (is_after & (step > max(1.5 * self._length, _LONG_WEEKEND))).cum_max()
        is_far_before = (_PERIOD.first() == _PERIOD) & (step.shift(-1) > self._longest_gap)
        return self.sizes.filter(is_apart.fill_null(False) | is_far_before)["period"]

    def is_stray(self, period: pl.Expr) -> pl.Expr:
        return period.is_in(self.strays.implode())

    @cached_property
    def periods(self) -> pl.DataFrame:
        """All from the first to the last that does not stray, with their `rows` and their `slot` in a week.

        `is_cut` marks the periods of a gap of which only the end is listed.
        """
        known = self.sizes.filter(~self.is_stray(_PERIOD))
        empty = self._spanned(known).unique("period").join(known, "period", "anti").with_columns(rows=0)
        table = pl.concat([known.with_columns(is_cut=False), empty], how="diagonal_relaxed")
        return table.sort("period").with_columns(slot=self._slot)

    def _spanned(self, known: pl.DataFrame) -> pl.DataFrame:
        """The periods from each known one to the next, with repeats. A gap counts only between full ones."""
        full = self.full.filter(self.full.is_in(known["period"].implode()))
        previous = _PERIOD.shift()
        gaps = known.select(
            "period", previous=previous, start=pl.max_horizontal(previous, _PERIOD - self._longest_gap)
        )
        gaps = gaps.filter(pl.col("previous") >= _first(full), _last(full) >= _PERIOD)

        # Within a day, steps of a whole period would slip when the clocks change.
        if self._unit == "m":
            moments = pl.datetime_ranges("start", "period", "1m")
        elif self._unit == "h":
            moments = pl.datetime_ranges("start", "period", "30m")
        else:
            moments = pl.date_ranges("start", "period")
        spanned = gaps.select(period=moments, is_cut=pl.col("start") > pl.col("previous")).explode("period")
        starts = Periods(self.every, known.schema["period"]).starts(spanned["period"])
        return spanned.with_columns(period=starts)

    def is_among_latest(self, period: pl.Expr, count: int) -> pl.Expr:
        """Whether it is among so many latest periods, counting back from the last full one."""
        counted = self.periods.filter(_ROWS > 0, _last(self.full) >= _PERIOD)["period"]
        # A gap just before them was never the latest period, and so was never shown.
        earlier = counted.head(max(len(counted) - count, 0))
        is_later = period > _last(earlier) if len(earlier) else pl.lit(True)
        return is_later & period.is_in(self.periods["period"].implode())

    @property
    def _unit(self) -> str:
        return self.every.lstrip("0123456789")

    @property
    def _length(self) -> timedelta:
        return int(self.every.removesuffix(self._unit)) * _UNITS[self._unit]

    @property
    def _longest_gap(self) -> timedelta:
        return max(min(_LONGEST_GAP_PERIODS * self._length, _CENTURY), _LONGEST_GAP_TIME)

    @property
    def _slot(self) -> pl.Expr:
        """Periods of one slot are alike: all Sundays, or a weekday's hour from three to four."""
        if self._length > _DAY:
            return pl.lit(0)
        if self._unit == "d":
            return _PERIOD.dt.weekday().cast(pl.Int32)
        is_weekend = _PERIOD.dt.weekday() > 5
        return is_weekend.cast(pl.Int32) * 24 + _PERIOD.dt.hour()


def _first(periods: pl.Series) -> pl.Expr:
    """The first period in its own type and time zone, or null if there is none."""
    return pl.lit(periods.head(1)).first()


def _last(periods: pl.Series) -> pl.Expr:
    return _first(periods.tail(1))


@dataclass(frozen=True)
class Arrivals:
    """The periods' rows, compared with the reference's."""

    groups: pl.DataFrame
    reference: pl.DataFrame  # With no `period`.
    # Gives the reference with its periods, which takes another pass. It is empty if it has no dates.
    read_dated: Callable[[], pl.DataFrame]
    is_within: bool  # Whether the reference is some of the same rows.
    new_models: Collection[int]  # The series of the models that the reference lacks.
    every: str
    chance: float  # Of a false alert from one test of one group.

    @cached_property
    def calendar(self) -> Calendar:
        return Calendar.of(self.groups, self.every)

    def lacks(self, *, allows_unscored: bool) -> pl.DataFrame:
        """The `LACK` of each series and period that has one. Of several, the first here counts."""
        findings = [self._gaps(), self._gone(), self._new(), self._undated(), self._strays()]
        if not allows_unscored:
            findings.append(self._unscored())
        lacks = pl.concat(
            [finding.select("series", "period", LACK) for finding in findings], how="vertical_relaxed"
        )
        return lacks.group_by("series", "period", maintain_order=True).agg(pl.col(LACK).first())

    @cached_property
    def reference_periods(self) -> pl.Series:
        """The periods whose rows are all in the reference."""
        if not self.is_within:
            return self.groups["period"].clear()
        reference_sizes = Calendar.of(self._dated_reference, self.every).sizes
        return reference_sizes.join(self.calendar.sizes, ["period", "rows"])["period"].sort()

    @cached_property
    def _dated_reference(self) -> pl.DataFrame:
        return self.read_dated()

    @cached_property
    def _history(self) -> pl.DataFrame:
        """The reference's own groups, which show what is ordinary."""
        if self.is_within:  # A period that is only partly in the reference shows nothing.
            return self._dated_reference.filter(_PERIOD.is_in(self.reference_periods.implode()))
        return self._dated_reference

    @cached_property
    def _history_calendar(self) -> Calendar:
        return Calendar.of(self._history, self.every)

    def _no_lacks(self) -> pl.DataFrame:
        return self.groups.clear().with_columns(pl.lit(None, pl.String).alias(LACK))

    # Rows that did not come

    def _gaps(self) -> pl.DataFrame:
        """Periods that are empty, or nearly so, in all series."""
        calendar = self.calendar
        cells = _cells_of_all_series(calendar).head(-1)  # The last period may still be filling.
        if cells.filter(THIN * calendar.usual_rows > _ROWS).is_empty():
            return self._no_lacks()

        rate = min(calendar.usual_rows, cells["rows"].to_numpy().mean())
        usual = pl.DataFrame(
            {"series": [_ALL_SERIES], "total": [rate * len(cells)], "exposed": [float(len(cells))]}
        )
        history = _cells_of_all_series(self._history_calendar)
        if self.is_within:  # A period between two of the reference's is empty only if the table's is too.
            history = history.filter((_ROWS > 0) | ~_PERIOD.is_in(calendar.sizes["period"].implode()))
        unusual = self._unusual(cells, usual, history)

        # Each series that had begun by then lacks its rows.
        beginnings = self.groups.group_by("series").agg(beginning=_PERIOD.min())
        gaps = unusual.drop("series").join(beginnings, how="cross").filter(pl.col("beginning") < _PERIOD)
        return _with_shortfalls(gaps.with_columns(expected=calendar.usual_rows), " in the whole table")

    def _gone(self) -> pl.DataFrame:
        """Series that are absent from a period in which the others came."""
        rows_of_others = (_ROWS.sum() - _ROWS).cast(pl.Float64)
        all_usual = self.reference.select("series", total=_ROWS.cast(pl.Float64), exposed=rows_of_others)
        all_usual = all_usual.filter(pl.col("exposed") > 0)
        series_at_once = max(_CELLS_AT_ONCE // max(len(self.calendar.periods), 1), 1)

        unusual = []
        for usual in all_usual.iter_slices(series_at_once):
            cells = _cells_by_series(self.calendar, self.groups, usual, from_first=self.is_within)
            # The reference's history takes another pass, so it is read only if something looks missing.
            if _with_expected(cells, usual.with_columns(lowest=1), cells.clear())["is_lacking"].any():
                history = _cells_by_series(self._history_calendar, self._history, usual, from_first=True)
                unusual.append(self._unusual(cells, usual, history))
        return _with_shortfalls(pl.concat(unusual)) if unusual else self._no_lacks()

    def _unusual(self, cells: pl.DataFrame, usual: pl.DataFrame, history: pl.DataFrame) -> pl.DataFrame:
        """The cells that end a run of lacking ones which neither chance nor the reference's runs explain."""
        from scipy.special import betainc

        history = history.filter(~pl.col("is_cut"))
        usual = _with_lowest_share(usual, history)
        past = _with_expected(history, usual, history)
        longest_runs = _in_runs(past).group_by("series").agg(longest=pl.max("length"))
        habits = past.group_by("series", "slot").agg(seen=pl.len(), lacked=pl.col("is_lacking").sum())

        cells = _in_runs(_with_expected(cells, usual, history).filter(~self._is_ordinary))
        cells = cells.join(longest_runs, "series", "left", maintain_order="left")
        cells = cells.join(habits, ["series", "slot"], "left", maintain_order="left")

        # Each time that a slot which has lacked its rows before lacks them again, that gets likelier.
        again = pl.int_range(pl.len()).over("series", "run", "slot")
        habit = pl.when(pl.col("lacked") > 0).then((pl.col("lacked") + again) / (pl.col("seen") + again))
        cells = cells.with_columns(habit=habit.fill_null(0))
        run = ["series", "run"]
        cells = cells.with_columns(
            pl.col("habit").cum_prod().over(run),
            came=_ROWS.cum_sum().over(run),
            share=pl.col("exposed") / (pl.col("exposed") + pl.col("exposure").cum_sum().over(run)),
        )

        # The negative binomial allows for the noise in the reference's own rate.
        total, came, share = cells["total", "came", "share"].cast(pl.Float64).to_numpy().T
        is_rare = pl.Series(betainc(total, came + 1, share) < self.chance)
        # One week's outage in the reference does not make a month's ordinary.
        is_unseen = (pl.col("habit") < self.chance) | (pl.col("length") > 2 * pl.col("longest") + 1)
        return cells.filter(is_rare, is_unseen, pl.col("expected") > 0)

    @property
    def _is_ordinary(self) -> pl.Expr:
        """The reference's own periods, and a long gap after them: a test set may be much older."""
        reference = self.reference_periods
        if reference.is_empty():
            return pl.lit(False)
        periods = self.calendar.periods
        ordinary = periods.filter(
            _PERIOD.is_between(_first(reference), _last(reference)),
            _PERIOD.is_in(reference.implode()) | (_ROWS == 0),
        )
        gap_after = periods.filter(_last(reference) < _PERIOD).filter(_ROWS.cum_sum() == 0)
        if len(gap_after) > len(ordinary):
            ordinary = pl.concat([ordinary, gap_after])
        return _PERIOD.is_in(ordinary["period"].implode())

    # Rows that came, and cannot be judged

    def _new(self) -> pl.DataFrame:
        """Series that the reference lacks, with more rows than it could have missed by chance."""
        known = self.reference.filter(pl.col("unscored") < _ROWS)
        new = self.groups.join(known, "series", "anti").sort("period", nulls_last=True)
        period_sizes = self.groups.group_by("period").agg(exposure=_ROWS.sum())
        new = new.join(period_sizes, "period", "left", nulls_equal=True, maintain_order="left")

        def chance_of_missing(rows: pl.Expr, exposure: pl.Expr) -> pl.Expr:
            return (exposure / (exposure + self.reference["rows"].sum())) ** rows

        exposure = pl.col("exposure")
        in_period = chance_of_missing(_ROWS, exposure)
        so_far = chance_of_missing(_ROWS.cum_sum().over("series"), exposure.cum_sum().over("series"))
        is_rare = pl.min_horizontal(in_period, so_far) < self.chance
        is_new_model = pl.col("series").is_in(list(self.new_models))
        lack = pl.lit("the reference has no such rows, so nothing is compared")
        return new.filter(is_rare | is_new_model).with_columns(lack.alias(LACK))

    def _unscored(self) -> pl.DataFrame:
        """Groups in which more rows have no score than in the reference."""
        in_reference = self.reference.select("series", total="rows", lacked="unscored")
        groups = self.groups.filter(pl.col("unscored") > 0).join(in_reference, "series", "left")
        groups = groups.with_columns(pl.col("total", "lacked").fill_null(0))
        is_unusual = self._is_above_reference(groups, "unscored")
        if self.reference["unscored"].sum() == 0:
            unscored = pl.col("unscored")
            is_unusual |= (unscored / _ROWS > MOST_UNSCORED) & (unscored >= _FEWEST_UNSCORED)
        groups = groups.filter(is_unusual)
        texts = [
            f"{count:,} of {plural(rows, 'row')} {'has' if count == 1 else 'have'} no score"
            for count, rows in groups["unscored", "rows"].rows()
        ]
        return groups.with_columns(pl.Series(LACK, texts, pl.String))

    def _undated(self) -> pl.DataFrame:
        """Series with rows that have no date, unless the reference has as many."""
        undated = self.groups.filter(_PERIOD.is_null())
        if undated.is_empty():
            return self._no_lacks()
        in_reference = self._dated_reference.group_by("series").agg(
            total=_ROWS.sum(), lacked=_ROWS.filter(_PERIOD.is_null()).sum()
        )
        series_sizes = self.groups.group_by("series").agg(_ROWS.sum())
        undated = undated.select("series", "period", undated="rows").join(series_sizes, "series")
        undated = undated.join(in_reference, "series", "left")
        undated = undated.with_columns(pl.col("total", "lacked").fill_null(0))
        if self._dated_reference["period"].has_nulls():
            undated = undated.filter(self._is_above_reference(undated, "undated"))
        texts = [f"{plural(rows, 'row')} came with no date" for rows in undated["undated"]]
        return undated.with_columns(pl.Series(LACK, texts, pl.String))

    def _strays(self) -> pl.DataFrame:
        """A few stray dates are let be. With many, some period is judged without its rows."""
        strays = self.groups.filter(self.calendar.is_stray(_PERIOD))
        if strays["rows"].sum() < max(THIN * self.calendar.usual_rows, 2):
            return self._no_lacks()
        if len(self.reference_periods) == 1:  # A test set with one date of its own.
            strays = strays.filter(~_PERIOD.is_in(self.reference_periods.implode()))
        return strays.with_columns(pl.lit("the date lies far from all others, and may be wrong").alias(LACK))

    def _is_above_reference(self, groups: pl.DataFrame, name: str) -> pl.Expr:
        """Whether this column's share of the `rows` is well above the reference's `lacked` out of `total`."""
        if groups.is_empty():
            return pl.lit(False)
        from scipy.stats import hypergeom

        count, rows, lacked, total = groups[name, "rows", "lacked", "total"].cast(pl.Int64).to_numpy().T
        is_rare = hypergeom.sf(count - 1, rows + total, count + lacked, rows) < self.chance
        is_large = count / rows * total > _WELL_ABOVE * lacked
        return pl.lit(pl.Series(is_rare & is_large))


# Cells. A cell's `exposure` is what its rows go with: 1 for a whole period, and for a series the rows of the
# other series. A frame of what is `usual` has each series' `total` of rows, and how much it was `exposed`.


def _cells_of_all_series(calendar: Calendar) -> pl.DataFrame:
    """A cell for each period."""
    return calendar.periods.with_columns(series=pl.lit(_ALL_SERIES, pl.Int64), exposure=1.0)


def _cells_by_series(
    calendar: Calendar, groups: pl.DataFrame, series: pl.DataFrame, *, from_first: bool
) -> pl.DataFrame:
    """A cell for each of these series in each period that has rows, or only from its own first one on."""
    periods = calendar.periods.filter(_ROWS > 0).rename({"rows": "exposure"})
    cells = series.select("series").join(periods, how="cross", maintain_order="left_right")
    sizes = groups.select("series", "period", "rows")
    cells = cells.join(sizes, ["series", "period"], "left", maintain_order="left")
    cells = cells.with_columns(_ROWS.fill_null(0))
    cells = cells.with_columns((pl.col("exposure") - _ROWS).cast(pl.Float64))
    return cells.filter(_ROWS.cum_sum().over("series") > 0) if from_first else cells


def _slots(cells: pl.DataFrame) -> pl.DataFrame:
    """For each series and slot: its `periods`, and the `level` of its rows relative to all slots."""
    slots = cells.group_by("series", "slot").agg(pl.sum("rows", "exposure"), periods=pl.len())
    overall = (_ROWS.sum() / pl.col("exposure").sum()).over("series")
    return slots.with_columns(level=(_ROWS / pl.col("exposure") / overall).fill_nan(None))


def _with_expected(cells: pl.DataFrame, usual: pl.DataFrame, history: pl.DataFrame) -> pl.DataFrame:
    """The cells with the rows that are `expected`, and whether each `is_lacking` them.

    `usual` must also have the `lowest` share of its expected rows that is ordinary for each series.
    """
    reference_levels = _slots(history).select("series", "slot", "level")
    # Where the reference has no dates, or no Sunday, the table's own Sundays tell.
    table_levels = _slots(cells).filter(pl.col("periods") > 1).select("series", "slot", table_level="level")
    cells = cells.join(reference_levels, ["series", "slot"], "left", maintain_order="left")
    cells = cells.join(table_levels, ["series", "slot"], "left", maintain_order="left")
    cells = cells.join(usual, "series", maintain_order="left")
    cells = cells.with_columns(pl.col("exposure") * pl.coalesce("level", "table_level", 1).clip(0, 1))

    expected = pl.col("total") / pl.col("exposed") * pl.col("exposure")
    is_thin = THIN * pl.col("lowest") * expected > _ROWS
    # A surge in the other series makes none thin, as far as its own other periods show.
    is_thin_for_itself = (THIN * _ROWS.max().over("series") > _ROWS) | (pl.len().over("series") == 1)
    return cells.with_columns(expected=expected, is_lacking=(is_thin & is_thin_for_itself) | (_ROWS == 0))


def _with_lowest_share(usual: pl.DataFrame, history: pl.DataFrame) -> pl.DataFrame:
    """Where volumes swing in the reference, a period is thin only well below the `lowest` there.

    The very lowest is passed over, since the reference may start within a period.
    """
    cells = _with_expected(history, usual.with_columns(lowest=1), history).filter(_ROWS > 0)
    share = (_ROWS / pl.col("expected")).clip(0, 1)
    lowest = cells.group_by("series").agg(lowest=share.bottom_k(2).max())
    return usual.join(lowest, "series", "left").with_columns(pl.col("lowest").fill_null(1))


def _in_runs(cells: pl.DataFrame) -> pl.DataFrame:
    """The cells that lack their rows, each with the number of its `run` and that run's `length` so far."""
    cells = cells.with_columns(run=(~pl.col("is_lacking")).cum_sum().over("series")).filter("is_lacking")
    return cells.with_columns(length=pl.int_range(1, pl.len() + 1).over("series", "run"))


def _with_shortfalls(cells: pl.DataFrame, place: str = "") -> pl.DataFrame:
    texts = []
    for rows, expected in cells["rows", "expected"].rows():
        came = f"only {plural(rows, 'row')}" if rows else "no rows"
        texts.append(f"{came} came{place}, where about {max(expected, 1):,.0f} were expected")
    return cells.with_columns(pl.Series(LACK, texts, pl.String))
