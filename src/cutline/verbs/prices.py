"""Moved."""

from cutline.verbs.options import refuse_unused_costs as refuse_unused_costs
