"""Moved."""

from cutline.results.blocks import baselines_of as baselines_of
