"""Which verb made a table, and which of its columns are keys."""

from typing import TypeAlias

import polars as pl

from cutline.columns import ACTUAL, PREDICTED, SCORE_SHIFT, TOTAL_OVER
from cutline.errors import ArgumentError
from cutline.metrics.classes import class_catalog
from cutline.metrics.curve import curve_catalog
from cutline.metrics.threshold import THRESHOLD_METRICS

Result: TypeAlias = pl.DataFrame | pl.LazyFrame

# The columns by which a verb's result is known. The first of them comes right after its keys.
_SIGNS = {
    "check": ("condition", "passed"),
    "monitor": ("rows", SCORE_SHIFT, "alert"),
    "compare": ("baseline", "difference"),
    "choose": ("feasible", "rule"),
    "calibration": ("bin", "observed_rate"),
    "recalibrate": ("method", "brier_after"),
    "slices": ("rows", "added_errors"),
    "fairness": ("threshold", "groups"),
    "sweep": ("tp",),
    "confusion": (ACTUAL, PREDICTED, "count"),
}


def collected(result: Result, taker: str) -> pl.DataFrame:
    if not isinstance(result, pl.DataFrame | pl.LazyFrame):
        raise ArgumentError(f"{taker} takes the table that a verb gives, not {type(result).__name__}.")
    return result.lazy().collect()


def verb_of(table: pl.DataFrame) -> str | None:
    """`matrix` counts as `sweep`. None for `summary`, and for a table of the user's own."""
    return next((verb for verb, signs in _SIGNS.items() if set(signs) <= set(table.columns)), None)


def keys_of(table: pl.DataFrame) -> list[str]:
    """The model and segment columns, which come before the first figure."""
    if verb := verb_of(table):
        first = _SIGNS[verb][-1 if verb == "confusion" else 0]
        keys = keys_before(table, first)
        return keys[: keys.index("threshold")] if "threshold" in keys else keys
    known = curve_catalog({}).joined(THRESHOLD_METRICS)
    for multilabel in (False, True):
        known = known.joined(class_catalog(known, multilabel=multilabel))
    figures = [
        name
        for name, dtype in table.schema.items()
        if dtype.is_numeric() and (name in known.columns or known.find(name.partition("(")[0]))
    ]
    keys = keys_before(table, figures[0]) if figures else [n for n in table.columns if n != TOTAL_OVER]
    # A float at their end is a user's own metric, unless only it tells the rows apart.
    while keys and table.schema[keys[-1]].is_float():
        others = [*keys[:-1], *{TOTAL_OVER, "threshold"} & set(table.columns)]
        if figures and (table[others].is_duplicated().any() if others else table.height > 1):
            break
        keys.pop()
    return keys


def keys_before(table: pl.DataFrame, first: str) -> list[str]:
    """A result's keys, given the first column that is not one."""
    return [name for name in table.columns[: table.columns.index(first)] if name != TOTAL_OVER]
