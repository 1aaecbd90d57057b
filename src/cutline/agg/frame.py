"""`confusion_frame`: a sweep's counts as one plain Polars query."""

import numpy as np
import polars as pl

from cutline.agg.rows import Rows, checked_rule, expression
from cutline.columns import CELLS, working
from cutline.errors import ArgumentError, first_line, listing
from cutline.expressions import Column, Columns, as_list, column
from cutline.policies.grids import Rule, Thresholds, in_precision, parse_grid

_BIN, _POSITIVES, _NEGATIVES, _SOUND, _ALL = map(working, ("bin", "positives", "negatives", "sound", "all"))
_NARROW: dict[pl.DataType, str] = {pl.Float16(): "float16", pl.Float32(): "float32"}


def confusion_frame(
    frame: pl.LazyFrame | pl.DataFrame,
    label: Column = "label",
    score: Column = "score",
    *,
    by: Columns | None = None,
    thresholds: Thresholds = "0:1:0.01",
    weight: Column | None = None,
    rule: Rule = "gt",
) -> pl.LazyFrame:
    """The keys, threshold, tp, fp, fn and tn of a sweep, as one streaming query with no Python in its plan.

    Labels are Boolean or 0/1. A group's counts are null if it has a bad row, as in `cl.agg`.

    Args:
        by: The keys, as in `group_by`. Unlike in the verbs, a column named model is a key only if it is here.
        thresholds: Numbers, or ranges such as "0:1:0.05". The default suits probabilities.

    >>> import polars as pl, cutline as cl
    >>> rows = pl.LazyFrame({"label": [1, 1, 0, 0], "score": [0.9, 0.4, 0.6, 0.1]})
    >>> cl.confusion_frame(rows, thresholds=[0.3, 0.7]).with_columns(cl.metrics.recall()).collect().rows()
    [(0.3, 2, 1, 0, 1, 1.0), (0.7, 1, 0, 1, 2, 0.5)]
    """
    if not isinstance(frame, pl.LazyFrame | pl.DataFrame):
        raise ArgumentError(
            f"confusion_frame takes a Polars frame, not {type(frame).__name__}. cl.sweep reads other sources."
        )
    if not isinstance(grid := parse_grid(thresholds, "thresholds"), tuple):
        raise ArgumentError(
            f'thresholds="{thresholds}" depends on the scores, which confusion_frame does not read first. '
            'Give numbers or a range such as "0:1:0.01", or use cl.sweep.'
        )
    query, rows = frame.lazy(), Rows.of(label, score, weight)
    keys, dtype = _keys(query, by), _score_type(query, rows)
    # Thresholds that differ can be one number in a narrow type.
    rounded = in_precision(grid, np.dtype(_NARROW.get(dtype, "float64")))
    edges, place = np.unique(rounded, return_inverse=True)
    comparable = rows.score if dtype.is_float() else rows.score.cast(pl.Float64)
    # A row's bin is the number of edges at which it is flagged.
    bin = comparable.bin_intervals(pl.Series(edges), labels=False, right_closed=checked_rule(rule) == "gt")
    bin = bin.cast(pl.UInt8, wrap_numerical=True) if len(edges) < 256 else bin  # A narrow key groups faster.
    cell, positive = [*keys.values(), pl.when(rows.is_sound).then(bin).alias(_BIN)], rows.label == 1
    if rows.weight is None:
        counts = query.group_by(cell).agg(pl.len().alias(_ALL), positive.sum().alias(_POSITIVES))
        counts = counts.cast({_ALL: pl.Int64, _POSITIVES: pl.Int64})
        counts = counts.with_columns((pl.col(_ALL) - pl.col(_POSITIVES)).alias(_NEGATIVES))
    else:
        sums = {_POSITIVES: (positive * rows.weight).sum(), _NEGATIVES: (~positive * rows.weight).sum()}
        counts = query.filter(rows.weight.ne_missing(0)).group_by(cell).agg(**sums)
    return _at_each_threshold(counts, list(map(column, keys)), grid, place.tolist())


def _at_each_threshold(
    counts: pl.LazyFrame, keys: list[pl.Expr], grid: tuple[float, ...], edges: list[int]
) -> pl.LazyFrame:
    """Running sums over each group's bins, read off at each threshold's edge. Bad rows are in a null bin."""
    passed = pl.col(_BIN).cast(pl.UInt32).search_sorted(pl.lit(pl.Series(edges, dtype=pl.UInt32)), "right")
    cells = {}
    for name, above, below in ((_POSITIVES, "tp", "fn"), (_NEGATIVES, "fp", "tn")):
        # Each side is summed on its own, since a difference of weights would leave noise in place of 0.
        sizes = pl.col(name).extend_constant(0, 1)
        cells[above] = sizes.cum_sum(reverse=True).gather(passed)
        cells[below] = sizes.shift(fill_value=0).cum_sum().gather(passed)
    return (
        counts.sort(_BIN)
        .group_by(keys or pl.lit(0).alias(_ALL))
        .agg(pl.col(_BIN).is_not_null().all().alias(_SOUND), **cells)
        .sort(keys or _ALL, nulls_last=True)
        .with_columns(threshold=pl.lit(list(grid), pl.List(pl.Float64)))
        .explode("threshold", *CELLS)
        .select(*keys, "threshold", *(pl.when(_SOUND).then(cell) for cell in CELLS))
    )


def _keys(query: pl.LazyFrame, by: Columns | None) -> dict[str, pl.Expr]:
    """By name. A NaN key is null."""
    keys = {}
    for given in as_list(by):
        for name, dtype in _schema(query, "by", key := expression(given, "by")).items():
            if name in ("threshold", *CELLS):
                raise ArgumentError(f'The key "{name}" is named like a result column. Rename it with alias.')
            own = column(name) if key.meta.is_column_selection() else key
            keys[name] = own.fill_nan(None) if dtype.is_float() else own
    return keys


def _score_type(query: pl.LazyFrame, rows: Rows) -> pl.DataType:
    """Also refuses columns that are absent, or of a type that holds no labels or scores."""
    if rows.weight is not None:
        _schema(query, "weight", rows.weight)
    for argument, given, needed in (
        ("label", rows.label, 'Boolean or 0/1. Compare it with the positive class: pl.col("{}") == ...'),
        ("score", rows.score, "one number for each row"),
    ):
        for name, dtype in _schema(query, argument, given).items():
            if not (dtype.is_numeric() or dtype in (pl.Boolean, pl.Null)):
                raise ArgumentError(f'{argument} "{name}" is {dtype}, but must be {needed.format(name)}.')
    return dtype


def _schema(query: pl.LazyFrame, argument: str, given: pl.Expr) -> pl.Schema:
    try:
        return query.select(given).collect_schema()
    except pl.exceptions.PolarsError as error:
        cause = first_line(error).partition("; valid columns")[0]
        raise ArgumentError(
            f"{argument} does not fit the frame: {cause}. It has: {listing(query.collect_schema())}."
        ) from None
