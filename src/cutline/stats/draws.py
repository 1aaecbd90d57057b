"""Moved."""

from cutline.stats.evidence import row_weights as row_weights
from cutline.stats.inference import USUAL_LEVEL as USUAL_LEVEL
from cutline.stats.inference import Level as Level
