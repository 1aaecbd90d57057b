"""Moved."""

from cutline.expressions.arithmetic import alternatives as alternatives
from cutline.expressions.arithmetic import with_excuses_first as with_excuses_first
