"""Moved."""

from cutline.stats.threshold_intervals import interval_columns as review_intervals  # MOVED

__all__ = ["review_intervals"]
