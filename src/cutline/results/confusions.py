"""Moved."""

from cutline.results.blocks import most_confused as most_confused
