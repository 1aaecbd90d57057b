"""Moved."""

from cutline.engine.reading.scan import FACTOR as FACTOR
