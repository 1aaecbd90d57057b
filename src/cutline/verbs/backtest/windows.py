"""The rows of each period, and of the window that chooses for it, from one reading of the table."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
import polars as pl

from cutline.columns import BIN, POSITIVE
from cutline.engine.batches import COSTS, IS_UNLABELLED, Batch
from cutline.engine.curves.rows import Rows
from cutline.engine.groups import SEEN, Groups
from cutline.engine.sums import GROUP, POSITIVE_ROWS, UNLABELLED_ROWS, Sums
from cutline.errors import DataError, plural
from cutline.evaluation import fine_counts
from cutline.evaluation.passes import Evaluation
from cutline.expressions.terms import column
from cutline.inputs.delay import time_span
from cutline.inputs.keys import is_within_day
from cutline.metrics.record import Array
from cutline.policies.grids import Rule, upward
from cutline.policies.positions import positions
from cutline.sources.arrays import Periods
from cutline.spelling import spell
from cutline.stored import STORED
from cutline.verbs.backtest.plan import BacktestPlan

MOST_PERIODS = 10_000
_ROWS_AT_ONCE = 1 << 21
_FEW_ROWS = 5  # For each period.
_PART_OF_USUAL = 0.75  # Below this share of its usual rows, a series ran for only a part of a period.


@dataclass(frozen=True)
class Spans:
    """For each of some periods, the steps whose rows serve it. Steps are numbered in order of time."""

    periods: pl.Series  # Their starts, as the result has them.
    first: Array
    end: Array

    def __len__(self) -> int:
        return len(self.periods)

    def __getitem__(self, places: Array | slice) -> "Spans":
        return Spans(self.periods[places], self.first[places], self.end[places])


class History:
    """All the rows, in order of time. Many rows stand as one heavy row for each step, group and bin."""

    def __init__(self, evaluation: Evaluation, plan: BacktestPlan, grid: Array | None = None) -> None:
        """`evaluation` is of `plan.to_read`. Without a `grid`, the table's size decides."""
        self._evaluation = evaluation.root
        self._plan = plan
        self._name = plan.period.name
        rows = _rows_of(self._evaluation, grid)
        self._groups = rows.groups()
        self.grid = rows.grid
        self.steps = self._groups.keys[self._name].drop_nulls().unique().sort()
        if self.steps.is_empty():
            raise DataError(f'No row of {evaluation.predictions.table.name} has a time in "{self._name}".')

        # Rows with no time come last, after every step.
        step_of_group = self._groups.keys[self._name].rank("dense").fill_null(len(self.steps) + 1) - 1
        self._step_of_group = step_of_group.to_numpy()
        data = rows[0 : len(rows)]
        step_of_row = self._step_of_group[data.group]
        order = np.argsort(step_of_row, kind="stable")
        self._data = data[order]
        self._starts = np.searchsorted(step_of_row[order], np.arange(len(self.steps) + 1))

    @property
    def undated_rows(self) -> int:
        undated = self._data[self._starts[-1] :]
        sizes = undated.summand("rows")
        return len(undated) if sizes is None else int(sizes.sum())

    # Time. Clocks change, so periods of days are counted on the local calendar, and shorter ones in UTC.

    def _moments(self, times: pl.Series) -> pl.Series:
        assert self._plan.period.every is not None
        if times.dtype == pl.Datetime and not is_within_day(self._plan.period.every):
            times = times.dt.replace_time_zone(None)
        return times.dt.epoch("us").cast(pl.Datetime("us"))

    def _spans(self, periods: pl.Series, start: pl.Series, end: pl.Series) -> Spans:
        steps = self._moments(self.steps).to_numpy()
        return Spans(periods, *(np.searchsorted(steps, moments.to_numpy()) for moments in (start, end)))

    @cached_property
    def periods(self) -> Spans:
        """Each period that has rows, with its own steps."""
        period = self._plan.period
        assert period.every is not None
        of_step = Periods(period.every, period.dtype).starts(self.steps)
        first = of_step.is_first_distinct().arg_true().to_numpy().astype(np.intp)
        if len(first) > MOST_PERIODS:
            raise DataError(
                f"{len(first):,} periods are more than the limit of {MOST_PERIODS:,} for a backtest. "
                f"Give a longer {spell('--every')}, or keep fewer rows with {spell('--where')}."
            )
        return Spans(of_step[first], first, np.append(first[1:], len(of_step)))

    @cached_property
    def _window_ends(self) -> tuple[pl.Series, pl.Series]:
        delay = self._plan.predictions.delay
        end = self._moments(self.periods.periods)
        if delay is not None:
            end = end.dt.offset_by(f"-{delay.length}")
        if self._plan.window is None:
            return self._moments(self.steps).gather([0] * len(end)), end
        return end.dt.offset_by(f"-{self._plan.window}"), end

    @property
    def windows(self) -> Spans:
        """Each period, with the steps that choose for it."""
        return self._spans(self.periods.periods, *self._window_ends)

    @cached_property
    def _edges(self) -> Array:
        """The starts of all periods, with rows or without, and the end of the last."""
        every = self._plan.period.every
        assert every is not None
        bounds = self._moments(self.periods.periods.gather([0, -1]))
        return pl.datetime_range(bounds[0], bounds.dt.offset_by(every)[1], every, eager=True).to_numpy()

    def _in_periods(self, moments: Array) -> Array:
        """How many periods, and what part of one, lie before each moment."""
        edges = self._edges.astype(np.int64)
        return np.asarray(np.interp(moments.astype(np.int64), edges, np.arange(len(edges))))

    @cached_property
    def _window_places(self) -> Array:
        """Each window's start and end, in periods. The time before the first row is no part of one."""
        start, end = (moments.to_numpy() for moments in self._window_ends)
        return self._in_periods(np.array([np.maximum(start, self._first_moment()), end]))

    @property
    def window_lengths(self) -> Array:
        """Each window in periods."""
        start, end = self._window_places
        return np.asarray(np.round(end - start, 9))

    def running_lengths(self, keys: pl.DataFrame) -> Array:
        """For groups of the `windows`: the same, less the periods in which their series was not running.

        A model may start late, and a shop may close on Sundays. Those periods have no part of a budget. Each
        group has two lengths, of which the second leaves out the periods with no labels too.
        """
        series = np.broadcast_to(positions(keys, self._budgeted[0].keys), len(keys)).astype(np.int64)
        places = self._window_places[:, positions(keys, self.periods.periods.to_frame()).astype(np.intp)]
        part, whole = np.modf(places)
        cell = series * len(self._edges) + whole.astype(np.int64)
        lengths = []
        for cells in self._running:
            running = (cells["series"] * len(self._edges) + cells["period"]).to_numpy()
            before = np.append(0, cells["share"].cum_sum())
            until_start, until_end = (before[np.searchsorted(running, cell + step)] for step in (0, 1))
            start, end = until_start + part * (until_end - until_start)
            lengths.append(end - start)
        return np.round(np.column_stack(lengths), 9)

    @cached_property
    def _budgeted(self) -> tuple[Groups, Array]:
        """The series that have a budget of their own, and each group's number among them."""
        keys = self._plan.predictions.keys
        names = keys.model_names if self._plan.ties_segments else keys.names
        return self._groups.merged([name for name in names if name != self._name])

    @cached_property
    def _running(self) -> list[pl.DataFrame]:
        """The `_shares_of_periods`, by all rows and by the labelled ones."""
        every = self._plan.period.every
        assert every is not None
        merged, series = self._budgeted
        period_of_step = self._in_periods(self._moments(self.steps).to_numpy()).astype(np.int64)
        period = np.append(period_of_step, -1)[self._step_of_group]
        labelled = np.bincount(self._data.group, self._data.summand("rows"), len(self._groups))
        shares = []
        for rows in (self._groups.sizes(labelled)[SEEN], labelled):
            cells = pl.DataFrame({"series": series.astype(np.int64), "period": period, "rows": rows})
            cells = cells.filter(pl.col("period") >= 0, pl.col("rows") > 0)
            shares.append(_shares_of_periods(cells, len(merged), has_parts=not _is_a_day_or_less(every)))
        return shares

    def _first_moment(self) -> np.datetime64:
        """The start of the first step or, where a step has many days, of the first day with rows."""
        first_step = self._moments(self.steps).to_numpy()[0]
        predictions = self._evaluation.predictions
        step = self._plan.step
        assert step.role is not None and step.every is not None
        if _is_a_day_or_less(step.every):
            return first_step
        earliest, _ = time_span(predictions.table, step.role.uncut, predictions.where)
        zone = getattr(predictions.table.parts[0].dtype(step.role.uncut), "time_zone", None)
        local = pl.Series([earliest]).dt.replace_time_zone("UTC").dt.convert_time_zone(zone or "UTC")
        return max(first_step, self._moments(local.dt.date()).to_numpy()[0])

    # Rows

    def blocks(self, spans: Spans, kinds: Array) -> Iterator[slice]:
        """Runs of periods that are of one kind, and whose rows are few enough to be searched together."""
        sizes = self._starts[spans.end] - self._starts[spans.first]
        if self.grid is not None:
            sizes = np.minimum(sizes, len(self._cells[1]))
        start = 0
        for place in range(1, len(spans) + 1):
            is_last = place == len(spans)
            if is_last or kinds[place] != kinds[start] or sizes[start : place + 1].sum() > _ROWS_AT_ONCE:
                yield slice(start, place)
                start = place

    def has_rows(self, spans: Spans) -> Array:
        return np.asarray(self._starts[spans.end] > self._starts[spans.first])

    def evaluation(self, spans: Spans) -> Evaluation:
        """By the result's keys, with the rows of these spans in their periods."""
        predictions = self._evaluation.predictions.quietly()
        segments = [self._plan.period if key.name == self._name else key for key in predictions.keys.segments]
        by_period = Evaluation(predictions.with_keys(segments=tuple(segments)), self._evaluation.policy)
        whole = by_period.of_rows(self._rows_in(spans), all_rows=cache(lambda: self._with_unlabelled(spans)))
        return whole.by(self._plan.predictions.keys.names) if self._plan.predictions.keys.hidden else whole

    def _with_unlabelled(self, spans: Spans) -> Evaluation:
        return self._of_all_rows.evaluation(spans).root

    @cached_property
    def _of_all_rows(self) -> "History":
        """For loads, from a second reading. It has the same groups, and so the same steps."""
        grid = None if self.grid is None else np.array(self.grid)
        return History(self._evaluation.all_rows(), self._plan, grid)

    def _rows_in(self, spans: Spans) -> Rows:
        steps = self._step_of_group
        members = [
            np.flatnonzero((first <= steps) & (steps < end))
            for first, end in zip(spans.first, spans.end, strict=True)
        ]
        period_of_member = np.repeat(np.arange(len(spans)), list(map(len, members)))
        frame = self._groups.frame[np.concatenate(members)]
        frame = frame.with_columns(spans.periods.gather(period_of_member).alias(self._name))
        groups, parents = Groups(frame, self._groups.modelled).merged(self._groups.names)

        series_of_group = self._series_of_group
        batches = []
        for place, first, end in zip(range(len(spans)), spans.first, spans.end, strict=True):
            group_of_series = np.zeros(series_of_group.max() + 1, np.int32)
            group_of_series[series_of_group[members[place]]] = parents[period_of_member == place]
            rows = self._rows_between(self._starts[first], self._starts[end])
            batches.append(replace(rows, group=group_of_series[series_of_group[rows.group]]))
        return Rows(Batch.joined(batches), groups)

    @cached_property
    def _series_of_group(self) -> Array:
        """A series has all the keys but the time."""
        return self._groups.merged([name for name in self._groups.names if name != self._name])[1]

    def _rows_between(self, start: int, end: int) -> Batch:
        """Heavy rows that differ only in their step are added up."""
        rows = self._data[start:end]
        if self.grid is None:
            return rows
        cell_of_row, examples = self._cells
        cell = cell_of_row[start:end]
        filled = np.flatnonzero(np.bincount(cell))

        def added_up(values: Array) -> Array:
            return np.bincount(cell, values)[filled].astype(values.dtype)

        assert rows.weight is not None
        sums = {name: added_up(values) for name, values in rows.extras.items() if name.startswith(STORED)}
        return replace(examples[filled], weight=added_up(rows.weight)).with_extras(**sums)

    @cached_property
    def _cells(self) -> tuple[Array, Batch]:
        """The number of each heavy row's series, score and label; and one row of each number."""
        data = self._data
        parts = {"series": self._series_of_group[data.group], "score": data.score, POSITIVE: data.positive}
        if IS_UNLABELLED in data.extras:
            parts[IS_UNLABELLED] = data.extras[IS_UNLABELLED]
        rows = pl.DataFrame(parts).with_row_index("row")
        first_row = rows.select(pl.col("row").min().over(map(column, parts))).to_series().to_numpy()
        is_first = first_row == np.arange(len(data))
        return (np.cumsum(is_first) - 1)[first_row], data[np.flatnonzero(is_first)]


