"""Moved."""

from cutline.inputs.class_columns import PLACE as PLACE
from cutline.inputs.class_columns import is_class_pattern as is_class_pattern
