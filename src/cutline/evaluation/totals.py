"""`--totals`: tables by different keys, as one."""

from collections.abc import Mapping

import polars as pl

from cutline.columns import TOTAL_OVER
from cutline.engine.groups import key_order
from cutline.inputs.keys import Keys


def with_total_marks(keys: Keys, tables: Mapping[tuple[str, ...], pl.DataFrame]) -> pl.DataFrame:
    """One table from tables by these of the keys, with each model's totals after its segments."""
    marked = [
        table.with_columns(pl.lit(keys.total_over(names), pl.String).alias(TOTAL_OVER))
        for names, table in tables.items()
    ]
    whole = pl.concat(marked, how="diagonal_relaxed")
    if keys.model is None:
        return whole
    return whole.sort(key_order(whole["model"]), nulls_last=True, maintain_order=True)
