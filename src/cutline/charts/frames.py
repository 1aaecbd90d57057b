"""A result, made ready to draw. The charts' fields have names of our own, and never a user's."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import polars as pl

from cutline.charts.theme import Pen, group_label, legible, model_pens, overlaid_pens
from cutline.columns import CELLS, ENDS, FOLDS, SPREAD, TOTAL_OVER, UNLABELLED
from cutline.errors import ArgumentError, listing, suggestion
from cutline.expressions import Column, Columns, as_list, split_commas
from cutline.expressions.terms import column
from cutline.metrics.classes import class_catalog
from cutline.metrics.curve import curve_catalog
from cutline.metrics.record import Metric, with_metrics
from cutline.metrics.threshold import THRESHOLD_METRICS, priced_catalog
from cutline.wording import key_text

Result: TypeAlias = pl.DataFrame | pl.LazyFrame
Models: TypeAlias = Sequence[object] | None

MOST_SEGMENTS = 60
SERIES = "\0series"  # The number of each row's pen.
SEGMENT = "\0segment"  # The number of its segment.
_SIZE = "\0size"


def drawable(result: Result, *, needs: Sequence[str] = (), source: str = "") -> pl.DataFrame:
    """The collected result. It must have rows, and the columns that the chart `needs` from its `source`."""
    if not isinstance(result, pl.DataFrame | pl.LazyFrame):
        raise ArgumentError(f"A chart takes the table that a verb gives, not {type(result).__name__}.")
    frame = result.lazy().collect()
    if frame.is_empty():
        raise ArgumentError("The frame has no rows to draw.")
    absent = [name for name in needs if name not in frame.columns]
    if absent:
        raise ArgumentError(
            f"This chart is drawn from the result of {source}. The frame has no {listing(absent)}."
        )
    return frame


def key_columns(frame: pl.DataFrame, first_figure: str = "tp") -> list[str]:
    """The model and segment columns. They come before the threshold and the figures.

    Args:
        first_figure: The column with which the chart's figures begin. In a frame that lacks it, they begin
            with the first metric.
    """
    keys = _before(frame.columns, first_figure) if first_figure in frame.columns else _before_metrics(frame)
    keys = _before(keys, "threshold")
    if any(name + SPREAD in frame.columns for name in frame.columns):
        keys = _before(keys, FOLDS)
    # These two figures can stand ahead of the threshold, but a user's key can have the same name.
    for name in ("feasible", "rows"):
        if name in keys and _tell_rows_apart(frame, _before(keys, name)):
            keys = _before(keys, name)
    return keys


def _before(columns: list[str], end: str | None) -> list[str]:
    """The columns before `end`, or all if it is not among them. `TOTAL_OVER` is never a key."""
    if end is not None and end in columns:
        columns = columns[: columns.index(end)]
    return [name for name in columns if name != TOTAL_OVER]


def _before_metrics(frame: pl.DataFrame) -> list[str]:
    catalog = curve_catalog({}).joined(THRESHOLD_METRICS)
    for multilabel in (False, True):
        catalog = catalog.joined(class_catalog(catalog, multilabel=multilabel))
    numeric = [name for name, dtype in frame.schema.items() if dtype.is_numeric()]
    first_metric = next((name for name in numeric if catalog.find(name.partition("(")[0])), None)

    keys = _before(frame.columns, first_metric)
    # A float column at their end is a user's own metric, unless it is needed to tell the rows apart.
    while keys and frame.schema[keys[-1]].is_float():
        if first_metric and not _tell_rows_apart(frame, keys[:-1]):
            break
        keys.pop()
    return keys


def _tell_rows_apart(frame: pl.DataFrame, keys: Sequence[str]) -> bool:
    """Whether no two rows have the same keys and threshold."""
    names = [name for name in frame.columns if name in (*keys, TOTAL_OVER, "threshold")]
    if not names:
        return frame.height == 1
    return not frame[names].is_duplicated().any()


@dataclass(frozen=True)
class ChartData:
    """A result with the columns `SERIES` and `SEGMENT`, and what their numbers stand for."""

    frame: pl.DataFrame
    keys: list[str]
    pens: list[Pen]  # One with no name, if the result has no models.
    segments: list[str]  # Likewise.
    note: str = ""  # Says so, if some segments are left out.

    @classmethod
    def of(
        cls,
        frame: pl.DataFrame,
        models: Models,
        *,
        first_figure: str = "tp",
        along: str | None = None,
        size: pl.Expr | None = None,
        overlay: bool = False,
    ) -> "ChartData":
        """Number a frame's models and segments.

        Args:
            first_figure: As for `key_columns`.
            along: A key that runs along an axis, and so makes no segments.
            size: Each row's weight, by which the largest segments are picked. Default: its counts or `rows`.
            overlay: Draw the segments as series of one panel.
        """
        keys = key_columns(frame, first_figure)
        series, pens = _number_models(frame, keys, models)
        frame = frame.with_columns(series.alias(SERIES))
        segment_keys = [name for name in keys if name not in ("model", along)]
        if not segment_keys:
            return cls(frame.with_columns(pl.lit(0).alias(SEGMENT)), keys, pens, [""])

        frame, segments, note = _number_segments(frame, segment_keys, size)
        data = cls(frame, keys, pens, segments, note)
        return data._overlaid() if overlay else data

    def _overlaid(self) -> "ChartData":
        """Each pair of a model and a segment becomes a series of one panel."""
        pair = pl.col(SERIES) * len(self.segments) + pl.col(SEGMENT)
        pairs = self.frame.select(pair.unique().sort()).to_series().to_list()
        pens = overlaid_pens(self.pens, self.segments)
        series = pair.replace_strict(pairs, range(len(pairs)), return_dtype=pl.Int64)
        frame = self.frame.with_columns(series.alias(SERIES), pl.lit(0).alias(SEGMENT))
        return replace(self, frame=frame, pens=[pens[number] for number in pairs], segments=[""])

    @property
    def series_names(self) -> list[str]:
        return [pen.name for pen in self.pens]

    def has(self, *names: str) -> bool:
        return set(names) <= set(self.frame.columns)

    def has_duplicates(self, *others: pl.Expr) -> bool:
        """Whether two rows have the same model and segment, and the same values of these expressions."""
        return self.frame.select(pl.struct(SERIES, SEGMENT, *others).is_duplicated().any()).item()

    @property
    def is_over_folds(self) -> bool:
        return any(self.has(name + SPREAD) for name in self.frame.columns)

    def measures(self) -> list[str]:
        """The numeric columns that are neither keys, counts nor the ends of intervals."""
        others = {*self.keys, *CELLS, "threshold", "rows", "positives", UNLABELLED, SERIES, SEGMENT}
        others |= {name + end for name in self.frame.columns for end in (*ENDS, SPREAD)}
        if self.is_over_folds:
            others.add(FOLDS)
        return [
            name for name, dtype in self.frame.schema.items() if dtype.is_numeric() and name not in others
        ]

    def with_measures(self, metrics: Columns | None) -> tuple["ChartData", list[str]]:
        """The data with these metrics, and their names. Those that it lacks are computed from its counts."""
        pieces: list[Column] = []
        for given in self.measures() if metrics is None else as_list(metrics):
            if isinstance(given, str) and not self.has(given):
                pieces += split_commas(given)
            else:
                pieces.append(given)

        names: list[str] = []
        computed: list[Metric] = []
        for piece in pieces or THRESHOLD_METRICS.defaults:
            if isinstance(piece, str) and self.has(piece):
                names.append(piece)
            else:
                from_counts = self._from_counts(piece)
                computed += from_counts
                names += [metric.name for metric in from_counts]
        return replace(self, frame=with_metrics(self.frame, computed)), list(dict.fromkeys(names))

    def _from_counts(self, piece: Column) -> list[Metric]:
        if self.has(*CELLS):
            metrics = priced_catalog({}, by_row=False).resolve(piece)
            if metrics and all(self.has(*metric.reads()) for metric in metrics):
                return metrics
        measures = self.measures()
        raise ArgumentError(
            f'The frame has no "{piece}".{suggestion(str(piece), measures)} '
            f"Ask the verb for it with `metrics`. It has: {listing(measures) or 'no metrics'}."
        )

    def points(self, **fields: pl.Expr) -> pl.DataFrame:
        """The fields `series` and `segment`, and these."""
        return self.frame.select(series=pl.col(SERIES), segment=pl.col(SEGMENT).cast(pl.Int64), **fields)

    def estimate(self, name: str) -> dict[str, pl.Expr]:
        """The fields `y`, `low` and `high` of a figure and its interval. Those that it lacks are null.

        Over folds, it is one standard deviation either way.
        """
        if self.has(name, name + SPREAD):
            mean = column(name).cast(pl.Float64)
            return {"y": mean, "low": mean - column(name + SPREAD), "high": mean + column(name + SPREAD)}
        fields = {}
        for field, source in (("y", name), ("low", f"{name}_low"), ("high", f"{name}_high")):
            value = column(source) if self.has(source) else pl.lit(None)
            fields[field] = value.cast(pl.Float64)
        return fields


def _number_models(frame: pl.DataFrame, keys: list[str], models: Models) -> tuple[pl.Series, list[Pen]]:
    """The number of each row's pen, and the pens. Colours go first to `models`, and then by sorted name."""
    if "model" not in keys:
        return pl.zeros(len(frame), pl.Int64, eager=True), model_pens([""])
    values = frame["model"].unique().to_list()
    names = [key_text(value) for value in values]

    coloured = set(names)
    if "baseline" in frame.columns and "baseline" not in keys:
        # A baseline has no rows of its own in a comparison, but keeps its colour.
        coloured.update(key_text(value) for value in frame["baseline"].unique())
    order = dict.fromkeys([*map(key_text, models or ()), *sorted(coloured)])
    drawn = set(names)
    pens = [pen for pen in model_pens(list(order)) if pen.name in drawn]

    numbers = {pen.name: number for number, pen in enumerate(pens)}
    series = frame["model"].replace_strict(values, [numbers[name] for name in names], return_dtype=pl.Int64)
    return series, [pen._replace(name=legible(pen.name)) for pen in pens]


