"""A user's name or expression becomes a role, checked against the table's columns."""

from dataclasses import replace
from typing import Any

import polars as pl

from cutline.columns import NO_LABEL_COLUMN
from cutline.errors import ArgumentError, listing
from cutline.expressions import Column, Columns, as_list, parse, refuse_as_column, split_commas
from cutline.expressions.terms import COLUMN, Term
from cutline.sources.labels import late_columns
from cutline.sources.parts import Part, Table
from cutline.sources.roles import Kind, Role, find_column, namesakes
from cutline.spelling import spell, spell_quoted

_USUAL_LABEL = "label"


def bind_role(table: Table, column: Column, option: str, kind: Kind) -> Role:
    """A real column of this name, or else an expression. Checked against every schema in the table."""
    return checked_role(table, parse_role(table, column, option, kind))


def parse_role(table: Table, column: Column, option: str, kind: Kind) -> Role:
    """As `bind_role`, but not yet checked."""
    if isinstance(column, pl.Expr):
        name = column.meta.output_name(raise_if_undetermined=False) or option.lstrip("-")
        source = name if column.meta.is_column() else parse(column, option)
        return Role(option, name, source, kind, typed=str(column))
    if not isinstance(column, str):
        if hasattr(column, "get_n_splits"):
            refuse_as_column(column)
        raise ArgumentError(f"{spell(option)} takes a column's name or an expression, not {column!r}.")
    if table.has(column):
        return Role(option, column, column, kind)
    return _sql_role(column, option, kind)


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
        raise ArgumentError(f"{spell_quoted(option, text)} is a constant, and must name a column.{remedy}")
    return Role(option, term.alias or text, term.bare, kind, typed=text)


def selected_columns(table: Table, columns: Columns | None) -> list[Column]:
    """With a selector, or `pl.col("a", "b")`, as the names that it picks."""
    picked: list[Column] = []
    for given in as_list(columns):
        if isinstance(given, pl.Expr) and given.meta.has_multiple_outputs():
            if not given.meta.is_column_selection():
                raise ArgumentError("An expression must give one column. Select them first, or give a list.")
            schema = table.whole().schema
            names = pl.LazyFrame(schema=schema).select(given).collect_schema().names()
            if not names:
                raise ArgumentError(f"The selector picks none of the columns: {listing(schema, most=40)}.")
            picked += names
        else:
            picked.append(given)
    return picked


def split_columns(table: Table, columns: Columns | None) -> list[Column]:
    """Columns that were given one by one, or with commas between them."""
    pieces: list[Column] = []
    for column in selected_columns(table, columns):
        if isinstance(column, str) and not table.has(column):
            pieces += split_commas(column)
        else:
            pieces.append(column)
    return pieces


# Types


def checked_role(table: Table, role: Role) -> Role:
    """The role, if its type suits its use in every part."""
    for part in table.one_per_schema:
        dtype = part.dtype(role)
        need = _unmet_need(role, dtype)
        if need is not None:
            raise ArgumentError(
                f"{spell_quoted(role.option, role.name)} is {dtype} in {part.name}, but must be {need}."
            )
    return role


def _unmet_need(role: Role, dtype: pl.DataType) -> str | None:
    """What the role's values must be, if this type is not that."""
    if role.kind == "number" and dtype.is_nested():
        example = spell_quoted(role.option, _path_to_number(role.name, dtype))
        return f"one number for each row. Pick it, as in {example}"
    if role.kind == "number" and not (dtype.is_numeric() or dtype in (pl.Boolean, pl.Null)):
        example = spell_quoted(role.option, f"CAST({role.name} AS DOUBLE)")
        return f"numbers. If it holds numbers as text, use {example}"
    if role.kind == "value" and dtype != pl.Boolean:
        return "a condition, true or false for each row"
    if dtype.is_nested() or dtype == pl.Object or (role.kind == "class" and dtype == pl.Binary):
        return "one plain value for each row"
    return None


