"""Moved."""

from cutline.policies.positions import joined_by as joined_by
from cutline.policies.positions import positions as positions
