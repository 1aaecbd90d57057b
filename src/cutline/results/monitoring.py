"""Moved."""

from cutline.results.blocks import watched_metrics as watched_metrics
