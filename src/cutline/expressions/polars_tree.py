"""Moved."""

from cutline.expressions.terms import filled as filled
from cutline.expressions.terms import is_row_by_row as is_row_by_row
from cutline.expressions.terms import term_of as term_of
