"""Moved."""

from cutline.engine.curves.cuts import count_points as count_points
from cutline.engine.curves.cuts import every_score as every_score
