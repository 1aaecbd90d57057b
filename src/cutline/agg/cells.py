"""Moved."""

from cutline.agg.aggregations import confusion_counts as confusion_counts
