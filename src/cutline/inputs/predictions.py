"""`Predictions`: a table with its columns bound to roles."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Literal, TypeAlias, TypedDict

import polars as pl

from cutline.catalog import CELLS
from cutline.errors import ArgumentError
from cutline.expressions import Column, Columns, alias_of, as_list, column, parse_sql
from cutline.inputs.classes import Classes, canonical
from cutline.inputs.labels import with_labels
from cutline.inputs.parts import Kind, Role, Table
from cutline.inputs.remote import StorageOptions
from cutline.inputs.sources import Opening, Source, open_table
from cutline.inputs.spelling import Notation

Rule: TypeAlias = Literal["gt", "ge"]
Missing: TypeAlias = Literal["error", "drop"]


@dataclass(frozen=True, eq=False)
class Predictions:
    """A table of labels and scores, and how to read it. Creating one checks columns, not rows.

    A column is a name, a SQL expression or a `pl.Expr`.

    Args:
        source: A file, folder, glob, URL or list of them, or a Polars, pandas or pyarrow frame.
        label: The truth.
        positive: The positive class. Not needed for Booleans, 0/1, −1/1, true/false or yes/no.
        score: Higher means positive. Default `score`. Several make a wide table, each one a model.
        predicted: Hard predictions in the labels' own values, in place of scores.
        model: Tells the models of a long table apart. Default `model`, if there is one; `""` for none.
        weight: Sampling weights.
        id: The case identifier, which pairs the models' rows in a long table.
        unit: What rows repeat, such as a customer. Intervals and tests then respect those clusters.
        where: Keeps only the rows that meet this condition.
        rule: Flag `score > threshold` (`gt`) or `score >= threshold` (`ge`).
        missing: Refuse (`error`) or leave out (`drop`) the rows with no label, score or weight.
        cost_fp, cost_fn, cost_tp, cost_tn: The price of each outcome, as a number or a column.
        labels: Another source that holds the label, joined on `id`.
        encoding: Of text files, such as `cp1250`, where it is not found rightly.
        decimal: `.` or `,`, where a file's numbers leave it open.
        date_format: Such as `%d/%m/%Y`, where a file's dates leave it open.
        storage_options: For URLs, as Polars takes them.
    """

    source: Source = field(repr=False)
    _: KW_ONLY
    label: Column = "label"
    positive: object = None
    score: Columns | None = None
    predicted: Columns | None = None
    model: Column | None = None
    weight: Column | None = None
    id: Column | None = None
    unit: Column | None = None
    where: Column | None = None
    rule: Rule = "gt"
    missing: Missing = "error"
    cost_fp: float | Column | None = None
    cost_fn: float | Column | None = None
    cost_tp: float | Column | None = None
    cost_tn: float | Column | None = None
    labels: Source | None = field(default=None, repr=False)
    encoding: str | None = None
    decimal: str | None = None
    date_format: str | None = None
    storage_options: StorageOptions | None = field(default=None, repr=False)
    _tables: tuple[Table, Table | None] = field(init=False, repr=False)  # The source and the labels, opened.
    _binding: "Binding" = field(init=False, repr=False)

    def __post_init__(self) -> None:
        asked = [self.label, self.id, "score", *as_list(self.score), *as_list(self.predicted)]
        notation = Notation(self.encoding, self.decimal, self.date_format)
        opening = Opening(notation, self.storage_options, [name for name in asked if isinstance(name, str)])
        table = open_table(self.source, opening)
        labels = None if self.labels is None else open_table(self.labels, opening)
        object.__setattr__(self, "_tables", (table, labels))
        object.__setattr__(
            self, "_binding", _bind(table if labels is None else _join(table, labels, self), self)
        )


class ReadingOptions(TypedDict, total=False):
    """The options of `Predictions`, as a verb takes them."""

    label: Column
    positive: object
    score: Columns | None
    predicted: Columns | None
    model: Column | None
    weight: Column | None
    id: Column | None
    unit: Column | None
    where: Column | None
    rule: Rule
    missing: Missing
    cost_fp: float | Column | None
    cost_fn: float | Column | None
    cost_tp: float | Column | None
    cost_tn: float | Column | None
    labels: Source | None
    encoding: str | None
    decimal: str | None
    date_format: str | None
    storage_options: StorageOptions | None


OPTIONS = tuple(ReadingOptions.__annotations__)
_OPENING = {"encoding", "decimal", "date_format", "storage_options"}


@dataclass(frozen=True)
class Binding:
    """What the options of `Predictions` came to."""

    table: Table
    label: Role
    classes: Classes
    scores: tuple[Role, ...]
    model: Role | None
    weight: Role | None
    id: Role | None
    unit: Role | None
    where: Role | None
    rule: Rule
    missing: Missing
    prices: Mapping[str, float]  # By cell, where the cost is a number.
    costs: Mapping[str, Role]  # By cell, where it is a column.

    @property
    def wide(self) -> bool:
        return len(self.scores) > 1

    @property
    def hard(self) -> bool:
        """Whether the models give classes, not scores."""
        return self.scores[0].kind == "class"


def binding_of(source: Predictions | Source, options: Mapping[str, Any]) -> Binding:
    """The binding of a verb's first argument. Options given to the verb come first."""
    if not isinstance(source, Predictions):
        return Predictions(source, **options)._binding
    if not options:
        return source._binding
    own = {name: getattr(source, name) for name in OPTIONS}
    table: Any = source.source
    if options.keys().isdisjoint({*_OPENING, "labels", "label", "id"}):
        table, own["labels"] = source._binding.table, None  # Already joined.
    elif options.keys().isdisjoint(_OPENING):
        table, own["labels"] = source._tables
    return Predictions(table, **{**own, **options})._binding


