"""Moved."""

from cutline.expressions.queries import identifier as identifier
from cutline.expressions.queries import with_calls_quoted as with_calls_quoted
from cutline.expressions.queries import without_alias as without_alias
from cutline.expressions.sql import VERBATIM as VERBATIM
from cutline.expressions.sql import Node as Node
from cutline.expressions.sql import SqlSyntaxError as SqlSyntaxError
from cutline.expressions.sql import parse_tree as parse_tree
from cutline.expressions.sql import polars_sql as polars_sql
