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

from cutline.errors import FOR_ARRAYS, ArgumentError, CutlineError, listing, suggestion
from cutline.expressions import Columns, as_list, parse
from cutline.forks import refuse_forked
from cutline.inputs.adopting import for_opening, has_columns
from cutline.inputs.arrays import frame_of, in_class_order, is_array
from cutline.inputs.binding import bind_table
from cutline.inputs.bound import BoundPredictions
from cutline.inputs.class_columns import Pattern, is_class_pattern, named_classes
from cutline.inputs.options import COLUMN_OPTIONS, TableOptions
from cutline.inputs.roles import bind_condition, bind_role, parse_role
from cutline.options import described, options_in
from cutline.policies.parsing import Choice
from cutline.sources.dialects import Layout
from cutline.sources.headers import parse_names
from cutline.sources.labels import with_labels
from cutline.sources.notation import Notation
from cutline.sources.opening import Opening, Source, open_table
from cutline.sources.parts import Part, Table
from cutline.spelling import flag_of, spell

Class = TypeVar("Class")

_OPTIONS = options_in(TableOptions)
_TABLES = ("labels", "recalibration", "cost_matrix")  # These may be whole frames.
# The files depend on these.
_OPENING = {"columns", "encoding", "decimal", "date_format", "storage_options", "labels", "tag_separator"}
_JOINING = {
    "label",
    "id",
    "classes",
    "tag_separator",
    "strata",
    "weight",
}  # The join with `labels` depends on these.
# In `from_arrays`, an array under one of these names is a plain column, and no option.
_PLAIN_AS_ARRAYS = ("classes", "top_class", "one_hot", "prevalence", "cost_review", "columns")
_WEIGHTS = ("sample_weight", "weights")  # Other libraries' names. Left unused, they would go unnoticed.


def _with_options(cls: type[Class]) -> type[Class]:
    """Make the class a frozen dataclass that also has a field for each of the `TableOptions`."""
    cls.__annotations__.update(get_type_hints(TableOptions))
    for name, option in _OPTIONS.items():
        setattr(cls, name, field(default=option.default, kw_only=True))
    cls.__doc__ = inspect.cleandoc(cls.__doc__ or "") + described(_OPTIONS)
    return dataclass(frozen=True, eq=False, repr=False)(cls)


@_with_options
class Predictions:
    """A table of labels and scores, and how to read it. Creating one checks columns, not rows.

    The source is a file, folder, glob, URL or list of them; a Polars, pandas or pyarrow frame; or a dict of
    columns. A column is a name, a SQL expression or a `pl.Expr`. Stored counts serve as the source too, and
    bring their own label, score, weights, rule and handling of missing values.
    """

    source: Source | Mapping[str, Any] = field(repr=False)
    _tables: tuple[Table, Table | None] = field(init=False, repr=False)  # The source and the labels, opened.
    _bound: BoundPredictions = field(init=False, repr=False)

    if TYPE_CHECKING:

        def __init__(self, source: Source | Mapping[str, Any], **options: Unpack[TableOptions]) -> None: ...

        def __getattr__(self, name: str) -> Any: ...

    def __post_init__(self) -> None:
        refuse_forked()
        choice = _choice_of(self)
        options = for_opening(_options_of(self), choice)
        _check_names(options)
        opening = _opening(options)
        # A label whose case is in a file that was never opened would seem to have no prediction.
        if self.where is not None and self.labels is None:
            opening = replace(opening, needed=partial(_files_needed, self.where))
        table = _open(self.source, options, opening)
        labels = None
        if self.labels is not None:
            labels = _open(self.labels, {}, replace(opening, layout=replace(opening.layout, names=())))
        elif isinstance(options["label"], str):  # It would otherwise pass for a label that has not come yet.
            for part in table.one_per_schema:
                part.check_readable(options["label"])
        joined = table if labels is None else _join(table, labels, options)
        object.__setattr__(self, "_tables", (table, labels))
        object.__setattr__(self, "_bound", bind_table(joined, _options_of(self), choice))

    def __repr__(self) -> str:
        """The source, the role of each column, and any other options but the keys to a store."""
        bound = self._bound
        facts: dict[str, object] = {"source": bound.table.name}
        facts["label"] = bound.label.name if bound.has_label_column else None
        names = [role.name for role in bound.scores]
        facts["predicted" if bound.hard else "score"] = names if bound.wide else names[0]
        roles = {"model": bound.model_column, "weight": bound.weight, "id": bound.id, "unit": bound.unit}
        facts |= {name: role.name for name, role in roles.items() if role is not None}
        if bound.classes is not None:
            facts["classes"] = listing(bound.classes.known.names)
        for name, value in _options_of(self).items():
            is_given = value is not None and value is not False
            if is_given and name not in facts and name != "storage_options":
                facts[name] = "given" if name in _TABLES else value
        return f"Predictions({', '.join(f'{name}={value!r}' for name, value in facts.items())})"


