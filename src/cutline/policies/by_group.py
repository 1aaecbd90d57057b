"""Moved."""

from cutline.policies.policy import PERIOD_LENGTH as PERIOD_LENGTH
from cutline.policies.policy import SCORE_COLUMN as SCORE_COLUMN
from cutline.policies.policy import ByGroup as ByGroup
