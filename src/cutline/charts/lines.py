"""Moved."""

from cutline.charts.layout import Lines as Lines
from cutline.charts.layout import threshold_axis as threshold_axis
