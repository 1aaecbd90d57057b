"""Moved."""

from cutline.inputs.class_columns import flag_for as flag_for
from cutline.inputs.class_columns import values_in as values_in
