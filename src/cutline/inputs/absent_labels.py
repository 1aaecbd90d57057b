"""Rows whose label column has not come yet. Only `count`, `sql` and `monitor` take them."""

from dataclasses import replace

from cutline.columns import NO_LABEL_COLUMN
from cutline.errors import ArgumentError
from cutline.expressions import Column
from cutline.inputs.roles import checked_role, from_labels, parse_role
from cutline.sources.parts import Part, Role, Table, namesakes

_USUAL_LABEL = "label"


class AbsentLabelError(ArgumentError):
    """No file has the column that `--label` names."""


def has_label(part: Part, label: Role) -> bool:
    return label.name != NO_LABEL_COLUMN and all(namesakes(part.schema, name) for name in label.needs())


def labelled_parts(table: Table, label: Role) -> Table:
    return replace(table, parts=tuple(part for part in table.parts if has_label(part, label)))


def label_role(table: Table, asked: Column) -> Role:
    """Not yet checked. Only the usual name may be in no file at all: any other is more likely misspelt."""
    if isinstance(asked, str) and asked == NO_LABEL_COLUMN:
        return Role("--label", asked, asked, "class")
    label = from_labels(table, parse_role(table, asked, "--label", "class"))
    is_usual = isinstance(asked, str) and asked == _USUAL_LABEL
    if not is_usual and not labelled_parts(table, label).parts:
        raise AbsentLabelError(why_absent(table, label) or "")
    return label


def bind_label(table: Table, asked: Column) -> Role:
    """Checked against the files that have it."""
    label = label_role(table, asked)
    return checked_role(labelled_parts(table, label), label)


def why_absent(table: Table, label: Role) -> str | None:
    """What to tell whoever needs a label column in every file. None if there is one."""
    if label.name == NO_LABEL_COLUMN:
        return "This needs labels. Name their column with --label."
    try:
        for part in table.one_per_schema:
            for name in label.needs():
                part.actual(name, label)
    except ArgumentError as error:
        return str(error.args[0])
    return None
