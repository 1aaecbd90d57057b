"""Moved."""

from cutline.reporting.numbers import sides as sides
