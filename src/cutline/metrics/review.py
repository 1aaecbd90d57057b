"""Moved."""

from cutline.metrics.threshold import review_catalog as review_catalog
