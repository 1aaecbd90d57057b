"""Moved."""

from cutline.metrics.conditions import SUMS as SUMS
from cutline.metrics.conditions import is_on_count as is_on_count
from cutline.metrics.conditions import is_share_of_classes as is_share_of_classes
from cutline.metrics.conditions import is_total as is_total
