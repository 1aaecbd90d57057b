"""Moved."""

from cutline.stats.inference import Difference as Difference
