"""Moved."""

from cutline.stats.curve_intervals import ChosenMetric as ChosenMetric
