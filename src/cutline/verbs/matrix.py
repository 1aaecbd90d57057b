"""Moved."""

from cutline.verbs.sweep import matrix as matrix
