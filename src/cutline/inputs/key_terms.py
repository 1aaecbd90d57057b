"""Moved."""

from cutline.inputs.catalogs import ConditionKeys as JobKeys  # MOVED

__all__ = ["JobKeys"]
