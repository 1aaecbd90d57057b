"""Moved."""

from cutline.inputs.roles import AbsentLabelError as AbsentLabelError
from cutline.inputs.roles import has_label as has_label
from cutline.inputs.roles import why_absent as why_absent
