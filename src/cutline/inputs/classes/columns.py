"""The columns that hold a value for each class: one column for each, or one list for all."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

import polars as pl

from cutline.errors import ArgumentError
from cutline.expressions import Column
from cutline.inputs.roles import checked_role, parse_role
from cutline.sources.classes import canonical
from cutline.sources.parts import Kind, Role, Table, find_column

PLACE = "{class}"
_STAND_IN = "cutlineclassname"  # Takes its place while SQL is parsed, so that no class is read as SQL.
# Lists that were saved as text: by Python, numpy, JSON or PostgreSQL.
_TEXT = pl.col("_").cast(pl.String)
_NUMBERS = (
    _TEXT.str.replace_all(r"[A-Za-z_][\w.]*\(|dtype=[\w.]+", " ")
    .str.extract_all(r"[^\s,;\[\](){}]+")
    .cast(pl.List(pl.Float64), strict=False)
)
_TAGS = _TEXT.str.extract_all(r"""'[^']*'|"[^"]*"|[^\s,'"\[\]{}][^,\[\]{}]*""").list.eval(
    pl.element().str.replace(r"""^'(.*)'$|^"(.*)"$""", "${1}${2}")
)


def is_class_pattern(asked: object) -> bool:
    return isinstance(asked, str) and PLACE in asked


@dataclass(frozen=True)
class Pattern:
    """A name such as `p_{class}`, or an expression over such names."""

    template: Role  # With `PLACE` in the names of its columns.
    table: Table

    @classmethod
    def of(cls, table: Table, asked: str, option: str) -> "Pattern":
        plain = cls(Role(option, asked, asked, "number"), table)
        if plain.fitting(table):
            return plain
        role = parse_role(table, asked.replace(PLACE, _STAND_IN), option, "number")
        named = _renamed(role, _STAND_IN, PLACE)
        if not any(map(is_class_pattern, named.needs())):
            raise ArgumentError(f'In {option} "{asked}", {PLACE} must be part of the name of a column.')
        return cls(replace(named, name=role.name.replace(_STAND_IN, PLACE), typed=asked), table)

    @property
    def column(self) -> str:
        return next(filter(is_class_pattern, self.template.needs()))

    def fitting(self, table: Table) -> list[str]:
        """The classes for which the table seems to have a column."""
        before, _, after = map(re.escape, self.column.partition(PLACE))
        found = (re.fullmatch(f"{before}(.+){after}", name, re.IGNORECASE) for name in table.parts[0].schema)
        return [match[1] for match in found if match]

    def column_of(self, name: str) -> str | None:
        """The class's column, if there is one. That of the class 3.0 may be `p3`."""
        names = (self.column.replace(PLACE, text) for text in (name, canonical(name) or name))
        return next(filter(None, (find_column(self.table.parts[0].schema, text) for text in names)), None)

    def role(self, names: Iterable[str], kind: Kind) -> Role:
        """With a member for each class. Their columns are not yet checked."""
        members = []
        for name in names:
            is_respelled = not self.table.has(self.column.replace(PLACE, name)) and self.column_of(name)
            member = _renamed(self.template, PLACE, canonical(name) or name if is_respelled else name)
            members.append(replace(member, kind=kind, name=member.needs()[0]))
        if not members:
            raise ArgumentError(
                f'No column of {self.table.name} fits {self.template.option} "{self.template.name}".'
            )
        return together(self.template.name, members)


def _renamed(role: Role, old: str, new: str) -> Role:
    if isinstance(role.source, str):
        return replace(role, source=role.source.replace(old, new))
    return replace(role, source=role.source.renamed(lambda name: name.replace(old, new)))


def together(name: str, members: Iterable[Role]) -> Role:
    """One role for a column of each class."""
    members = tuple(members)
    return replace(members[0], name=name, members=members)


def check_members(table: Table, role: Role) -> Role:
    """As `checked_role`. A stored number takes no query to check, which matters for thousands of columns."""
    for member in role.members:
        source = member.source
        is_number = isinstance(source, str) and all(
            part.schema[part.actual(source, member)].is_numeric() for part in table.one_per_schema
        )
        if not is_number:
            checked_role(table, member)
    return role


def as_listed(table: Table, role: Role) -> Role | None:
    """The role, if each of its values is a list, a struct, or a list that was saved as text."""
    parts, probe = table.one_per_schema, replace(role, kind="key")
    dtypes = [part.dtype(probe) for part in parts]
    if all(dtype.is_nested() for dtype in dtypes):
        return replace(role, kind="natural")
    if isinstance(role.source, str) and all(dtype == pl.String for dtype in dtypes):
        example = parts[0].text_format(parts[0].actual(role.source, role)).example
        if re.match(r"(\w+\()?\[|\{", example):
            return replace(role, kind="text", then=_NUMBERS if role.option == "--score" else _TAGS)
    return None


def listed_role(table: Table, asked: Column, option: str) -> Role | None:
    """As `as_listed`. The pattern `probs.{class}` is the struct `probs`."""
    if isinstance(asked, str) and is_class_pattern(asked):
        struct = asked.removesuffix("." + PLACE)
        return listed_role(table, struct, option) if struct != asked and table.has(struct) else None
    return as_listed(table, parse_role(table, asked, option, "key"))


def is_in_order(dtype: pl.DataType) -> bool:
    """Whether only their position tells which class each of a list's scores belongs to."""
    if isinstance(dtype, pl.Struct):
        return is_spark_vector(dtype)
    return dtype != pl.Map and not isinstance(getattr(dtype, "inner", None), pl.Struct)


def as_pairs(values: pl.Series) -> pl.Series:
    """A map as a list of its keys and values. Any other column stays as it is."""
    return values.map.entries() if values.dtype == pl.Map else values


def is_spark_vector(dtype: pl.DataType) -> bool:
    fields = {field.name: field.dtype for field in dtype.fields} if isinstance(dtype, pl.Struct) else {}
    return "type" in fields and isinstance(fields.get("values"), pl.List)
