"""`Predictions`: a table with its columns bound to roles."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, TypedDict

from cutline.errors import ArgumentError
from cutline.expressions import Column, Columns, as_list
from cutline.inputs.binding import Binding, Missing, Rule, bind
from cutline.inputs.labels import with_labels
from cutline.inputs.parts import Table
from cutline.inputs.remote import StorageOptions
from cutline.inputs.roles import bind_role, parse_role
from cutline.inputs.sources import Opening, Source, open_table
from cutline.inputs.spelling import Notation


@dataclass(frozen=True, eq=False)
class Predictions:
    """A table of labels and scores, and how to read it. Creating one checks columns, not rows.

    A column is a name, a SQL expression or a `pl.Expr`. Stored counts serve as the source too, and bring
    their own label, score, weights, rule and handling of missing values.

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
        where: Keeps only the rows that meet this condition, or all of these.
        rule: Flag `score > threshold` (`gt`, the default) or `score >= threshold` (`ge`).
        missing: Refuse (`error`, the default) or leave out (`drop`) rows with no label, score or weight.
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
    where: Columns | None = None
    rule: Rule | None = None
    missing: Missing | None = None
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
    _binding: Binding = field(init=False, repr=False)

    def __post_init__(self) -> None:
        asked = [self.label, self.id, "score", *as_list(self.score), *as_list(self.predicted)]
        notation = Notation(self.encoding, self.decimal, self.date_format)
        opening = Opening(notation, self.storage_options, [name for name in asked if isinstance(name, str)])
        table = open_table(self.source, opening)
        labels = None if self.labels is None else open_table(self.labels, opening)
        object.__setattr__(self, "_tables", (table, labels))
        object.__setattr__(
            self, "_binding", bind(table if labels is None else _join(table, labels, self), self)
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
    where: Columns | None
    rule: Rule | None
    missing: Missing | None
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


def _join(table: Table, labels: Table, given: Predictions) -> Table:
    if given.id is None:
        raise ArgumentError("--labels needs --id, the column that names a case in both tables.")
    id = bind_role(table, given.id, "--id", "key")
    bind_role(labels, given.id, "--id", "key")
    label = parse_role(labels, given.label, "--label", "class")
    late = [name for name in label.needs() if labels.has(name)] or label.needs()
    for part in labels.kinds():
        for name in late:
            part.actual(name, label)
    return with_labels(table, labels, id, late)