def _is_a_day_or_less(every: str) -> bool:
    return is_within_day(every) or every == "1d"


def _shares_of_periods(cells: pl.DataFrame, series_count: int, *, has_parts: bool) -> pl.DataFrame:
    """From the `rows` by `series` and `period`, the `share` of each period for which each series ran.

    A series of few rows lacks some periods by chance, so it counts as running whenever any does.
    """
    cells = cells.group_by("series", "period").agg(pl.sum("rows")).sort("series", "period")

    # Only its rows tell how much of a period a series ran, if it started or resumed in that.
    has_resumed = pl.col("period").diff().over("series").fill_null(pl.col("period") + 1) > 1
    share = pl.col("rows") / pl.median("rows").over("series")
    cells = cells.with_columns(
        share=pl.when(has_resumed & has_parts, share < _PART_OF_USUAL).then(share).otherwise(1.0),
        is_rare=pl.mean("rows").over("series") < _FEW_ROWS,
    )
    common = cells.filter(~pl.col("is_rare")).select("series", "period", "share")
    rare = pl.DataFrame({"series": np.setdiff1d(np.arange(series_count), common["series"])})
    rare = rare.join(cells.select(pl.col("period").unique(), share=1.0), how="cross")
    return pl.concat([common, rare]).sort("series", "period")


