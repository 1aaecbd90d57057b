"""`--cost-matrix`: what it costs to predict each class for a case of each class."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from cutline.columns import ACTUAL, PREDICTED
from cutline.errors import ArgumentError, listing
from cutline.metrics.record import Array
from cutline.sources.classes import ClassList
from cutline.sources.results import Saved, saved_table, with_names
from cutline.spelling import spell

Costs: TypeAlias = Saved | Mapping[str, Any]

_COST = "cost"
_UNNAMED = "The cost matrix"
_MOST_CLASSES = 5_000  # The matrix then takes 200 MB.


@dataclass(frozen=True, eq=False)
class CostMatrix:
    costs: Array  # As actual × predicted, in the order of the classes.

    def expected(self, probabilities: Array) -> Array:
        """What each answer is expected to cost. Both are classes × cases."""
        return np.asarray(self.costs.T @ probabilities)


def read_cost_matrix(given: Costs, classes: ClassList) -> CostMatrix:
    """From a row for each pair, or from a square table. A pair that it lacks costs nothing."""
    if len(classes) > _MOST_CLASSES:
        raise ArgumentError(f"{spell('--cost-matrix')} is for up to {_MOST_CLASSES:,} classes.")
    table, origin = _table(given, classes)
    table = with_names(table, (ACTUAL, PREDICTED, _COST))
    pairs = (
        table
        if {ACTUAL, PREDICTED, _COST} <= set(table.columns)
        else _pairs_of_square(table, classes, origin)
    )
    if pairs.is_empty():
        raise ArgumentError(f"{origin} has no costs.")

    actual, predicted = (_places(pairs[side], classes, origin) for side in (ACTUAL, PREDICTED))
    is_repeated = pl.Series(actual * len(classes) + predicted).is_duplicated()
    costs = pairs[_COST].cast(pl.Float64, strict=False)
    for is_bad, fault in ((is_repeated, "twice"), (~costs.is_finite().fill_null(False), "as no number")):
        if is_bad.any():
            pair = pairs.filter(is_bad).row(0, named=True)
            raise ArgumentError(
                f'{origin} gives the cost of predicting "{pair[PREDICTED]}" for "{pair[ACTUAL]}" {fault}.'
            )
    matrix = np.zeros((len(classes), len(classes)))
    matrix[actual, predicted] = costs.to_numpy()
    return CostMatrix(matrix)


def _table(given: Costs, classes: ClassList) -> tuple[pl.DataFrame, str]:
    if isinstance(given, Mapping) and all(isinstance(name, str) for name in given):
        try:
            given = pl.DataFrame(dict(given), strict=False)
        except pl.exceptions.ShapeError:
            raise ArgumentError(f"The columns of {spell('--cost-matrix')} differ in length.") from None
    if not isinstance(given, pl.DataFrame | pl.LazyFrame | str) and not hasattr(given, "__fspath__"):
        raise ArgumentError(
            f"{spell('--cost-matrix')} is a file or a Polars frame, with the columns {ACTUAL}, {PREDICTED} "
            f"and {_COST}, not {type(given).__name__}."
        )
    # A file's columns of numbers come under such plain names.
    by_plain_name = {"_".join(name.casefold().split()): name for name in classes.names}
    error_as_pairs = None
    try:
        table, origin = saved_table(given, _UNNAMED, (), numbers=[_COST])
        if {ACTUAL, PREDICTED} <= {name.casefold() for name in table.columns}:
            return table, origin
    except ArgumentError as error:
        error_as_pairs = error
    try:
        table, origin = saved_table(given, _UNNAMED, (), numbers=by_plain_name)
    except ArgumentError as error:
        raise error_as_pairs or error from None
    if error_as_pairs and any(classes.place(name) < 0 for name in table.columns[1:]):
        raise error_as_pairs  # It is no square table either.
    unknown = [name for name in table.columns if classes.place(name) < 0]
    return table.rename({name: by_plain_name[name] for name in unknown if name in by_plain_name}), origin


def _pairs_of_square(table: pl.DataFrame, classes: ClassList, origin: str) -> pl.DataFrame:
    """The first column names the actual class, unless its heading starts with `predicted`.

    An empty cell is no pair.
    """
    if table.width < 2 or classes.place(table.columns[0]) >= 0 or {ACTUAL, PREDICTED} <= set(table.columns):
        raise ArgumentError(
            f"{origin} needs the columns {ACTUAL}, {PREDICTED} and {_COST}; or a row for each actual class, "
            "which its first column names, and a column for each predicted one. It has: "
            f"{listing(table.columns)}."
        )
    names, *columns = table.cast(pl.String)
    of_rows, of_columns = (
        (PREDICTED, ACTUAL) if names.name.strip().casefold().startswith("pred") else (ACTUAL, PREDICTED)
    )
    pairs = [
        pl.DataFrame({of_rows: names, of_columns: costs.name, _COST: costs}).drop_nulls(_COST)
        for costs in columns
    ]
    return pl.concat(pairs)


def _places(names: pl.Series, classes: ClassList, origin: str) -> Array:
    places = {name: classes.place(name) for name in names.unique(maintain_order=True)}
    unknown = [name for name, place in places.items() if place < 0]
    if unknown:
        raise ArgumentError(
            f'{origin} names the {names.name} class "{unknown[0]}", which is none of: '
            f"{listing(classes.names)}."
        )
    return np.array([places[name] for name in names], np.int64)
