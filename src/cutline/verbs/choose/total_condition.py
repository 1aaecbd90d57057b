"""Moved."""

from cutline.verbs.choose.goal import TotalCondition as TotalCondition
