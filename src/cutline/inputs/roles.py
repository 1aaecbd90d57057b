"""A user's name or expression becomes a role, checked against the table's columns."""

from dataclasses import replace

import polars as pl

from cutline.errors import ArgumentError
from cutline.expressions import Column, alias_of, column, parse_sql
from cutline.inputs.parts import Kind, Role, Table


def bind_role(table: Table, asked: Column, option: str, kind: Kind) -> Role:
    """A real column of this name, or else an expression. Checked against every schema in the table."""
    return checked_role(table, parse_role(table, asked, option, kind))


def checked_role(table: Table, role: Role) -> Role:
    """The role, if its type suits its use in every part."""
    for part in table.kinds():
        _check_type(role, part.dtype(role), part.name)
    return role


def parse_role(table: Table, asked: Column, option: str, kind: Kind) -> Role:
    """As `bind_role`, but not yet checked."""
    if isinstance(asked, pl.Expr):
        name = asked.meta.output_name(raise_if_undetermined=False) or option.lstrip("-")
        return Role(option, name, name if asked.meta.is_column() else asked, kind)
    if not isinstance(asked, str):
        raise ArgumentError(f"{option} takes a column's name or an expression, not {asked!r}.")
    return Role(option, asked, asked, kind) if table.has(asked) else _sql_role(asked, option, kind)


def _sql_role(text: str, option: str, kind: Kind) -> Role:
    try:
        expr = parse_sql(text, option)
    except ArgumentError:
        if any(sign in text for sign in "=<>()'*/+"):
            raise
        return Role(option, text, text, kind)  # Meant as a name: the error lists the columns that exist.
    alias, inner = alias_of(expr), expr.meta.undo_aliases()
    if inner.meta.is_column():
        return Role(option, alias or inner.meta.output_name(), inner.meta.output_name(), kind)
    return Role(option, alias or text, expr if expr.meta.root_names() else text, kind)


def _check_type(role: Role, dtype: pl.DataType, part: str) -> None:
    if role.kind == "number" and not (dtype.is_numeric() or dtype in (pl.Boolean, pl.Null)):
        needed = f'numbers. If it holds numbers as text, use {role.option} "CAST({role.name} AS DOUBLE)"'
    elif role.kind == "value" and dtype != pl.Boolean:
        needed = "a condition, true or false for each row"
    elif dtype.is_nested() or dtype in (pl.Object, pl.Binary if role.kind == "class" else pl.Object):
        needed = "one plain value for each row"
    else:
        return
    raise ArgumentError(f'{role.option} "{role.name}" is {dtype} in {part}, but must be {needed}.')


def bind_condition(table: Table, asked: Column, option: str) -> Role:
    """A condition on rows, always as an expression."""
    role = parse_role(table, asked, option, "value")
    role = replace(role, source=column(role.source)) if isinstance(role.source, str) else role
    return checked_role(table, role)
