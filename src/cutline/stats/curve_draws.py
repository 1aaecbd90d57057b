"""Moved."""

from cutline.stats.curve_intervals import GROUPS_AT_ONCE as GROUPS_AT_ONCE
from cutline.stats.curve_intervals import CurveDraws as CurveDraws
from cutline.stats.resampling import Deviations as Deviations
