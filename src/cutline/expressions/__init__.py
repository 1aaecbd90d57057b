"""Users' columns and expressions. SQL text and `pl.Expr` both become a `Term`.

`sql.py` and `queries.py` load sqlglot, which takes a sixth of a second, so they are imported on demand.
"""

from collections.abc import Iterable
from typing import TypeAlias

import polars as pl

from cutline.expressions.terms import Term, term_of

Column: TypeAlias = str | pl.Expr
Columns: TypeAlias = Column | Iterable[Column]


def parse(given: Column, option: str) -> Term:
    """One SQL or Polars expression. An error names the option that it was given to."""
    if not isinstance(given, str):
        return term_of(given)
    from cutline.expressions.sql import term_of_sql

    return term_of_sql(given, option)


def as_list(values: Columns | None) -> list[Column]:
    """One column or several, as a list."""
    if values is None:
        return []
    return [values] if isinstance(values, str | pl.Expr) else list(values)


def split_commas(text: str) -> list[str]:
    """Split at the commas that stand outside quotes and brackets."""
    if "," in text and any(character in text for character in "'\"`(["):
        from cutline.expressions.queries import split_list

        pieces = split_list(text)
    else:
        pieces = text.split(",")
    return [piece.strip() for piece in pieces if piece.strip()]


def pieces_of(values: Columns | None) -> list[Column]:
    """Names and expressions given one by one, or with commas between them."""
    pieces: list[Column] = []
    for value in as_list(values):
        if isinstance(value, str):
            pieces.extend(split_commas(value))
        else:
            pieces.append(value)
    return pieces
