"""A verb's result, made ready to draw. Charts see only fields of our own naming, never the user's."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import polars as pl

from cutline.charts.labels import group_label, legible
from cutline.charts.theme import Pen, model_pens, overlaid_pens
from cutline.columns import CELLS, TOTAL_OVER
from cutline.errors import ArgumentError, listing, suggestion
from cutline.expressions import Columns, as_list, column, split_commas
from cutline.metrics.record import Metric, with_metrics
from cutline.metrics.threshold import THRESHOLD_METRICS, priced_catalog
from cutline.results.columns import Result, collected, keys_of
from cutline.wording import key_text

Models: TypeAlias = Sequence[object] | None

MOST_SEGMENTS = 60
SERIES, SEGMENT = "\0series", "\0segment"


@dataclass(frozen=True)
class Table:
    """A result whose rows carry the number of their model's pen, and of their segment."""

    frame: pl.DataFrame
    keys: list[str]
    pens: list[Pen]  # One with no name, where the result has no models.
    segments: list[str]  # Likewise.
    note: str = ""

    @classmethod
    def of(
        cls, result: Result, models: Models, along: str | None = None, *, overlay: bool = False
    ) -> "Table":
        """`along` is a key that runs along an axis, and so makes no segments."""
        frame = drawable(result)
        keys = keys_of(frame)
        series, pens = _models(frame, keys, models)
        names = [name for name in keys if name not in ("model", along)]
        table = cls(frame.with_columns(series.alias(SERIES)), keys, pens, [""])._segmented(names)
        return table._overlaid() if overlay and names else table

    def _overlaid(self) -> "Table":
        """Each model's segment becomes a series of one panel."""
        pair = pl.col(SERIES) * len(self.segments) + pl.col(SEGMENT)
        drawn = self.frame.select(pair.unique().sort()).to_series().to_list()
        every = overlaid_pens(self.pens, self.segments)
        series = pair.replace_strict(drawn, range(len(drawn)), return_dtype=pl.Int64)
        frame = self.frame.with_columns(series.alias(SERIES), pl.lit(0).alias(SEGMENT))
        return replace(self, frame=frame, pens=[every[number] for number in drawn], segments=[""])

    def _segmented(self, names: list[str]) -> "Table":
        if not names:
            return replace(self, frame=self.frame.with_columns(pl.lit(0).alias(SEGMENT)))
        parts = [*names, *([TOTAL_OVER] if TOTAL_OVER in self.frame.columns else [])]
        size = pl.sum_horizontal(CELLS) if self.has(*CELLS) else pl.col("rows") if self.has("rows") else None
        found = self.frame.group_by(map(column, parts), maintain_order=True).agg(
            (pl.len() if size is None else size.sum()).alias(SEGMENT)
        )
        shown = found.filter(pl.col(SEGMENT).rank("ordinal", descending=True) <= MOST_SEGMENTS)
        numbered = shown.drop(SEGMENT).with_row_index(SEGMENT)
        cut = len(shown) < len(found)
        return replace(
            self,
            frame=self.frame.join(
                numbered, list(map(column, parts)), nulls_equal=True, maintain_order="left"
            ),
            segments=[group_label(row, names) for row in shown.iter_rows(named=True)],
            note=f"The largest {len(shown)} of {len(found):,} segments" if cut else "",
        )

    def has(self, *names: str) -> bool:
        return set(names) <= set(self.frame.columns)

    def needs(self, names: Sequence[str], source: str) -> None:
        if absent := [name for name in names if not self.has(name)]:
            raise ArgumentError(f"This chart is drawn from {source}. The frame has no {listing(absent)}.")

    def measures(self) -> list[str]:
        """The columns of figures that are neither keys, counts nor the ends of intervals."""
        others = {*self.keys, *CELLS, "threshold", "rows", "positives", "unlabelled", SERIES, SEGMENT}
        others |= {f"{name}_{end}" for name in self.frame.columns for end in ("low", "high")}
        return [
            name for name, dtype in self.frame.schema.items() if dtype.is_numeric() and name not in others
        ]

    def with_measures(self, asked: Columns | None) -> tuple["Table", list[str]]:
        """The table with these metrics, and their names. Those that it lacks are computed from its counts."""
        pieces = [
            piece
            for item in as_list(self.measures() or None if asked is None else asked)
            for piece in (split_commas(item) if isinstance(item, str) and not self.has(item) else [item])
        ]
        names: list[str] = []
        computed: list[Metric] = []
        for piece in pieces or THRESHOLD_METRICS.defaults:
            if isinstance(piece, str) and self.has(piece):
                names.append(piece)
                continue
            found = priced_catalog({}, by_row=False).resolve(piece) if self.has(*CELLS) else []
            if not found or not all(self.has(*metric.reads()) for metric in found):
                raise ArgumentError(
                    f'The frame has no "{piece}".{suggestion(str(piece), self.measures())} '
                    f"Ask the verb for it with `metrics`. It has: {listing(self.measures()) or 'no metrics'}."
                )
            computed += found
            names += [metric.name for metric in found]
        return replace(self, frame=with_metrics(self.frame, computed)), list(dict.fromkeys(names))

    def points(self, **fields: pl.Expr) -> pl.DataFrame:
        """The series, the segment and these fields."""
        return self.frame.select(series=pl.col(SERIES), segment=pl.col(SEGMENT).cast(pl.Int64), **fields)

    def estimate(self, name: str) -> dict[str, pl.Expr]:
        """The fields of a figure and its interval."""
        sources = {"y": name, "low": f"{name}_low", "high": f"{name}_high"}
        return {
            field: (column(source) if self.has(source) else pl.lit(None)).cast(pl.Float64)
            for field, source in sources.items()
        }


def drawable(result: Result) -> pl.DataFrame:
    if (frame := collected(result, "A chart")).is_empty():
        raise ArgumentError("The frame has no rows to draw.")
    return frame


def _models(frame: pl.DataFrame, keys: list[str], models: Models) -> tuple[pl.Series, list[Pen]]:
    if "model" not in keys:
        return pl.zeros(len(frame), pl.Int64, eager=True), model_pens([""])
    present = frame["model"].unique().to_list()
    # A baseline has no rows of its own in a comparison, but keeps its colour.
    baselines = frame["baseline"].unique().to_list() if "baseline" in set(frame.columns) - set(keys) else []
    names = sorted({key_text(model) for model in present + baselines})
    given = list(dict.fromkeys(map(key_text, models or ())))
    order = given + [name for name in names if name not in given]
    drawn = {key_text(model) for model in present}
    pens = [pen for pen in model_pens(order) if pen.name in drawn]
    numbers = {pen.name: number for number, pen in enumerate(pens)}
    series = frame["model"].replace_strict(
        present, [numbers[key_text(model)] for model in present], return_dtype=pl.Int64
    )
    return series, [pen._replace(name=legible(pen.name)) for pen in pens]


def exact_text(threshold: pl.Expr) -> pl.Expr:
    """Thresholds as text, since JSON has no infinities."""
    return threshold.cast(pl.String).str.strip_suffix(".0")
