"""Moved."""

from cutline.sources.notation import Notation as Notation
