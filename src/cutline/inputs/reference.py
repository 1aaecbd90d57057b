"""`--reference`: the rows that periods are compared with. They are some of the same table, or another one."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import polars as pl

from cutline.columns import MARKER, NO_LABEL_COLUMN
from cutline.errors import ArgumentError, CutlineError
from cutline.expressions import Columns, as_list
from cutline.inputs.bound import BoundPredictions
from cutline.inputs.keys import Key, banded, period_key, plain_key
from cutline.inputs.opening import Input, bind
from cutline.inputs.options import COST_OPTIONS
from cutline.inputs.predictions import Predictions, opened, options_with
from cutline.inputs.roles import AbsentLabelError, bind_condition, bind_role, checked_role, parse_role
from cutline.sources.headers import HasNamesError
from cutline.sources.parts import Table
from cutline.sources.roles import Role
from cutline.sources.storage import format_by_name
from cutline.spelling import spell, spell_quoted
from cutline.stored import Description

Reference: TypeAlias = Input | Columns
EXAMPLE_CONDITION = "\"day < '2025-02-01'\""

# The options that another source shares with the periods.
_RUNNING_OPTIONS = ("cluster", "memory_limit")
_READING_OPTIONS = ("columns", "encoding", "decimal", "date_format", "storage_options", "missing")
_ROW_OPTIONS = (
    "label",
    "positive",
    "score",
    "predicted",
    "classes",
    "top_class",
    "one_hot",
    "tag_separator",
    "weight",
    "recalibration",
    "id",
)


# A condition on the same rows


def is_condition(reference: Reference) -> bool:
    """Anything that is a path, or is spelled like one, is a source."""
    pieces = reference if isinstance(reference, list | tuple) else [reference]
    return all(
        isinstance(piece, pl.Expr) or (isinstance(piece, str) and not _is_path(piece)) for piece in pieces
    )


def _is_path(text: str) -> bool:
    with suppress(OSError, RuntimeError):  # A long condition is too long for a file's name.
        if Path(text).expanduser().exists():
            return True
    if not set(text).isdisjoint("'<>"):
        return False
    file_name = text.rpartition("/")[2]
    is_glob = "*" in text and set(file_name).isdisjoint(" =")
    return is_glob or "://" in text or text.endswith(("/", "\\")) or format_by_name(text) is not None


def reference_condition(predictions: BoundPredictions, reference: Any) -> Role:
    """The condition that picks the reference among the predictions' own rows."""
    try:
        condition = bind_condition(predictions.table, reference, "--reference")
    except ArgumentError as error:
        if all(isinstance(piece, str) and set(piece).isdisjoint("'<>= ") for piece in as_list(reference)):
            raise ArgumentError(
                f"{spell('--reference')} names no file or folder, nor is it a condition. {error}"
            ) from None
        raise
    if condition is None:
        raise ArgumentError(
            f"{spell('--reference')} is empty. Give a condition such as {EXAMPLE_CONDITION}, or a source."
        )
    predictions.check_stored(condition)
    if predictions.stored is None:
        _refuse_aggregates(predictions)
    return condition


def _refuse_aggregates(predictions: BoundPredictions) -> None:
    for role in (*predictions.score_columns, predictions.weight, *(key.role for key in predictions.keys)):
        if role is None or isinstance(role.source, str):
            continue
        if not predictions.table.parts[0].is_row_by_row(role):
            raise ArgumentError(
                f"{spell_quoted(role.option, role.name)} depends on all rows, and would mean something else "
                "in the reference. Put a number in place of the aggregate."
            )


# Another source


