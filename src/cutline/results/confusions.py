"""What a full confusion matrix says."""

import polars as pl

from cutline.columns import ACTUAL, PREDICTED
from cutline.metrics.record import ratio

SHARE = ratio(pl.col("count"), pl.col("count").sum().over(ACTUAL))  # Of the actual class, in one group.


def most_confused(pairs: pl.DataFrame) -> pl.DataFrame:
    """One group's errors, the commonest first, each with its `share` of the actual class."""
    errors = pairs.with_columns(share=SHARE).filter(pl.col(ACTUAL) != pl.col(PREDICTED), pl.col("count") > 0)
    return errors.sort("count", "share", descending=True, maintain_order=True)