@dataclass(frozen=True, eq=False, repr=False)
class _UnderChoice(Predictions):
    """Predictions whose options, where they are None, come from a saved choice."""

    choice: Choice = field(kw_only=True, repr=False)


def predictions_under(choice: Choice | None, source: Any, options: Mapping[str, Any]) -> Predictions:
    """`Predictions`, with any choice to supply the options that are left out."""
    if choice is None:
        return Predictions(source, **options)
    unless_given: dict[str, Any] = {"source": source, "label": None, **options, "choice": choice}
    return _UnderChoice(**unless_given)


def _choice_of(predictions: Predictions) -> Choice | None:
    return predictions.choice if isinstance(predictions, _UnderChoice) else None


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
    for alias in _WEIGHTS:
        if alias in columns and "weight" not in columns:
            columns["weight"] = columns.pop(alias)
    predicted = columns.pop("predicted", None)
    if (score is None) == (predicted is None):
        raise ArgumentError("from_arrays takes either scores, or hard predictions as predicted.")
    role = "predicted" if score is None else "score"
    answers = predicted if score is None else score
    has_model_names = isinstance(answers, Mapping)
    models = {str(name): values for name, values in answers.items()} if has_model_names else {role: answers}
    if _is_column(classes, label):
        columns["classes"] = classes
        classes = None
    classes, label, models = in_class_order(label, models, classes, is_hard=score is None)

    arrays, options = _arrays_and_options(columns)
    arrays = {"label": label} | arrays
    if not models or (has_model_names and "model" in arrays):
        raise ArgumentError("A dict of models needs at least one, and no array named model beside it.")
    taken = [name for name in models if name in arrays or name == "model"]
    if taken:
        raise ArgumentError(
            f'A model cannot be named "{taken[0]}", which is the name of a column. Rename it.'
        )
    if has_model_names and len(models) == 1 and is_array(label):
        arrays["model"] = pl.repeat(next(iter(models)), len(label), eager=True)
    options = {"classes": classes, **options, role: list(models)}
    return Predictions(arrays | models, **options)


def _is_column(classes: Any, label: Any) -> bool:
    """An array named `classes` is one more column where it has a value for each row, and some repeat."""
    if not is_array(classes) or not is_array(label) or len(classes) != len(label):
        return False
    return len(set(np.asarray(classes).tolist())) < len(classes)


