"""Moved."""

from cutline.metrics.classes import or_worst as or_worst
