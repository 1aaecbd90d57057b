"""Moved."""

from cutline.engine.curves.cuts import count_by_quantile as count_by_quantile
