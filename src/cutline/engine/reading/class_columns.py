"""Moved."""

from cutline.engine.reading.many_classes import ClassColumn as ClassColumn
