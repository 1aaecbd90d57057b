"""Users' expressions. SQL text and `pl.Expr` both become a `Term`, to which the conventions are applied."""

from collections.abc import Iterable
from typing import TypeAlias

import polars as pl

from cutline.expressions.polars_tree import is_row_by_row as is_row_by_row
from cutline.expressions.polars_tree import term_of
from cutline.expressions.terms import Term

Column: TypeAlias = str | pl.Expr
Columns: TypeAlias = Column | Iterable[Column]


def parse(given: Column, option: str) -> Term:
    """One SQL expression, or a Polars one."""
    if not isinstance(given, str):
        return term_of(given)
    from cutline.expressions.sql import parse_sql  # Loading the parser takes a sixth of a second.

    return parse_sql(given, option)


def is_pattern(name: str) -> bool:
    """Whether `pl.col` would take the name for a wildcard or a regular expression."""
    return name == "*" or (name.startswith("^") and name.endswith("$"))


def column(name: str) -> pl.Expr:
    """The column of exactly this name."""
    return pl.col(f"^{pl.escape_regex(name)}$" if is_pattern(name) else name)


def as_list(values: Columns | None) -> list[Column]:
    """One column or several, as a list."""
    if values is None:
        return []
    return [values] if isinstance(values, str | pl.Expr) else list(values)


def split_commas(text: str) -> list[str]:
    """Split at the commas that stand outside quotes and brackets."""
    pieces = text.split(",")
    if len(pieces) > 1 and not set(text).isdisjoint("'\"`(["):
        from cutline.expressions.syntax import split_list

        pieces = split_list(text)
    return [piece.strip() for piece in pieces if piece.strip()]


def pieces_of(values: Columns | None) -> list[Column]:
    """Names and expressions given one by one, or with commas between them."""
    return [
        piece
        for item in as_list(values)
        for piece in (split_commas(item) if isinstance(item, str) else [item])
    ]
