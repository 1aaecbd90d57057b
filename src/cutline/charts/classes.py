"""Moved."""

from cutline.charts.matrices import OUTCOMES as OUTCOMES
