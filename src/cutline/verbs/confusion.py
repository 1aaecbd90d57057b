"""Moved."""

from cutline.verbs.sweep import confusion as confusion
from cutline.verbs.sweep import pair_columns as pair_columns
