"""Moved."""

from cutline.stats.inference import benjamini_hochberg as benjamini_hochberg
from cutline.stats.inference import holm as holm
