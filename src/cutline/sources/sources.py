"""Moved."""

from cutline.sources.opening import Opening as Opening
from cutline.sources.opening import Source as Source
from cutline.sources.opening import open_table as open_table
