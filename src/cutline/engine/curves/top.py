"""Moved."""

from cutline.engine.curves.cuts import top_cuts as top_cuts
