"""Moved."""

from cutline.sources.arrays import to_polars as to_polars
