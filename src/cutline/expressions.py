"""Users' names, lists and SQL text, as Polars expressions."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import polars as pl

from cutline.errors import ArgumentError, first_line

Column: TypeAlias = str | pl.Expr
Columns: TypeAlias = Column | Iterable[Column]

_TOKENS = re.compile(r"""'[^']*'|"[^"]*"|.""", re.DOTALL)


def is_pattern(name: str) -> bool:
    """Whether `pl.col` would take the name for a wildcard or a regular expression."""
    return name == "*" or (name.startswith("^") and name.endswith("$"))


def column(name: str) -> pl.Expr:
    """The column of exactly this name."""
    return pl.col(f"^{pl.escape_regex(name)}$" if is_pattern(name) else name)


def parse_sql(text: str, option: str) -> pl.Expr:
    """One SQL expression."""
    try:
        expr = pl.sql_expr(text)
    except pl.exceptions.PolarsError as error:
        raise ArgumentError(f'{option} "{text}" is not a SQL expression: {first_line(error)}.') from None
    # SQL reads the mistyped name `fraud flag` as the column `fraud` under another name.
    if alias_of(expr) is not None and not re.search(r"\sas\s", text, re.IGNORECASE):
        raise ArgumentError(f'{option} "{text}" is not a SQL expression. To name a result, use AS.')
    return expr


def quote_f_scores(text: str) -> str:
    """SQL would read the name f0.5 as a column and a number."""
    return re.sub(r'(?<![\w"])((baseline_)?[fF]\d+\.\d+\w*)', r'"\1"', text)


def alias_of(expr: pl.Expr) -> str | None:
    """The name that the expression was given, if any."""
    name = expr.meta.output_name(raise_if_undetermined=False)
    inputs = expr.meta.pop()
    return name if name is not None and len(inputs) == 1 and inputs[0].alias(name).meta.eq(expr) else None


def is_row_by_row(expr: pl.Expr, schema: Mapping[str, Any]) -> bool:
    """Whether each row's result depends on that row alone, given the types of the columns that it names."""
    return expr.meta.is_row_separable(schema=schema) and expr.meta.is_length_preserving(schema=schema)


def as_list(values: Columns | None) -> list[Column]:
    """One column or several, as a list."""
    if values is None:
        return []
    return [values] if isinstance(values, str | pl.Expr) else list(values)


def split_commas(text: str) -> list[str]:
    """Split at the commas that stand outside quotes and brackets."""
    pieces, depth = [""], 0
    for token in _TOKENS.findall(text):
        depth += (token in ("(", "[")) - (token in (")", "]"))
        if token == "," and depth == 0:
            pieces.append("")
        else:
            pieces[-1] += token
    return [piece.strip() for piece in pieces if piece.strip()]
