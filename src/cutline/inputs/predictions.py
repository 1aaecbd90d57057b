"""`Predictions`: a table with its columns bound to roles."""

import inspect
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar, Unpack, get_type_hints

import numpy as np
import polars as pl

from cutline.errors import FOR_ARRAYS, ArgumentError, CutlineError, suggestion
from cutline.expressions import Columns, as_list
from cutline.forks import refuse_forked
from cutline.inputs.arrays import frame_of, in_class_order, is_array
from cutline.inputs.binding import bind_table
from cutline.inputs.bound import BoundPredictions
from cutline.inputs.classes.columns import Pattern, is_class_pattern
from cutline.inputs.classes.names import named_classes
from cutline.inputs.options import TableOptions
from cutline.inputs.roles import bind_condition, bind_role, parse_role
from cutline.options import described, options_in
from cutline.sources.labels import with_labels
from cutline.sources.parts import Part, Table
from cutline.sources.sources import Opening, Source, open_table
from cutline.sources.text.convert import Notation

Class = TypeVar("Class")

_OPTIONS = options_in(TableOptions)
_OPENING = {"encoding", "decimal", "date_format", "storage_options"}
_JOINING = {"label", "id", "classes"}
_ROLES = [name for name, option in _OPTIONS.items() if option.metavar.endswith("COL")]
_OR_COLUMNS = ("classes", "top_class", "prevalence", "cost_review")  # As arrays, these are plain columns.
_WEIGHTS = ("sample_weight", "weights")  # Other libraries' names. Left unused, they would go unnoticed.


def _with_options(cls: type[Class]) -> type[Class]:
    """Make the class a frozen dataclass that also has a field for each of the `TableOptions`."""
    for name, option in _OPTIONS.items():
        cls.__annotations__[name] = get_type_hints(TableOptions)[name]
        shown = name not in ("labels", "recalibration", "storage_options")  # Whole tables; and secret keys.
        setattr(cls, name, field(default=option.default, kw_only=True, repr=shown))
    cls.__doc__ = inspect.cleandoc(cls.__doc__ or "") + described(_OPTIONS)
    return dataclass(frozen=True, eq=False)(cls)


@_with_options
class Predictions:
    """A table of labels and scores, and how to read it. Creating one checks columns, not rows.

    The source is a file, folder, glob, URL or list of them; a Polars, pandas or pyarrow frame; or a dict of
    columns. A column is a name, a SQL expression or a `pl.Expr`. Stored counts serve as the source too, and
    bring their own label, score, weights, rule and handling of missing values.
    """

    source: Source | Mapping[str, Any] = field(repr=False)
    _tables: tuple[Table, Table | None] = field(init=False, repr=False)  # The source and the labels, opened.
    _binding: BoundPredictions = field(init=False, repr=False)

    if TYPE_CHECKING:

        def __init__(self, source: Source | Mapping[str, Any], **options: Unpack[TableOptions]) -> None: ...

        def __getattr__(self, name: str) -> Any: ...

    def __post_init__(self) -> None:
        refuse_forked()
        _check_names(given := given_to(self))
        opening, needed = _opening(given), partial(_files_needed, self.where)
        # A label whose case is in a file that was never opened would seem to have no prediction.
        is_pruned = self.where is not None and self.labels is None
        table = _open(self.source, given, replace(opening, needed=needed) if is_pruned else opening)
        labels = None if self.labels is None else _open(self.labels, {}, opening)
        object.__setattr__(self, "_tables", (table, labels))
        object.__setattr__(
            self, "_binding", bind_table(table if labels is None else _join(table, labels, self), given)
        )


def from_arrays(label: Any, score: Any = None, classes: Any = None, **columns: Any) -> Predictions:
    """Predictions from lists, numpy arrays, Series, or anything with `__array__`. Rows match by position.

    Args:
        label: One for each row. For many labels, a matrix of 0 and 1, or a list of tags for each row.
        score: One for each row; or the matrix of `predict_proba`; or a dict of either, by model.
        classes: Those of the matrix's columns, if there are many. Default: the sorted labels.
        columns: Further arrays, such as segments. One that is named like an option of `Predictions` has that
            role, as in `weight=w` or `predicted=classes`. Other options pass on, as in `positive="spam"`.

    >>> import cutline as cl
    >>> predictions = cl.from_arrays([1, 1, 0, 0], {"old": [0.9, 0.4, 0.6, 0.1], "new": [0.9, 0.7, 0.6, 0.1]})
    >>> cl.summary(predictions, metrics="roc_auc").collect().rows()
    [('new', 1.0), ('old', 0.75)]
    """
    if "weight" not in columns and (alias := next((name for name in _WEIGHTS if name in columns), None)):
        columns["weight"] = columns.pop(alias)
    if (score is None) == (columns.get("predicted") is None):
        raise ArgumentError("from_arrays takes either scores, or hard predictions as predicted.")
    role, models = ("predicted", columns["predicted"]) if score is None else ("score", score)
    named = (
        {str(n): values for n, values in models.items()} if isinstance(models, Mapping) else {role: models}
    )
    if is_array(classes) and is_array(label) and _is_column(classes, label):
        classes, columns["classes"] = None, classes
    classes, label, named = in_class_order(label, named, classes)
    arrays, options = {"label": label}, dict[str, Any](classes=classes)
    for name, value in columns.items():
        if name == "predicted" or value is None:
            continue
        if name in _OPTIONS and not (name in (*_ROLES, *_OR_COLUMNS) and is_array(value)):
            options[name] = value
        elif is_array(value):
            arrays[name] = value
            options |= {name: name} if name in _ROLES else {}
        else:
            raise ArgumentError(
                f'"{name}" is neither an array nor an option of Predictions.{suggestion(name, _OPTIONS)}'
            )
    if not named or (isinstance(models, Mapping) and "model" in arrays):
        raise ArgumentError("A dict of models needs at least one, and no array named model beside it.")
    for name in named.keys() & {*arrays, "model"}:
        raise ArgumentError(f'A model cannot be named "{name}", which is the name of a column. Rename it.')
    if isinstance(models, Mapping) and len(named) == 1 and is_array(label):
        arrays["model"] = pl.repeat(next(iter(named)), len(label), eager=True)
    options[role] = list(named)
    return Predictions(arrays | named, **options)


