"""Writing small tables, and the confusion counts that the tests of input compare."""

from pathlib import Path

import polars as pl

import cutline as cl

ONE = pl.DataFrame({"label": [1], "score": [0.9]})


def cells(source, at=0.5, **options):
    """A row of keys, tp, fp, fn and tn for each group."""
    table = cl.sweep(source, thresholds=[at], **options).collect()
    keys = table.columns.index("threshold")
    return [row[:keys] + row[keys + 1 : keys + 5] for row in table.rows()]


def put(name, content=ONE):
    """Write bytes, or a frame as Parquet."""
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, bytes):
        Path(name).write_bytes(content)
    else:
        content.write_parquet(name)
