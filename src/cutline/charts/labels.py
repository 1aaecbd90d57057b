"""Moved."""

from cutline.charts.theme import elided as elided
from cutline.charts.theme import group_label as group_label
from cutline.charts.theme import legible as legible
from cutline.charts.theme import without_isolates as without_isolates
