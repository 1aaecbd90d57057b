"""The edges of bands at quantiles, from a first pass over their column."""

import numpy as np
import polars as pl

from cutline.sources.parts import Request, Role
from cutline.spec.binding import Binding
from cutline.spec.segments import Key, banded
from cutline.thresholds.grids import as_printed


def with_edges(key: Key, binding: Binding) -> Key:
    """The key, ready to read."""
    if key.quantiles is None or key.role is None:
        return key
    return banded(key.role, _quantile_edges(binding, key.role, key.quantiles))


def _quantile_edges(binding: Binding, role: Role, count: int) -> tuple[float, ...]:
    """Values that split the rows into equal shares, as nearly as ties allow. No band is empty."""
    request = Request({"value": role} | ({"weight": binding.weight} if binding.weight else {}), binding.where)
    counts = pl.col("weight").cast(pl.Float64) > 0 if binding.weight else pl.lit(True)
    held = []
    for part in binding.table.parts_for(request):
        with part.reading():
            column = part.select(request).filter(counts).select("value").collect().to_series()
        held.append((column if column.dtype.is_float() else column.cast(pl.Float64)).drop_nulls().to_numpy())
    values = np.concatenate(held)
    del held
    values.sort()
    values = values[: np.searchsorted(values, np.nan)]
    if not len(values):
        return ()
    picked = values[(np.arange(1, count) * len(values) + count - 1) // count % len(values)]
    # An edge on the lowest value would part nothing. The next value up sets that large tie apart.
    above_lowest = values[np.searchsorted(values, values[0], side="right") % len(values)]
    edges = np.unique(np.maximum(picked, above_lowest))
    return tuple((as_printed(edges[(edges > values[0]) & np.isfinite(edges)]) + 0.0).tolist())
