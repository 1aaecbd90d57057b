"""Which rows ought to have come in each period, going by the reference, and which did not.

Whatever the reference shows to be ordinary, such as an empty Sunday or a tiny segment, is not missing. Frames
here have a `series`, which numbers a model and segment; a `period`; its `rows`; and how many are `unscored`.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from cutline.errors import plural
from cutline.gate.calendar import THIN, Calendar
from cutline.gate.expected import MOST_UNSCORED
from cutline.gate.judging import LACK

_CELLS_AT_ONCE = 2_000_000
_MORE_UNSCORED = 1.25  # Times the reference's share.
_FEWEST_UNSCORED = 3  # Fewer may be chance, even where the reference has none.
_WHOLE = -1  # In place of a series: all rows together.
_ROWS, _SERIES, _PERIOD = pl.col("rows"), pl.col("series"), pl.col("period")


@dataclass(frozen=True)
class Arrivals:
    """The periods' rows beside the reference's."""

    groups: pl.DataFrame
    reference: pl.DataFrame  # With no `period`.
    # The reference with its periods, which takes another pass. Empty if it has no dates.
    read_dated: Callable[[], pl.DataFrame]
    is_within: bool  # Whether the reference is some of the same rows.
    new_models: Collection[int]  # The series of the models that the reference lacks.
    every: str
    chance: float  # Of a false alert from one test of one group.

    @cached_property
    def calendar(self) -> Calendar:
        return Calendar.of(self.groups, self.every)

    def lacks(self, *, allows_unscored: bool) -> pl.DataFrame:
        """The `LACK` of each series and period that has one."""
        found = [self._gaps(), self._gone(), self._new(), self._undated(), self._strays()]
        if not allows_unscored:
            found.append(self._unscored())
        every = pl.concat([part.select("series", "period", LACK) for part in found], how="vertical_relaxed")
        return every.group_by("series", "period", maintain_order=True).agg(pl.col(LACK).first())

    @cached_property
    def of_reference(self) -> pl.Series:
        """The periods whose rows are all in the reference."""
        if not self.is_within:
            return self.groups["period"].clear()
        shared = Calendar.of(self._dated, self.every).sizes.join(self.calendar.sizes, ["period", "rows"])
        return shared["period"].sort()

    @cached_property
    def _dated(self) -> pl.DataFrame:
        return self.read_dated()

    # Rows that did not come

    def _gaps(self) -> pl.DataFrame:
        """Periods that are empty, or nearly so, in all series. The last one may still be filling."""
        calendar = self.calendar
        cells = _whole(calendar).head(-1)
        if cells.filter(THIN * calendar.usual_rows > _ROWS).is_empty():
            return self._none()
        rate = min(calendar.usual_rows, cells["rows"].to_numpy().mean())
        usual = pl.DataFrame(
            {"series": [_WHOLE], "total": [rate * len(cells)], "exposed": [float(len(cells))]}
        )
        shown = _whole(self._shown[0])
        if self.is_within:  # A period between two of the reference's is empty only if the table's is too.
            shown = shown.filter((_ROWS > 0) | ~_PERIOD.is_in(calendar.sizes["period"].implode()))
        unusual = self._unusual(cells, usual, shown)
        firsts = self.groups.group_by("series").agg(first=_PERIOD.min())
        gaps = unusual.drop("series").join(firsts, how="cross").filter(pl.col("first") < _PERIOD)
        gaps = gaps.with_columns(expected=calendar.usual_rows)
        return gaps.with_columns(_shortfalls(gaps, " in the whole table").alias(LACK))

    def _gone(self) -> pl.DataFrame:
        """Series that are absent from a period in which the others came."""
        rest = (_ROWS.sum() - _ROWS).cast(pl.Float64)
        usual = self.reference.select("series", total=_ROWS.cast(pl.Float64), exposed=rest)
        usual = usual.filter(pl.col("exposed") > 0)
        found, step = [], max(_CELLS_AT_ONCE // max(len(self.calendar.periods), 1), 1)
        for some in usual.iter_slices(step):
            cells = _by_series(self.calendar, self.groups, some, from_first=self.is_within)
            if not self._lacking(cells, some.with_columns(lowest=1), cells.clear())["is_lacking"].any():
                continue
            found.append(self._unusual(cells, some, _by_series(*self._shown, some, from_first=True)))
        if not found:
            return self._none()
        gone = pl.concat(found)
        return gone.with_columns(_shortfalls(gone).alias(LACK))

    @cached_property
    def _shown(self) -> tuple[Calendar, pl.DataFrame]:
        """The reference's own calendar and groups, which show what is ordinary."""
        dated = self._dated
        if self.is_within:  # A period that is in it only in part shows nothing.
            dated = dated.filter(_PERIOD.is_in(self.of_reference.implode()))
        return Calendar.of(dated, self.every), dated

    def _lacking(self, cells: pl.DataFrame, usual: pl.DataFrame, shown: pl.DataFrame) -> pl.DataFrame:
        """The cells with the rows that are `expected`, and whether each `is_lacking` them.

        A cell's `exposure` is what its rows go with: 1 for a period, and for a series the others' rows.
        `usual` has each series' `total` of rows, for which it was `exposed`, and its `lowest` share of those.
        """
        # Where the reference has no dates, or no Sunday, the table's own Sundays tell.
        own = _slots(cells).filter(pl.col("periods") > 1).select("series", "slot", own_level="level")
        slots = _slots(shown).select("series", "slot", "level")
        for other in (slots, own):
            cells = cells.join(other, ["series", "slot"], "left", maintain_order="left")
        exposure = pl.col("exposure") * pl.coalesce("level", "own_level", 1).clip(0, 1)
        cells = cells.join(usual, "series", maintain_order="left").with_columns(exposure)
        # A surge in the other series makes none thin, as far as its own other periods show.
        most = _ROWS.max().over("series")
        expected = pl.col("total") / pl.col("exposed") * pl.col("exposure")
        least = THIN * pl.col("lowest") * expected
        is_thin = (least > _ROWS) & ((THIN * most > _ROWS) | (pl.len().over("series") == 1))
        return cells.with_columns(expected=expected, is_lacking=is_thin | (_ROWS == 0))

    def _unusual(self, cells: pl.DataFrame, usual: pl.DataFrame, shown: pl.DataFrame) -> pl.DataFrame:
        """The cells that end a run of lacking ones which neither chance nor the reference's own explains."""
        from scipy.special import betainc

        shown = shown.filter(~pl.col("is_cut"))
        # Where volumes swing in the reference, a period is thin only well below its lowest. The very lowest
        # is passed over, since the reference may start within a period.
        swings = self._lacking(shown, usual.with_columns(lowest=1), shown).filter(_ROWS > 0)
        shares = (_ROWS / pl.col("expected")).clip(0, 1)
        lowest = swings.group_by("series").agg(lowest=shares.bottom_k(2).max())
        usual = usual.join(lowest, "series", "left").with_columns(pl.col("lowest").fill_null(1))
        before = self._lacking(shown, usual, shown)
        habits = before.group_by("series", "slot").agg(seen=pl.len(), lacked=pl.col("is_lacking").sum())
        longest = _in_runs(before).group_by("series").agg(longest=pl.max("length"))
        cells = _in_runs(self._lacking(cells, usual, shown).filter(~self._is_ordinary))
        cells = cells.join(longest, "series", "left", maintain_order="left")
        cells = cells.join(habits, ["series", "slot"], "left", maintain_order="left")
        # Each time that a slot which has lacked its rows before lacks them again, that gets likelier.
        run, again = ["series", "run"], pl.int_range(pl.len()).over("series", "run", "slot")
        habit = pl.when(pl.col("lacked") > 0).then((pl.col("lacked") + again) / (pl.col("seen") + again))
        cells = cells.with_columns(habit=habit.fill_null(0))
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
        if (own := self.of_reference).is_empty():
            return pl.lit(False)
        table = self.calendar.periods
        first, last = pl.lit(own.head(1)).first(), pl.lit(own.tail(1)).first()
        spanned = table.filter(_PERIOD.is_between(first, last), _PERIOD.is_in(own.implode()) | (_ROWS == 0))
        after = table.filter(last < _PERIOD).filter(_ROWS.cum_sum() == 0)
        periods = pl.concat([spanned, after]) if len(after) > len(spanned) else spanned
        return _PERIOD.is_in(periods["period"].implode())

    # Rows that came, and cannot be judged

    def _new(self) -> pl.DataFrame:
        """Series that the reference lacks, with more rows than it could have missed by chance."""
        known = self.reference.filter(pl.col("unscored") < _ROWS)
        new = self.groups.join(known, "series", "anti").sort("period", nulls_last=True)
        sizes = self.groups.group_by("period").agg(exposure=_ROWS.sum())
        new = new.join(sizes, "period", "left", nulls_equal=True, maintain_order="left")

        def chance(rows: pl.Expr, exposure: pl.Expr) -> pl.Expr:
            return (exposure / (exposure + self.reference["rows"].sum())) ** rows

        so_far = (pl.col(name).cum_sum().over("series") for name in ("rows", "exposure"))
        is_rare = pl.min_horizontal(chance(_ROWS, pl.col("exposure")), chance(*so_far)) < self.chance
        lack = pl.lit("the reference has no such rows, so nothing is compared").alias(LACK)
        return new.filter(is_rare | _SERIES.is_in(list(self.new_models))).with_columns(lack)

    def _unscored(self) -> pl.DataFrame:
        groups = self.groups.filter(pl.col("unscored") > 0)
        before = self.reference.select("series", total="rows", lacked="unscored")
        groups = groups.join(before, "series", "left").with_columns(pl.col("total", "lacked").fill_null(0))
        share = pl.col("unscored") / _ROWS
        is_many = (share > MOST_UNSCORED) & (pl.col("unscored") >= _FEWEST_UNSCORED)
        is_new = is_many & (self.reference["unscored"].sum() == 0)
        groups = groups.filter(is_new | self._is_beyond(groups, "unscored"))
        texts = [
            f"{lacking:,} of {plural(rows, 'row')} {'has' if lacking == 1 else 'have'} no score"
            for lacking, rows in groups["unscored", "rows"].rows()
        ]
        return groups.with_columns(pl.Series(LACK, texts, pl.String))

    def _undated(self) -> pl.DataFrame:
        if (undated := self.groups.filter(_PERIOD.is_null())).is_empty():
            return self._none()
        before = self._dated.group_by("series").agg(
            total=_ROWS.sum(), lacked=_ROWS.filter(_PERIOD.is_null()).sum()
        )
        sizes = self.groups.group_by("series").agg(_ROWS.sum())
        undated = undated.select("series", "period", undated="rows").join(sizes, "series")
        undated = undated.join(before, "series", "left").with_columns(pl.col("total", "lacked").fill_null(0))
        if self._dated["period"].has_nulls():
            undated = undated.filter(self._is_beyond(undated, "undated"))
        texts = [f"{plural(rows, 'row')} came with no date" for rows in undated["undated"]]
        return undated.with_columns(pl.Series(LACK, texts, pl.String))

    def _strays(self) -> pl.DataFrame:
        """A few stray dates are let be. With many, some period is judged without its rows."""
        strays = self.groups.filter(_PERIOD.is_in(self.calendar.strays.implode()))
        if strays["rows"].sum() < max(THIN * self.calendar.usual_rows, 2):
            return self._none()
        if len(self.of_reference) == 1:  # A test set with one date of its own.
            strays = strays.filter(~_PERIOD.is_in(self.of_reference.implode()))
        return strays.with_columns(pl.lit("the date lies far from all others, and may be wrong").alias(LACK))

    def _is_beyond(self, groups: pl.DataFrame, name: str) -> pl.Expr:
        """Whether this share of the `rows` is well above the reference's: `lacked` out of `total`."""
        if groups.is_empty():
            return pl.lit(False)
        from scipy.stats import hypergeom

        now, rows, lacked, total = groups[name, "rows", "lacked", "total"].cast(pl.Int64).to_numpy().T
        is_rare = hypergeom.sf(now - 1, rows + total, now + lacked, rows) < self.chance
        return pl.lit(pl.Series(is_rare & (now / rows * total > _MORE_UNSCORED * lacked)))

    def _none(self) -> pl.DataFrame:
        return self.groups.clear().with_columns(pl.lit(None, pl.String).alias(LACK))


