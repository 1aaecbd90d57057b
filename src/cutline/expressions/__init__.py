"""Users' columns and expressions. SQL text and `pl.Expr` both become a `Term`.

`sql.py` and `queries.py` load sqlglot, which takes a sixth of a second, so they are imported on demand.
"""

from collections.abc import Iterable, Mapping
from typing import NoReturn, TypeAlias

import polars as pl

from cutline.errors import HOW_TO_PRICE, ArgumentError, shortened
from cutline.expressions.terms import Term, term_of

Column: TypeAlias = str | pl.Expr
Columns: TypeAlias = Column | Iterable[Column]


def parse(given: Column, option: str) -> Term:
    """One SQL or Polars expression. An error names the option that it was given to."""
    if isinstance(given, pl.Expr):
        return term_of(given)
    if not isinstance(given, str):
        refuse_as_column(given)
    from cutline.expressions.sql import term_of_sql

    return term_of_sql(given, option)


def as_list(values: Columns | None) -> list[Column]:
    """One column or several, as a list."""
    if values is None:
        return []
    if isinstance(values, str | pl.Expr):
        return [values]
    if callable(values) or isinstance(values, Mapping) or not isinstance(values, Iterable):
        refuse_as_column(values)
    return list(values)


def refuse_as_column(given: object) -> NoReturn:
    """For what is neither a name, SQL nor a `pl.Expr`."""
    if callable(given) and (name := getattr(given, "__name__", None)):
        raise ArgumentError(f'{name} is a function. Name the metric, as in "{name}", or call it: {name}().')
    if hasattr(given, "get_n_splits"):
        raise ArgumentError(
            f"{type(given).__name__} splits the training rows, and the predictions are made already. Give "
            "the column that holds each row's fold."
        )
    advice = f" {HOW_TO_PRICE}" if isinstance(given, Mapping) else ""
    raise ArgumentError(f"Give a name, SQL or a Polars expression, not {shortened(repr(given))}.{advice}")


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