def _path_to_number(path: str, dtype: object) -> str:
    """A path into a nested column: the last field with fractions in it, and the second class's item."""
    if isinstance(dtype, pl.Struct) and dtype.fields:
        fractional = [field for field in dtype.fields if holds_floats(field.dtype)]
        field = (fractional or dtype.fields)[-1]
        return _path_to_number(f"{path}.{field.name}", field.dtype)
    if not isinstance(dtype, pl.List | pl.Array):
        return path
    first = _path_to_number(f"{path}[1]", dtype.inner)
    second = _path_to_number(f"{path}[2]", dtype.inner)
    fields = dtype.inner.fields if isinstance(dtype.inner, pl.Struct) else []
    class_fields = [field for field in fields if field.dtype == pl.String or field.dtype.is_integer()]
    if not class_fields:
        return second
    # Items that name their class are mostly sorted by score, so a class has no fixed place.
    positive = "'POSITIVE'" if class_fields[0].dtype == pl.String else "1"
    return f"CASE WHEN {path}[1].{class_fields[0].name} = {positive} THEN {first} ELSE {second} END"


def holds_floats(dtype: Any) -> bool:
    """Whether the type is a floating-point one, or has one inside."""
    if isinstance(dtype, pl.Struct):
        return any(holds_floats(field.dtype) for field in dtype.fields)
    if isinstance(dtype, pl.Map):
        return holds_floats(dtype.value)
    if isinstance(dtype, pl.List | pl.Array):
        return holds_floats(dtype.inner)
    return bool(dtype.is_float())


# Conditions


def bind_condition(table: Table, conditions: Columns | None, option: str) -> Role | None:
    """Conditions on rows, as one expression that joins them by AND."""
    roles = []
    for condition in as_list(conditions):
        role = parse_role(table, condition, option, "value")
        if isinstance(role.source, str):
            role = replace(role, source=Term.column(role.source), typed=role.name)
        roles.append(role)
    return all_of([checked_role(table, role) for role in roles])


def all_of(conditions: list[Role]) -> Role | None:
    """The condition that holds where all of these do."""
    if not conditions:
        return None
    if len(conditions) == 1:
        return conditions[0]
    name = " AND ".join(f"({role.name})" for role in conditions)
    terms = tuple(role.source for role in conditions if isinstance(role.source, Term))
    return Role(conditions[0].option, name, Term("AND", terms), "value", typed=name)


# The label. Its column may not have come yet, though only `count`, `sql` and `monitor` take such files.


class AbsentLabelError(ArgumentError):
    """No file has the column that `--label` names."""


def bind_label(table: Table, column: Column) -> Role:
    """Checked against the files that have it."""
    label = label_role(table, column)
    return checked_role(labelled_parts(table, label), label)


def label_role(table: Table, column: Column) -> Role:
    """Not yet checked. Only the usual name may be in no file at all: any other is more likely misspelt."""
    if isinstance(column, str) and column == NO_LABEL_COLUMN:
        return Role("--label", column, column, "class")
    label = from_labels(table, parse_role(table, column, "--label", "class"))
    is_usual = isinstance(column, str) and column == _USUAL_LABEL
    if not is_usual and not labelled_parts(table, label).parts:
        raise AbsentLabelError(why_absent(table, label) or "")
    return label


def from_labels(table: Table, role: Role) -> Role:
    """Where the labels' table and the predictions share a name, only the label takes the former's column."""
    joined_names = {in_labels: joined for joined, in_labels in late_columns(table).items()}

    def renamed(name: str) -> str:
        in_labels = find_column(joined_names, name)
        return name if in_labels is None else joined_names[in_labels]

    source = renamed(role.source) if isinstance(role.source, str) else role.source.renamed(renamed)
    return replace(role, source=source)


def has_label(part: Part, label: Role) -> bool:
    return label.name != NO_LABEL_COLUMN and all(namesakes(part.schema, name) for name in label.needs())


def labelled_parts(table: Table, label: Role) -> Table:
    return replace(table, parts=tuple(part for part in table.parts if has_label(part, label)))


def why_absent(table: Table, label: Role) -> str | None:
    """What to tell whoever needs a label column in every file. None if there is one."""
    if label.name == NO_LABEL_COLUMN:
        return f"This needs labels. Name their column with {spell('--label')}."
    try:
        for part in table.one_per_schema:
            for name in label.needs():
                part.actual(name, label)
    except ArgumentError as error:
        return str(error)
    return None


# The model


def bind_model(table: Table, column: Column | None, *, wide: bool) -> Role | None:
    if column is None:
        column = "model" if table.has("model") else ""
    if isinstance(column, str) and not column:
        return None
    role = bind_role(table, column, "--model", "key")
    if wide:
        as_segment = spell_quoted("--by", f"{role.name} AS version")
        raise ArgumentError(
            f'Models are told apart both by several score columns and by the column "{role.name}". '
            f"Add {spell('--model', '')} to ignore it, and {as_segment} to keep its rows apart."
        )
    return role