def bind_reference(
    predictions: BoundPredictions,
    reference: Any,
    source: Input,
    options: Mapping[str, Any],
    *,
    with_costs: bool = False,
) -> BoundPredictions:
    """Another source, read as the predictions were read from `source` with `options`. It has no segments yet.

    A reference that is given as `Predictions` keeps its own options.
    """
    if isinstance(reference, BoundPredictions):  # Bound already, as a report's is.
        return reference
    given = {name: value for name, value in options_with(source, options).items() if value is not None}
    reference_options = _only(given, _RUNNING_OPTIONS) | {"rule": predictions.rule}
    if not isinstance(reference, Predictions):
        try:
            table = opened(reference, given)
        except HasNamesError:  # The names are then for the source alone.
            del given["columns"]
            table = opened(reference, given)
        reference_options |= _only(given, _READING_OPTIONS)
        reference_options["where"] = _shared_conditions(predictions, table, given.get("where"))
        if not table.has(MARKER):
            reference_options |= _row_options(predictions, table, given)
            if with_costs:
                reference_options |= _only(given, COST_OPTIONS)
        reference_options |= _model_option(predictions, table, given)

    try:
        bound = bind(reference, reference_options, threshold=predictions.choice, needs_labels=False)
    except AbsentLabelError:
        if not predictions.has_label_column:
            raise
        reference_options["label"] = NO_LABEL_COLUMN
        bound = bind(reference, reference_options, threshold=predictions.choice, needs_labels=False)

    _check_same_scale(predictions, bound)
    if bound.stored or (predictions.stored and not isinstance(reference, Predictions)):
        _check_counted_alike(predictions, bound)
    with_reference_segments(bound, predictions)  # Refuses a missing segment before any row is read.
    return bound


