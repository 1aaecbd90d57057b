"""Moved."""

from cutline.sources.notation import MISSING as MISSING
