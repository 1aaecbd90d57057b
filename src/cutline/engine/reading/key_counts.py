"""How many rows each combination of some keys has, whatever else is in them."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from cutline.columns import working
from cutline.engine.counting.counter import grown
from cutline.engine.groups import GroupIndex
from cutline.engine.numbering import encode_key
from cutline.inputs.keys import Key
from cutline.observer import Quiet
from cutline.sources.parts import Request, Table

ROWS = working("rows")


def key_counts(table: Table, keys: Sequence[Key]) -> pl.DataFrame:
    """The keys and `ROWS`, from a pass that reads nothing else."""
    request = Request(
        {f"key{number}": key.role for number, key in enumerate(keys) if key.role}, None, Quiet()
    )
    index = GroupIndex(keys)
    rows = np.zeros(0, np.int64)
    for part in table.parts_for(request):
        with part.reading():
            for chunk in part.chunks(request):
                columns = chunk.load() if chunk.rows else {}
                if columns:
                    codes = [encode_key(columns[name]) for name in request.roles]
                    counts = np.bincount(index.assign(codes, len(columns["key0"])))
                    rows = grown(rows, len(counts))
                    rows[: len(counts)] += counts
    return index.keys().with_columns(pl.Series(ROWS, rows[: len(index)]))
