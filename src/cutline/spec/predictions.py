"""`Predictions`: a table with its columns bound to roles."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeVar, Unpack, get_type_hints

from cutline.errors import ArgumentError
from cutline.expressions import as_list
from cutline.options import described, options_in
from cutline.sources.labels import with_labels
from cutline.sources.parts import Table
from cutline.sources.sources import Opening, Source, open_table
from cutline.sources.text.convert import Notation
from cutline.spec.binding import Binding, bind
from cutline.spec.options import TableOptions
from cutline.spec.roles import bind_role, parse_role

Class = TypeVar("Class")

_OPTIONS = options_in(TableOptions)
_OPENING = {"encoding", "decimal", "date_format", "storage_options"}
_JOINING = {"label", "id"}


def _with_options(cls: type[Class]) -> type[Class]:
    """Make the class a frozen dataclass that also has a field for each of the `TableOptions`."""
    for name, option in _OPTIONS.items():
        cls.__annotations__[name] = get_type_hints(TableOptions)[name]
        shown = name not in ("labels", "storage_options")  # A whole table; and secret keys.
        setattr(cls, name, field(default=option.default, kw_only=True, repr=shown))
    cls.__doc__ = inspect.cleandoc(cls.__doc__ or "") + described(_OPTIONS)
    return dataclass(frozen=True, eq=False)(cls)


@_with_options
class Predictions:
    """A table of labels and scores, and how to read it. Creating one checks columns, not rows.

    The source is a file, folder, glob, URL or list of them, or a Polars, pandas or pyarrow frame. A column is
    a name, a SQL expression or a `pl.Expr`. Stored counts serve as the source too, and bring their own label,
    score, weights, rule and handling of missing values.
    """

    source: Source = field(repr=False)
    _tables: tuple[Table, Table | None] = field(init=False, repr=False)  # The source and the labels, opened.
    _binding: Binding = field(init=False, repr=False)

    if TYPE_CHECKING:

        def __init__(self, source: Source, **options: Unpack[TableOptions]) -> None: ...

        def __getattr__(self, name: str) -> Any: ...

    def __post_init__(self) -> None:
        given = given_to(self)
        asked = [self.label, self.id, "score", *as_list(self.score), *as_list(self.predicted)]
        notation = Notation(self.encoding, self.decimal, self.date_format)
        opening = Opening(notation, self.storage_options, [name for name in asked if isinstance(name, str)])
        table = open_table(self.source, opening)
        labels = None if self.labels is None else open_table(self.labels, opening)
        object.__setattr__(self, "_tables", (table, labels))
        object.__setattr__(
            self, "_binding", bind(table if labels is None else _join(table, labels, self), given)
        )


def given_to(predictions: Predictions) -> dict[str, Any]:
    """Its options."""
    return {name: getattr(predictions, name) for name in _OPTIONS}


def binding_of(source: Predictions | Source, options: Mapping[str, Any]) -> Binding:
    """The binding of a verb's first argument. Options given to the verb come first."""
    options = {name: value for name, value in options.items() if name in _OPTIONS}
    if not isinstance(source, Predictions):
        source, options = Predictions(source, **options), {}
    given, binding = given_to(source) | options, source._binding
    if not options.keys().isdisjoint({*_OPENING, "labels"}):
        binding = Predictions(source.source, **given)._binding
    elif not options.keys().isdisjoint(_JOINING):
        opened: dict[str, Any] = dict(zip(("source", "labels"), source._tables, strict=True))
        binding = Predictions(**given | opened)._binding
    elif options:
        binding = bind(binding.table, given)
    return replace(binding, reopen=lambda: Predictions(source.source, **given)._binding)


def _join(table: Table, labels: Table, given: Predictions) -> Table:
    if given.id is None:
        raise ArgumentError("--labels needs --id, the column that names a case in both tables.")
    id = bind_role(table, given.id, "--id", "key")
    bind_role(labels, given.id, "--id", "key")
    label = parse_role(labels, given.label, "--label", "class")
    late = [name for name in label.needs() if labels.has(name)] or label.needs()
    for part in labels.one_per_schema:
        for name in late:
            part.actual(name, label)
    return with_labels(table, labels, id, late)
