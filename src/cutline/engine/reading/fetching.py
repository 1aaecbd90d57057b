"""Fetching a few of the source's own rows, whole, by the positions that a pass gave them."""

import numpy as np
import polars as pl

from cutline.columns import working
from cutline.engine.reading.scan import PART_BITS, POSITION, Scan
from cutline.inputs.bound import BoundPredictions
from cutline.metrics.record import Array
from cutline.observer import Quiet
from cutline.sources.parts import Request, Role, find_column
from cutline.sources.uses import Read

_PLACE = working("place")


def source_schema(predictions: BoundPredictions) -> pl.Schema:
    """Every column, in a type that suits all of the table's parts."""
    whole = predictions.table.whole()
    with whole.reading():
        return whole.typed().collect_schema()


def fetch(predictions: BoundPredictions, positions: Array, schema: pl.Schema) -> pl.DataFrame:
    """A row for each position."""
    parts = predictions.table.parts_for(Scan(predictions, [POSITION]).request())
    wanted, order = np.unique(positions, return_inverse=True)

    def of_part(number: int) -> pl.DataFrame:
        first, end = np.searchsorted(wanted, [number << PART_BITS, (number + 1) << PART_BITS])
        part, places = parts[number], wanted[first:end] - (number << PART_BITS)
        names = {name: own for name in schema if (own := find_column(part.schema, name)) is not None}
        roles = {f"read{k}": Role.of(Read(own, "natural")) for k, own in enumerate(names.values())}
        with part.reading():
            rows = part.select(Request(roles, predictions.where, Quiet())).head(int(places[-1]) + 1)
            rows = rows.with_row_index(_PLACE).filter(
                pl.col(_PLACE).is_in(pl.Series(places).cast(pl.get_index_type()).implode())
            )
            return rows.drop(_PLACE).collect(engine="streaming").rename(dict(zip(roles, names, strict=True)))

    found = map(of_part, np.unique(wanted >> PART_BITS).tolist())
    return pl.concat([schema.to_frame(), *found], how="diagonal_relaxed")[order]
