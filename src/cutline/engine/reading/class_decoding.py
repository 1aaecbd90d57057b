"""Moved."""

from cutline.engine.reading.many_classes import CASES as CASES
