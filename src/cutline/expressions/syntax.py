"""Moved."""

from cutline.expressions.queries import identifier as identifier
from cutline.expressions.queries import with_calls_quoted as with_calls_quoted
from cutline.expressions.queries import without_alias as without_alias
