"""Moved."""

from cutline.stats.inference import Rates as Rates
from cutline.stats.inference import gap_ends as gap_ends
