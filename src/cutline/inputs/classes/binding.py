"""Moved."""

from cutline.inputs.class_binding import ManyClasses as ManyClasses
