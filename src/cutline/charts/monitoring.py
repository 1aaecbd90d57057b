"""Moved."""

from cutline.charts.trends import DASHES as DASHES
