"""Moved."""

from cutline.engine.curves.sorting import bisect_each as bisect_each
