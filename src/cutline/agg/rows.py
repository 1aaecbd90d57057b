"""Moved."""

from cutline.agg.aggregations import Rows as Rows
from cutline.agg.aggregations import checked_rule as checked_rule
from cutline.agg.aggregations import expression as expression