def _number_segments(
    frame: pl.DataFrame, keys: list[str], size: pl.Expr | None
) -> tuple[pl.DataFrame, list[str], str]:
    """The rows of the largest segments with their numbers, those segments' labels, and any note."""
    total: pl.Expr | None
    if size is not None:
        total = size.sum()
    elif set(CELLS) <= set(frame.columns):
        total = pl.sum_horizontal(CELLS).sum()
    elif "rows" in frame.columns:
        total = pl.col("rows").sum()
    else:
        total = None

    by = [column(name) for name in (*keys, TOTAL_OVER) if name in frame.columns]
    segments = frame.group_by(by, maintain_order=True).agg(
        (pl.lit(0) if total is None else total).alias(_SIZE)
    )
    shown = segments.filter(pl.col(_SIZE).rank("ordinal", descending=True) <= MOST_SEGMENTS).drop(_SIZE)
    frame = frame.join(shown.with_row_index(SEGMENT), by, nulls_equal=True, maintain_order="left")
    labels = [group_label(row, keys) for row in shown.iter_rows(named=True)]
    note = ""
    if len(shown) < len(segments):
        note = f"The {'first' if total is None else 'largest'} {len(shown)} of {len(segments):,} segments"
        note += ". Add the metric rows to get the largest" if total is None else ""
    return frame, labels, note


def exact_text(threshold: pl.Expr) -> pl.Expr:
    """Thresholds as text, since JSON has no infinities."""
    return threshold.cast(pl.String).str.strip_suffix(".0")
