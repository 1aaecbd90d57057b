"""Moved."""

from cutline.charts.matrices import MOST_NUMBERED as MOST_NUMBERED