def _in_runs(cells: pl.DataFrame) -> pl.DataFrame:
    """The cells that lack their rows, each with the number of its `run` and that run's `length` so far."""
    cells = cells.with_columns(run=(~pl.col("is_lacking")).cum_sum().over("series")).filter("is_lacking")
    return cells.with_columns(length=pl.int_range(1, pl.len() + 1).over("series", "run"))


def _shortfalls(cells: pl.DataFrame, place: str = "") -> pl.Series:
    texts = []
    for rows, expected in cells["rows", "expected"].rows():
        came = f"only {plural(rows, 'row')}" if rows else "no rows"
        texts.append(f"{came} came{place}, where about {max(expected, 1):,.0f} were expected")
    return pl.Series(texts, dtype=pl.String)


def _whole(calendar: Calendar) -> pl.DataFrame:
    """A cell for each period."""
    return calendar.periods.with_columns(series=pl.lit(_WHOLE, pl.Int64), exposure=1.0)


def _by_series(
    calendar: Calendar, groups: pl.DataFrame, series: pl.DataFrame, *, from_first: bool
) -> pl.DataFrame:
    """A cell for each of these series in each period that has rows, or only from its own first one on."""
    periods = calendar.periods.filter(_ROWS > 0).rename({"rows": "exposure"})
    cells = series[["series"]].join(periods, how="cross", maintain_order="left_right")
    cells = cells.join(
        groups["series", "period", "rows"], ["series", "period"], "left", maintain_order="left"
    )
    cells = cells.with_columns(_ROWS.fill_null(0))
    cells = cells.with_columns((pl.col("exposure") - _ROWS).cast(pl.Float64))
    return cells.filter(_ROWS.cum_sum().over("series") > 0) if from_first else cells


def _slots(cells: pl.DataFrame) -> pl.DataFrame:
    """For each series and slot: its `periods`, and the `level` of its rows beside those of all slots."""
    slots = cells.group_by("series", "slot").agg(pl.sum("rows", "exposure"), periods=pl.len())
    overall = (_ROWS.sum() / pl.col("exposure").sum()).over("series")
    return slots.with_columns(level=(_ROWS / pl.col("exposure") / overall).fill_nan(None))