def _only(options: Mapping[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    return {name: options[name] for name in names if options.get(name) is not None}


def _is_column(option: object, name: str) -> bool:
    """An option may be a Polars expression, for which == gives no answer."""
    return isinstance(option, str) and option == name


def _row_options(predictions: BoundPredictions, table: Table, given: Mapping[str, Any]) -> dict[str, Any]:
    """The options that name the reference's label, score and weight."""
    options = _only(given, _ROW_OPTIONS)
    if predictions.ranks_by_saving:
        options |= _only(given, ("rank", *COST_OPTIONS))
    stored = predictions.stored
    if stored is not None:
        if _is_column(options.get("label"), "label"):  # The default gives way to what was counted.
            del options["label"]
        options = _counted_columns(stored, table) | options
        if stored.positive and not predictions.many:
            options["positive"] = stored.positive
    elif predictions.many:
        options["classes"] = list(predictions.many.known.names)

    if _is_column(options.get("label"), NO_LABEL_COLUMN):
        del options["label"]
    if given.get("labels") is not None:
        label = parse_role(table, options.get("label", "label"), "--label", "class")
        if not all(map(table.has, label.needs())):
            options["labels"] = given["labels"]
    return options


def _counted_columns(stored: Description, table: Table) -> dict[str, Any]:
    """The columns that stored counts were made from, where this table has them too."""
    options = {}
    for option, columns in stored.columns.items():
        if option in _ROW_OPTIONS and all(_can_read(table, name) for name in columns):
            options[option] = columns if option in ("score", "predicted") else columns[0]
    return options


def _can_read(table: Table, name: str) -> bool:
    """Counts record a column's name, or an expression's text unless it was named with AS."""
    try:
        needs = parse_role(table, name, "--reference", "value").needs()
    except ArgumentError:
        return False
    return bool(needs) and all(map(table.has, needs))


def _model_option(predictions: BoundPredictions, table: Table, given: Mapping[str, Any]) -> dict[str, Any]:
    if given.get("model") == "":
        return {"model": ""}
    role = predictions.model_column
    if role is None or table.has(MARKER) or not all(map(table.has, role.needs())):
        return {}
    return {"model": role.typed if role.is_sql else role.name}


def _shared_conditions(predictions: BoundPredictions, table: Table, where: Columns | None) -> list[Any]:
    """The conditions of `--where` that are not on the time, and whose columns the reference has."""
    period = predictions.keys.period
    time_columns = {name.casefold() for name in period.role.needs()} if period and period.role else set()
    shared = []
    for condition in as_list(where):
        role = parse_role(predictions.table, condition, "--where", "value")
        is_time = [name.casefold() in time_columns for name in role.needs()]
        if all(map(table.has, role.needs())) and not any(is_time):
            shared.append(condition)
        elif not all(is_time):
            why = "is on the time too" if any(is_time) else f"names a column that {table.name} lacks"
            predictions.observer.warn(
                f"{spell_quoted('--where', role.name)} {why}, so it leaves no row of the reference out."
            )
    return shared


def _check_same_scale(source: BoundPredictions, reference: BoundPredictions) -> None:
    """The scores of both sides must mean the same."""
    applies = {
        "--top-class": (source.is_top_class, reference.is_top_class),
        "--classes": (source.many is not None, reference.many is not None),
        "--predicted": (source.hard, reference.hard),
        "--rank": (source.ranks_by_saving, reference.ranks_by_saving),
        "--recalibration": (bool(source.scale), bool(reference.scale)),
    }
    for option, (to_source, to_reference) in applies.items():
        if to_source != to_reference:
            one, other = ("the source", "the reference") if to_source else ("the reference", "the source")
            raise ArgumentError(
                f"{spell(option)} applies to {one}, and not to {other}. Count and read both alike."
            )
    if source.scale != reference.scale:
        raise ArgumentError(
            "The source and the reference went through different recalibrations. Use one for both."
        )


def _check_counted_alike(source: BoundPredictions, reference: BoundPredictions) -> None:
    """Stored counts were made with options of their own, which need not be those of the other side."""
    names: dict[str, tuple[str, str]] = {}
    if not source.wide and not reference.wide:
        names["scores"] = (source.scores[0].name, reference.scores[0].name)
    if all(side.has_label_column and side.label.name != NO_LABEL_COLUMN for side in (source, reference)):
        names["label"] = (source.label.name, reference.label.name)
        if source.many is None:
            names["positive class"] = (str(source.two_classes.positive), str(reference.two_classes.positive))
    if set(names.get("positive class", ())) == {"0", "1"}:
        raise ArgumentError(
            "The positive class of the source is the negative one of the reference. Count and read both with "
            f"the same {spell('--positive')}."
        )

    for what, (in_source, in_reference) in names.items():
        if in_source.casefold() != in_reference.casefold():
            source.observer.warn(
                f'{spell("--reference")} has the {what} "{in_reference}", and the source "{in_source}". '
                "Are they the same?"
            )
    if (source.weight is None) != (reference.weight is None) and reference.true_prevalence is None:
        one, other = ("The source", "the reference") if source.weight else ("The reference", "the source")
        source.observer.warn(
            f"{one} has weights, and {other} has none. If both are samples of one kind, their precision and "
            f"flag_rate will seem to differ: give {spell('--weight')} to both."
        )


def with_reference_segments(reference: BoundPredictions, predictions: BoundPredictions) -> BoundPredictions:
    """The reference by the predictions' segments. Bands have the predictions' edges, once those are known."""
    keys = predictions.keys
    segments = [key for key in keys.segments if key is not keys.period]
    return reference.with_segments([_key_in(reference, key) for key in segments])


def dated_reference(reference: BoundPredictions, period: Key) -> BoundPredictions | None:
    """Another source with the predictions' period as one more key. None if it has no such dates."""
    assert period.role is not None and period.every is not None
    with suppress(CutlineError):
        time = period.role.typed if period.role.is_sql else period.role.name
        key = period_key(reference.table, bind_role(reference.table, time, "--time", "time"), period.every)
        stored = reference.stored
        if stored is not None and stored.period and not stored.nests(stored.period, period.every):
            reference.observer.warn(
                f"{reference.table.name} was counted with {spell('--every', stored.cuts[stored.period])}, so "
                f"it cannot show how far ordinary periods of {period.every} differ, and these may raise "
                f"alerts. Count it with {spell('--every', period.every)}."
            )
        if key.dtype == period.dtype:
            return reference.with_segments([replace(key, name=period.name)])
    return None


def _key_in(reference: BoundPredictions, key: Key) -> Key:
    assert key.role is not None
    table = reference.table
    stored = reference.stored
    if stored is not None and key.name in stored.keys:
        has_other_edges = bool(key.edges) and str(list(key.edges or ())) != stored.cuts.get(key.name)
        if key.quantiles or has_other_edges:
            raise ArgumentError(f'{table.name} was not counted in these {spell("--bands")} of "{key.name}".')
        return plain_key(table, Role("--by", key.name, key.name, "key"))

    if lacking := [name for name in key.role.needs() if not table.has(name)]:
        raise ArgumentError(
            f"Each segment is compared with the same segment of {spell('--reference')}, and {table.name} "
            f'has no "{lacking[0]}". Give a reference that has it, or leave {spell(key.role.option)} out.'
        )
    role = checked_role(table, key.role.uncut)
    if key.quantiles or key.edges is not None:
        return banded(role, key.edges or ())
    return plain_key(table, role)