def bind_role(table: Table, asked: Column, option: str, kind: Kind) -> Role:
    """A real column of this name, or else an expression. Checked against every schema in the table."""
    return _checked(table, _role(table, asked, option, kind))


def _checked(table: Table, role: Role) -> Role:
    for part in table.kinds():
        _check_type(role, part.dtype(role), part.name)
    return role


def _role(table: Table, asked: Column, option: str, kind: Kind) -> Role:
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
    role = _role(table, asked, option, "value")
    role = replace(role, source=column(role.source)) if isinstance(role.source, str) else role
    return _checked(table, role)


def _join(table: Table, labels: Table, given: Predictions) -> Table:
    if given.id is None:
        raise ArgumentError("--labels needs --id, the column that names a case in both tables.")
    id = bind_role(table, given.id, "--id", "key")
    bind_role(labels, given.id, "--id", "key")
    label = _role(labels, given.label, "--label", "class")
    late = [name for name in label.needs() if labels.has(name)] or label.needs()
    for part in labels.kinds():
        for name in late:
            part.actual(name, label)
    return with_labels(table, labels, id, late)


def _bind(table: Table, given: Predictions) -> Binding:
    def optional(name: str, kind: Kind) -> Role | None:
        asked = getattr(given, name)
        return None if asked is None else bind_role(table, asked, "--" + name.replace("_", "-"), kind)

    for option, value, allowed in (
        ("--rule", given.rule, ("gt", "ge")),
        ("--missing", given.missing, ("error", "drop")),
    ):
        if value not in allowed:
            raise ArgumentError(f'{option} is {" or ".join(allowed)}, not "{value}".')
    if given.positive is not None and canonical(given.positive) is None:
        raise ArgumentError("--positive is empty. Give the label value of the positive class.")
    label = bind_role(table, given.label, "--label", "class")
    scores = _bind_scores(table, given)
    prices = {cell: _price(table, getattr(given, f"cost_{cell}"), cell) for cell in CELLS}
    costs = {cell: optional(f"cost_{cell}", "number") for cell in CELLS if prices[cell] is None}
    return Binding(
        table=table,
        label=label,
        classes=Classes(given.positive),
        scores=scores,
        model=_bind_model(table, given.model, wide=len(scores) > 1),
        weight=optional("weight", "number"),
        id=optional("id", "key"),
        unit=optional("unit", "key"),
        where=None if given.where is None else bind_condition(table, given.where, "--where"),
        rule=given.rule,
        missing=given.missing,
        prices={cell: price for cell, price in prices.items() if price is not None},
        costs={cell: role for cell, role in costs.items() if role is not None},
    )


def _bind_scores(table: Table, given: Predictions) -> tuple[Role, ...]:
    scores, predicted = as_list(given.score), as_list(given.predicted)
    if scores and predicted:
        raise ArgumentError("Give --score or --predicted, not both.")
    roles = [bind_role(table, asked, "--predicted", "class") for asked in predicted]
    roles = roles or [bind_role(table, asked, "--score", "number") for asked in scores or ["score"]]
    names = [role.name for role in roles]
    if twice := [name for name in names if names.count(name) > 1]:
        raise ArgumentError(f'Two models are named "{twice[0]}". Give each once, or rename one with AS.')
    return tuple(roles)


def _bind_model(table: Table, asked: Column | None, *, wide: bool) -> Role | None:
    if (isinstance(asked, str) and not asked) or (asked is None and not table.has("model")):
        return None
    role = bind_role(table, "model" if asked is None else asked, "--model", "key")
    if wide:
        raise ArgumentError(
            f'Models are told apart both by several score columns and by the column "{role.name}". '
            f"Add --model '' to ignore it, and --by \"{role.name} AS version\" to keep its rows apart."
        )
    return role


def _price(table: Table, asked: float | Column | None, cell: str) -> float | None:
    """The cost as a number, or None if it is absent or a column."""
    if asked is None or isinstance(asked, pl.Expr) or (isinstance(asked, str) and table.has(asked)):
        return None
    try:
        price = float(asked)
    except ValueError:
        return None
    if not math.isfinite(price):
        raise ArgumentError(f"--cost-{cell} must be finite, not {asked}.")
    return price