def _is_column(classes: Any, label: Any) -> bool:
    """An array named `classes` is one more column where it has a value for each row, and some repeat."""
    return len(classes) == len(label) and len(set(np.asarray(classes).tolist())) < len(classes)


def opened(source: Any, given: Mapping[str, Any]) -> Table:
    """A source's files and columns, before any role is bound."""
    return _open(source, given, _opening(given))


def _opening(given: Mapping[str, Any]) -> Opening:
    get = given.get
    asked = [get("label", "label"), get("id"), "score", *as_list(get("score")), *as_list(get("predicted"))]
    notation = Notation(get("encoding"), get("decimal"), get("date_format"))
    return Opening(notation, get("storage_options"), [name for name in asked if isinstance(name, str)])


def _open(source: Any, given: Mapping[str, Any], opening: Opening) -> Table:
    if isinstance(source, Mapping):
        return open_table(frame_of(source, given), opening)
    if not hasattr(type(source), "columns") and _holds_values(source, str, os.PathLike):
        raise ArgumentError(f"The source must be a path, a list of paths, or one frame. {FOR_ARRAYS}")
    return open_table(source, opening)


def _files_needed(where: Columns | None, part: Part) -> pl.Series | None:
    """The files whose hive keys do not rule out every row. A faulty condition is refused later on."""
    with suppress(CutlineError, pl.exceptions.PolarsError):
        condition = bind_condition(Table(part.name, (part,)), where, "--where")
        # In `day = 3 AND score > avg(score)`, the mean is of every day.
        if condition is not None and not part.hive.is_empty() and part.is_row_by_row(condition):
            return part.files_matching(condition).fill_null(True)
    return None


def _check_names(options: Mapping[str, Any]) -> None:
    for name in (name for name in _ROLES if _holds_values(options.get(name), str, pl.Expr)):
        raise ArgumentError(f"{name} takes a column's name, not its values. {FOR_ARRAYS}")


def _holds_values(given: Any, *names: type) -> bool:
    """Whether it is an array of something other than names."""
    return is_array(given) and not (isinstance(given, Iterable) and all(isinstance(v, names) for v in given))


def given_to(predictions: Predictions) -> dict[str, Any]:
    """Its options."""
    return {name: getattr(predictions, name) for name in _OPTIONS}


def options_with(source: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    """A verb's options, over those of any `Predictions`. Filters add up, unless the verb's is None."""
    if not isinstance(source, Predictions):
        return dict(options)
    merged = given_to(source) | dict(options)
    if options.get("where") is not None:
        merged["where"] = [*as_list(source.where), *as_list(options["where"])] or None
    return merged


def binding_of(source: Predictions | Source, options: Mapping[str, Any]) -> BoundPredictions:
    """The binding of a verb's first argument, under `options_with`."""
    refuse_forked()
    options = {name: value for name, value in options.items() if name in _OPTIONS}
    if not isinstance(source, Predictions):
        source, options = Predictions(source, **options), {}
    given, binding = options_with(source, options), source._binding
    # Which of a matrix's two columns holds the scores depends on the classes.
    picking = {"label", "positive", "classes"} if isinstance(source.source, Mapping) else set()
    # Which files are opened depends on the filter, where their folders have keys.
    pruning = {"where"} if any("=" in path for path in binding.table.files) else set()
    if not options.keys().isdisjoint({*_OPENING, "labels", *picking, *pruning}):
        binding = Predictions(source.source, **given)._binding
    elif not options.keys().isdisjoint(_JOINING):
        opened: dict[str, Any] = dict(zip(("source", "labels"), source._tables, strict=True))
        binding = Predictions(**given | opened)._binding
    elif options:
        _check_names(options)
        binding = bind_table(binding.table, given)
    return replace(binding, reopen=lambda: Predictions(source.source, **given)._binding)


def _join(table: Table, labels: Table, given: Predictions) -> Table:
    if given.id is None:
        raise ArgumentError("--labels needs --id, the column that names a case in both tables.")
    id = bind_role(table, given.id, "--id", "key")
    bind_role(labels, given.id, "--id", "key")
    if given.classes is not None and is_class_pattern(given.label):
        pattern = Pattern.of(labels, str(given.label), "--label")
        label = pattern.role(named_classes(given.classes) or pattern.fitting(labels), "class")
    else:
        label = parse_role(labels, given.label, "--label", "class")
    late = [name for name in label.needs() if labels.has(name)] or label.needs()
    for part in labels.one_per_schema:
        for name in late:
            part.actual(name, label)
    return with_labels(table, labels, id, late)