def _arrays_and_options(keywords: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The further keywords of `from_arrays`, as columns and as the options of `Predictions`."""
    arrays = {}
    options = {}
    for name, value in keywords.items():
        if value is None:
            continue
        if is_array(value) and name in COLUMN_OPTIONS:
            arrays[name] = value
            options[name] = name
        elif is_array(value) and (name in _PLAIN_AS_ARRAYS or name not in _OPTIONS):
            arrays[name] = value
        elif name in _OPTIONS:
            options[name] = value
        else:
            raise ArgumentError(
                f'"{name}" is neither an array nor an option of Predictions.{suggestion(name, _OPTIONS)}'
            )
    return arrays, options


# Opening the source


def opened(source: Any, options: Mapping[str, Any]) -> Table:
    """A source's files and columns, before any role is bound."""
    return _open(source, options, _opening(options))


def _opening(options: Mapping[str, Any]) -> Opening:
    notation = Notation(options.get("encoding"), options.get("decimal"), options.get("date_format"))
    columns = [options.get("label", "label"), options.get("id"), "score"]
    columns += as_list(options.get("score")) + as_list(options.get("predicted"))
    expected = [name for name in columns if isinstance(name, str)]
    layout = Layout(expected, parse_names(options.get("columns")), _tag_columns(options))
    return Opening(notation, options.get("storage_options"), layout)


def _tag_columns(options: Mapping[str, Any]) -> list[str]:
    """The columns that may hold joined tags. An option may yet prove a name, or an expression."""
    if options.get("tag_separator") is None:
        return []
    names = []
    for column in [options.get("label", "label"), *as_list(options.get("predicted"))]:
        if isinstance(column, str):
            names.append(column)
        with suppress(ArgumentError):
            names += parse(column, "--label").columns
    return names


def _open(source: Any, options: Mapping[str, Any], opening: Opening) -> Table:
    if isinstance(source, Mapping):
        return open_table(frame_of(source, options), opening)
    if not hasattr(type(source), "columns") and _holds_values(source, (str, os.PathLike)):
        raise ArgumentError(f"The source must be a path, a list of paths, or one frame. {FOR_ARRAYS}")
    return open_table(source, opening)


def _files_needed(where: Columns, part: Part) -> pl.Series | None:
    """The files whose hive keys do not rule out every row. A faulty condition is refused later on."""
    with suppress(CutlineError, pl.exceptions.PolarsError):
        condition = bind_condition(Table(part.name, (part,)), where, "--where")
        # In `day = 3 AND score > avg(score)`, the mean is of every day.
        if condition is not None and not part.hive.is_empty() and part.is_row_by_row(condition):
            return part.files_matching(condition).fill_null(True)
    return None


def _check_names(options: Mapping[str, Any]) -> None:
    for name in COLUMN_OPTIONS:
        if _holds_values(options.get(name), (str, pl.Expr)):
            raise ArgumentError(f"{name} takes a column's name, not its values. {FOR_ARRAYS}")


def _holds_values(argument: Any, name_types: tuple[type, ...]) -> bool:
    """Whether it is an array of something other than names."""
    if not is_array(argument):
        return False
    return not (isinstance(argument, Iterable) and all(isinstance(value, name_types) for value in argument))


def _join(table: Table, labels: Table, options: Mapping[str, Any]) -> Table:
    """The predictions with the label's columns from another table."""
    if options["id"] is None:
        raise ArgumentError(
            f"{spell('--labels')} needs {spell('--id')}, the column that names a case in both tables."
        )
    id = bind_role(table, options["id"], "--id", "key")
    bind_role(labels, options["id"], "--id", "key")
    if options["classes"] is not None and is_class_pattern(options["label"]):
        pattern = Pattern.of(labels, options["label"], "--label")
        label = pattern.role(named_classes(options["classes"]) or pattern.classes(), "class")
    else:
        label = parse_role(labels, options["label"], "--label", "class")
    label_columns = [name for name in label.needs() if labels.has(name)] or label.needs()
    for part in labels.one_per_schema:
        for name in label_columns:
            part.actual(name, label)  # Raises if the part lacks it.
    if options["strata"] is not None:  # A sample that has been labelled brings its design along.
        strata, weight = (
            parse_role(labels, options[name], flag_of(name), "key").needs()
            if options[name] is not None
            else []
            for name in ("strata", "weight")
        )
        if all(map(labels.has, strata)):
            label_columns += [name for name in (*strata, *weight) if labels.has(name)]
    return with_labels(table, labels, id, label_columns, empty_is_label=options["tag_separator"] is not None)


# A verb's options on top of those of `Predictions`


def _options_of(predictions: Predictions) -> dict[str, Any]:
    return {name: getattr(predictions, name) for name in _OPTIONS}


def options_with(source: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    """A verb's options, over those of any `Predictions`. Filters add up, unless the verb's is None."""
    if not isinstance(source, Predictions):
        return dict(options)
    merged = _options_of(source) | dict(options)
    if options.get("where") is not None:
        merged["where"] = [*as_list(source.where), *as_list(options["where"])] or None
    return merged


def bound_of(
    source: Predictions | Source, options: Mapping[str, Any], choice: Choice | None = None
) -> BoundPredictions:
    """A verb's first argument under `options_with`. Only what those options change is done again."""
    refuse_forked()
    changes = {name: value for name, value in options.items() if name in _OPTIONS}
    if not isinstance(source, Predictions):
        source = predictions_under(choice, source, changes)
        changes = {}
    merged = options_with(source, changes)
    choice = choice or _choice_of(source)
    is_new_choice = choice is not _choice_of(source)
    if choice is not None and is_new_choice and "label" not in changes and _yields_label(source, choice):
        merged["label"] = None

    def reopen(**overrides: Any) -> BoundPredictions:
        return predictions_under(choice, source.source, merged | overrides)._bound

    if changes.keys() & _options_that_reopen(source):
        predictions = reopen()
    elif changes.keys() & _JOINING or is_new_choice:
        table, labels = source._tables
        predictions = predictions_under(choice, table, merged | {"labels": labels})._bound
    elif changes:
        _check_names(changes)
        predictions = bind_table(source._bound.table, merged, choice)
    else:
        predictions = source._bound
    return replace(predictions, reopen=reopen)


def _yields_label(predictions: Predictions, choice: Choice) -> bool:
    """Whether its label may be only the default, and the table has the choice's."""
    is_default = isinstance(predictions.label, str) and predictions.label == _OPTIONS["label"].default
    label = choice.settings.options.get("label")
    tables = filter(None, predictions._tables)
    return is_default and label is not None and any(has_columns(table, label) for table in tables)


def _options_that_reopen(predictions: Predictions) -> set[str]:
    names = set(_OPENING)
    if isinstance(predictions.source, Mapping):
        # They tell which of a matrix's two columns holds the scores.
        names |= {"label", "positive", "classes"}
    if predictions.tag_separator is not None:
        names |= {"label", "predicted"}  # They tell whether an empty row is a case.
    if any("=" in path for path in predictions._bound.table.files):
        names.add("where")  # Where folders have keys, it tells which files are opened.
    return names
