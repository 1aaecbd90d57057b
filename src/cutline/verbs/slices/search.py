"""Moved."""

from cutline.verbs.slices import MIN_ROWS as MIN_ROWS
from cutline.verbs.slices import SliceSearch as SliceSearch