def _rows_of(evaluation: Evaluation, grid: Array | None) -> Rows:
    """The rows themselves if they are few or are stored counts, and otherwise heavy rows on a fine grid."""
    predictions = evaluation.predictions
    if predictions.stored is not None:
        predictions.observer.note("From stored counts, the thresholds are the best ones on their grid.")
        return evaluation.rows()
    if predictions.missing == "estimate":  # Bins would lose what each label stands for.
        return evaluation.rows()
    if grid is None and (evaluation.held_rows() or fine_counts.is_known_to_be_small(evaluation)):
        return evaluation.rows()

    summands = ["rows", "weight", "weight_squared"] if predictions.weighted else ["rows"]
    if predictions.costs:
        summands += COSTS
    if grid is None:
        sums, grid = fine_counts.count_on_fitted_grid(evaluation, summands)
    else:
        sums = fine_counts.count_finely(evaluation, grid, summands)

    reading = predictions.observer.reading
    assert reading is not None
    rows = reading.rows // len(predictions.scores)
    if fine_counts.are_few(rows) and not predictions.keeps_unlabelled:
        return evaluation.rows()
    predictions.observer.note(
        f"On {plural(rows, 'row')}, the thresholds are the best of {len(grid) - 2:,} fine steps, and not "
        "of all scores. The figures at those thresholds are exact."
    )
    return _heavy_rows(sums, grid, predictions.rule)


def _heavy_rows(sums: Sums, grid: Array, rule: Rule) -> Rows:
    """One row for each cell, at the edge of its bin, as stored counts are read."""
    bins = sums.codes(BIN)
    kind = sums.codes(POSITIVE)
    totals = {STORED + name: sums.frame[name].to_numpy() for name in sums.spec.summands}
    weight = totals.pop(STORED + "weight", totals[STORED + "rows"])
    extras = {
        STORED + "weight_squared": totals[STORED + "rows"],
        **totals,
        IS_UNLABELLED: kind == UNLABELLED_ROWS,
    }
    score = grid[bins - 1 if upward(rule) == "ge" else bins]
    data = Batch(sums.codes(GROUP), kind == POSITIVE_ROWS, score, weight, extras, tuple(grid.tolist()))
    return Rows(data, sums.groups)
