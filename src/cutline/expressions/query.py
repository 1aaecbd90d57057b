"""Moved."""

from cutline.expressions.queries import names_in as names_in
from cutline.expressions.sql import query_for_polars as conventional_query

__all__ = ["conventional_query", "names_in"]
