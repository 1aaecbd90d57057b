"""A step in Python inside a lazy query."""

from collections.abc import Callable, Iterator

import polars as pl
from polars.io.plugins import register_io_source

from cutline.expressions import column


def in_batches(
    frame: pl.LazyFrame, step: Callable[[pl.DataFrame], pl.DataFrame], schema: pl.Schema, size: int
) -> pl.LazyFrame:
    """The frame after a step that sees `size` rows at a time, and may run queries of its own.

    `map_batches` would get a scan's own small batches, whose calls then cost more than their rows.
    """

    def batches(
        columns: list[str] | None, condition: pl.Expr | None, most: int | None, _: int | None
    ) -> Iterator[pl.DataFrame]:
        for batch in frame.collect_batches(chunk_size=size):
            rows = step(batch).slice(0, most)
            most = None if most is None else most - rows.height
            rows = rows if condition is None else rows.filter(condition)
            yield rows.select(map(column, columns or schema))
            if most == 0:
                return

    return register_io_source(batches, schema=schema)
