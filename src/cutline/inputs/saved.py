"""Moved."""

from cutline.inputs.threshold import check_scale as check_scale
from cutline.inputs.threshold import made_for as made_for
