"""Moved."""

from cutline.policies.grids import shortest_between as shortest_between
