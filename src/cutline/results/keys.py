"""Which columns of a result are its keys: the model and the segments, which stand before the figures."""

from typing import TypeAlias

import polars as pl

from cutline.columns import FOLDS, PREDICTED, TOTAL_OVER
from cutline.errors import ArgumentError
from cutline.metrics.classes import class_catalog
from cutline.metrics.curve import curve_catalog
from cutline.metrics.threshold import THRESHOLD_METRICS

Result: TypeAlias = pl.DataFrame | pl.LazyFrame

# Columns that can stand right after the keys, ahead of any metric. A user's key can have such a name too,
# so each of them counts only in a table that also has the column that comes with it.
_AFTER_KEYS = {
    "threshold": "tp",
    "rows": "added_errors",
    "condition": "passed",
    "baseline": "difference",
    "feasible": "rule",
    "bin": "observed_rate",
    "method": "brier_after",
    "count": PREDICTED,
    "metric": "from_mix",
}


def collected(result: Result, function_name: str) -> pl.DataFrame:
    """The table that a user gave to a public function."""
    if not isinstance(result, pl.DataFrame | pl.LazyFrame):
        raise ArgumentError(
            f"{function_name} takes the table that a verb gives, not {type(result).__name__}."
        )
    return result.lazy().collect()


def keys_before(table: pl.DataFrame, first_other: str) -> list[str]:
    """The keys, given the first column that is not one."""
    return [name for name in table.columns[: table.columns.index(first_other)] if name != TOTAL_OVER]


def keys_of(table: pl.DataFrame) -> list[str]:
    """The keys of a table that comes with nothing else, and which the user may have changed or made."""
    for name in table.columns:
        if name in _AFTER_KEYS and _AFTER_KEYS[name] in table.columns:
            return keys_before(table, name)

    first_metric = _first_metric(table)
    if first_metric is None:
        keys = [name for name in table.columns if name != TOTAL_OVER]
    else:
        keys = keys_before(table, first_metric)
    if first_metric == "threshold":
        return keys
    # A float column at their end is a user's own metric, unless it is needed to tell the rows apart.
    while keys and table.schema[keys[-1]].is_float():
        if first_metric and has_repeats(table, [*keys[:-1], "threshold"]):
            break
        keys.pop()
    if keys[-1:] == [FOLDS] and table.schema[FOLDS].is_integer() and not has_repeats(table, keys[:-1]):
        keys.pop()  # The number of folds stands before the first metric.
    return keys


def has_repeats(table: pl.DataFrame, keys: list[str]) -> bool:
    """Whether two rows agree in those of these columns that the table has. A total is a row of its own."""
    names = [name for name in table.columns if name in keys or name == TOTAL_OVER]
    if not names:
        return table.height > 1
    return table[names].is_duplicated().any()


def period_key(table: pl.DataFrame, keys: list[str]) -> str | None:
    """The last key that holds dates or times."""
    return next((key for key in reversed(keys) if table.schema[key] in (pl.Date, pl.Datetime)), None)


def _first_metric(table: pl.DataFrame) -> str | None:
    """The first column of numbers that is named like a metric, a count or the threshold."""
    catalog = curve_catalog({}).joined(THRESHOLD_METRICS)
    for multilabel in (False, True):
        catalog = catalog.joined(class_catalog(catalog, multilabel=multilabel))
    for name, dtype in table.schema.items():
        is_known = name == "threshold" or name in catalog.columns or catalog.find(name.partition("(")[0])
        if is_known and dtype.is_numeric():
            return name
    return None
