"""A user's name or expression becomes a role, checked against the table's columns."""

from dataclasses import replace

import polars as pl

from cutline.errors import ArgumentError
from cutline.expressions import Column, Columns, as_list, parse
from cutline.expressions.terms import COLUMN, Term
from cutline.sources.labels import late_columns
from cutline.sources.parts import Kind, Role, Table, find_column


def bind_role(table: Table, asked: Column, option: str, kind: Kind) -> Role:
    """A real column of this name, or else an expression. Checked against every schema in the table."""
    return checked_role(table, parse_role(table, asked, option, kind))


def checked_role(table: Table, role: Role) -> Role:
    """The role, if its type suits its use in every part."""
    for part in table.one_per_schema:
        _check_type(role, part.dtype(role), part.name)
    return role


def parse_role(table: Table, asked: Column, option: str, kind: Kind) -> Role:
    """As `bind_role`, but not yet checked."""
    if isinstance(asked, pl.Expr):
        name = asked.meta.output_name(raise_if_undetermined=False) or option.lstrip("-")
        source = name if asked.meta.is_column() else parse(asked, option)
        return Role(option, name, source, kind, typed=str(asked))
    if not isinstance(asked, str):
        raise ArgumentError(f"{option} takes a column's name or an expression, not {asked!r}.")
    return Role(option, asked, asked, kind) if table.has(asked) else _sql_role(asked, option, kind)


def from_labels(table: Table, role: Role) -> Role:
    """Where the labels' table and the predictions share a name, only the label takes the former's column."""
    here = {there: name for name, there in late_columns(table).items()}

    def renamed(name: str) -> str:
        return here.get(find_column(here, name) or "", name)

    source = renamed(role.source) if isinstance(role.source, str) else role.source.renamed(renamed)
    return replace(role, source=source)


def _sql_role(text: str, option: str, kind: Kind) -> Role:
    try:
        term = parse(text, option)
    except ArgumentError:
        if any(sign in text for sign in "=<>()'*/+["):
            raise
        return Role(option, text, text, kind)  # Meant as a name: the error lists the columns that exist.
    if term.bare.operator == COLUMN:
        return Role(option, term.alias or term.bare.value, term.bare.value, kind)
    if not term.columns:
        remedy = " To weigh all rows alike, leave it out." if option == "--weight" else ""
        raise ArgumentError(f'{option} "{text}" is a constant, and must name a column.{remedy}')
    return Role(option, term.alias or text, term.bare, kind, typed=text)


def _check_type(role: Role, dtype: pl.DataType, part: str) -> None:
    if role.kind == "number" and dtype.is_nested():
        needed = f'one number for each row. Pick it, as in {role.option} "{_number_in(role.name, dtype)}"'
    elif role.kind == "number" and not (dtype.is_numeric() or dtype in (pl.Boolean, pl.Null)):
        needed = f'numbers. If it holds numbers as text, use {role.option} "CAST({role.name} AS DOUBLE)"'
    elif role.kind == "value" and dtype != pl.Boolean:
        needed = "a condition, true or false for each row"
    elif dtype.is_nested() or dtype in (pl.Object, pl.Binary if role.kind == "class" else pl.Object):
        needed = "one plain value for each row"
    else:
        return
    raise ArgumentError(f'{role.option} "{role.name}" is {dtype} in {part}, but must be {needed}.')


def _number_in(path: str, dtype: object) -> str:
    """A path into a nested column: the last field with fractions in it, and the second class's item."""
    if isinstance(dtype, pl.List | pl.Array):
        first, second = (_number_in(f"{path}[{item}]", dtype.inner) for item in (1, 2))
        named = [
            f for f in getattr(dtype.inner, "fields", ()) if f.dtype == pl.String or f.dtype.is_integer()
        ]
        if not named:
            return second
        # Items that name their class are mostly sorted by score, so a class has no fixed place.
        positive = "'POSITIVE'" if named[0].dtype == pl.String else "1"
        return f"CASE WHEN {path}[1].{named[0].name} = {positive} THEN {first} ELSE {second} END"
    if isinstance(dtype, pl.Struct) and dtype.fields:
        field = max(reversed(dtype.fields), key=lambda field: "Float" in str(field.dtype))
        return _number_in(f"{path}.{field.name}", field.dtype)
    return path


def bind_condition(table: Table, asked: Columns | None, option: str) -> Role | None:
    """Conditions on rows, as one expression that joins them by AND."""
    roles = [parse_role(table, item, option, "value") for item in as_list(asked)]
    roles = [
        replace(r, source=Term.column(r.source), typed=r.name) if isinstance(r.source, str) else r
        for r in roles
    ]
    return all_of([checked_role(table, role) for role in roles])


def all_of(conditions: list[Role]) -> Role | None:
    """The condition that holds where all of these do."""
    if len(conditions) < 2:
        return next(iter(conditions), None)
    name = " AND ".join(f"({role.name})" for role in conditions)
    terms = tuple(role.source for role in conditions if isinstance(role.source, Term))
    return Role(conditions[0].option, name, Term("AND", terms), "value", typed=name)
