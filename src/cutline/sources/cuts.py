"""Moved."""

from cutline.sources.arrays import Bands as Bands
from cutline.sources.arrays import Periods as Periods
