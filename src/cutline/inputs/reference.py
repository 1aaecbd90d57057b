"""`--reference`: the rows that periods are set beside. They are some of the same table, or another one."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

import polars as pl

from cutline.columns import MARKER, NO_LABEL_COLUMN
from cutline.errors import ArgumentError
from cutline.expressions import Columns, as_list
from cutline.inputs.absent_labels import AbsentLabelError
from cutline.inputs.bound import BoundPredictions
from cutline.inputs.keys import Key, banded, plain_key
from cutline.inputs.opening import Input, bind
from cutline.inputs.predictions import Predictions, opened, options_with
from cutline.inputs.roles import bind_condition, checked_role, parse_role
from cutline.sources.files.formats import format_by_name
from cutline.sources.parts import Role, Table

Reference: TypeAlias = Input | Columns
_OF_READING = ("encoding", "decimal", "date_format", "storage_options", "missing", "cluster", "memory_limit")
_OF_ROWS = (
    "label",
    "positive",
    "score",
    "predicted",
    "classes",
    "top_class",
    "weight",
    "recalibration",
    "id",
)


def is_condition(asked: Reference) -> bool:
    """Anything that is a path, or is spelled like one, is a source."""
    items = asked if isinstance(asked, list | tuple) else [asked]
    return all(isinstance(item, pl.Expr) or (isinstance(item, str) and not _is_path(item)) for item in items)


def _is_path(text: str) -> bool:
    with suppress(OSError, RuntimeError):  # A long condition is too long for a file's name.
        if Path(text).expanduser().exists():
            return True
    is_glob = "*" in text and not any(sign in text.rpartition("/")[2] for sign in " =")
    is_spelled = "://" in text or text.endswith(("/", "\\")) or format_by_name(text) is not None
    return set(text).isdisjoint("'<>") and (is_spelled or is_glob)


def reference_condition(predictions: BoundPredictions, asked: Any) -> Role:
    try:
        condition = bind_condition(predictions.table, asked, "--reference")
    except ArgumentError as error:
        if all(isinstance(item, str) and set(item).isdisjoint("'<>= ") for item in as_list(asked)):
            raise ArgumentError(
                f"--reference names no file or folder, nor is it a condition. {error.args[0]}"
            ) from None
        raise
    if condition is None:
        raise ArgumentError(
            "--reference is empty. Give a condition such as \"day < '2025-02-01'\", or a source."
        )
    binding = predictions
    binding.check_stored(condition)
    roles = [*binding.score_columns, binding.weight, *(key.role for key in predictions.keys)]
    for role in roles if binding.stored is None else ():
        if role and not isinstance(role.source, str) and not binding.table.parts[0].is_row_by_row(role):
            raise ArgumentError(
                f'{role.option} "{role.name}" depends on all rows, and would mean something else in the '
                "reference. Put a number in place of the aggregate."
            )
    return condition


def reference_job(
    predictions: BoundPredictions, asked: Any, source: Input, options: Mapping[str, Any]
) -> BoundPredictions:
    """Another source, read as the job's own is. `Predictions` keep their own options. No segments yet."""
    given = options_with(source, options)
    shared = {name: given[name] for name in _OF_READING if given.get(name) is not None}
    if isinstance(asked, Predictions):
        own = {name: shared[name] for name in shared.keys() & {"cluster", "memory_limit"}}
    else:
        table = opened(asked, given)
        own = shared | {"where": _conditions(predictions, table, given.get("where"))}
        own |= {} if table.has(MARKER) else _row_options(predictions, table, given)
        own |= {"model": given["model"]} if given.get("model") == "" else _model(predictions, table)
    own["rule"] = predictions.rule
    try:
        found = bind(asked, own, needs_labels=False)
    except AbsentLabelError:
        if not predictions.has_label_column:
            raise
        found = bind(asked, own | {"label": NO_LABEL_COLUMN}, needs_labels=False)
    _check_alike(predictions, found)
    if found.stored or (predictions.stored and not isinstance(asked, Predictions)):
        for doubt in _doubts(predictions, found):
            predictions.observer.warn(doubt)
    with_reference_segments(found, predictions)
    return found


def _row_options(binding: BoundPredictions, table: Table, given: Mapping[str, Any]) -> dict[str, Any]:
    own = {name: given[name] for name in _OF_ROWS if given.get(name) is not None}
    if (stored := binding.stored) is not None:
        counted = {
            name: names
            for name, names in stored.columns.items()
            if name in _OF_ROWS and all(_can_read(table, own) for own in names)
        }
        own = {
            name: names if name in ("score", "predicted") else names[0] for name, names in counted.items()
        } | {
            name: value
            for name, value in own.items()
            if not (name == "label" and isinstance(value, str) and value == "label")
        }
        own |= {"positive": stored.positive} if stored.positive and not binding.many else {}
    elif binding.many:
        own["classes"] = list(binding.many.known.names)
    if isinstance(label := own.get("label", "label"), str) and label == NO_LABEL_COLUMN:
        del own["label"]
    if given.get("labels") is not None:
        needed = parse_role(table, own.get("label", "label"), "--label", "class").needs()
        own |= {} if all(map(table.has, needed)) else {"labels": given["labels"]}
    return own


def _can_read(table: Table, name: str) -> bool:
    """Counts record a column's name, or an expression's text unless it was named with AS."""
    try:
        needs = parse_role(table, name, "--reference", "value").needs()
    except ArgumentError:
        return False
    return bool(needs) and all(map(table.has, needs))


def _model(predictions: BoundPredictions, table: Table) -> dict[str, Any]:
    role = predictions.model_column
    if role is None or table.has(MARKER) or not all(map(table.has, role.needs())):
        return {}
    return {"model": role.typed if role.is_sql else role.name}


def _conditions(predictions: BoundPredictions, table: Table, where: Columns | None) -> list[Any]:
    """Those of `--where` that are not on the time, and whose columns the reference has."""
    assert predictions.keys.period is not None and predictions.keys.period.role is not None
    dated, kept = {name.casefold() for name in predictions.keys.period.role.needs()}, []
    for item in as_list(where):
        names = (role := parse_role(predictions.table, item, "--where", "value")).needs()
        is_dated = [name.casefold() in dated for name in names]
        if all(map(table.has, names)) and not any(is_dated):
            kept.append(item)
        elif not all(is_dated):
            why = "is on the time too" if any(is_dated) else f"names a column that {table.name} lacks"
            predictions.observer.warn(
                f'--where "{role.name}" {why}, so it leaves no row of the reference out.'
            )
    return kept


def _check_alike(own: BoundPredictions, other: BoundPredictions) -> None:
    """Their scores must mean the same."""
    facts = {
        "--top-class": [side.many is not None for side in (own, other)],
        "--predicted": [side.hard for side in (own, other)],
        "--recalibration": [bool(side.scale) for side in (own, other)],
    }
    for option, (ours, theirs) in facts.items():
        if ours != theirs:
            sides = ["the source", "the reference"][:: 1 if ours else -1]
            raise ArgumentError(
                f"{option} applies to {sides[0]}, and not to {sides[1]}. Count and read both alike."
            )
    if own.scale != other.scale:
        raise ArgumentError(
            "The source and the reference went through different recalibrations. Use one for both."
        )


def _doubts(own: BoundPredictions, other: BoundPredictions) -> Iterator[str]:
    """Counts were made with options of their own, which need not be those of the other side."""
    facts = {} if own.wide or other.wide else {"scores": [side.scores[0].name for side in (own, other)]}
    if all(side.has_label_column and side.label.name != NO_LABEL_COLUMN for side in (own, other)):
        facts["label"] = [side.label.name for side in (own, other)]
        if own.many is None:
            facts["positive class"] = [str(side.two_classes.positive) for side in (own, other)]
    if set(facts.get("positive class", ())) == {"0", "1"}:
        raise ArgumentError(
            "The positive class of the source is the negative one of the reference. Count and read both with "
            "the same --positive."
        )
    for what, (ours, theirs) in facts.items():
        if ours.casefold() != theirs.casefold():
            yield f'--reference has the {what} "{theirs}", and the source "{ours}". Are they the same?'
    if (own.weight is None) != (other.weight is None) and other.true_prevalence is None:
        sides = ["The source", "the reference"] if own.weight else ["The reference", "the source"]
        yield (
            f"{sides[0]} has weights, and {sides[1]} has none. If both are samples of one kind, their "
            "precision and flag_rate will seem to differ: give --weight to both."
        )


def with_reference_segments(reference: BoundPredictions, predictions: BoundPredictions) -> BoundPredictions:
    """The reference by the job's segments. Bands have the job's edges, once it knows them."""
    return reference.with_segments(
        [_key_in(reference, key) for key in predictions.keys.segments if key is not predictions.keys.period],
    )


def _key_in(binding: BoundPredictions, key: Key) -> Key:
    assert key.role is not None
    table, stored = binding.table, binding.stored
    if stored is not None and key.name in stored.keys:
        edges = str(list(key.edges)) if key.edges else None
        if key.quantiles or (edges and edges != stored.cuts.get(key.name)):
            raise ArgumentError(f'{table.name} was not counted in these --bands of "{key.name}".')
        return plain_key(table, Role("--by", key.name, key.name, "key"))
    if lacking := [name for name in key.role.needs() if not table.has(name)]:
        raise ArgumentError(
            f"Each segment is set beside the same segment of --reference, and {table.name} has no "
            f'"{lacking[0]}". Give a reference that has it, or leave {key.role.option} out.'
        )
    role = checked_role(table, key.role.uncut)
    return banded(role, key.edges or ()) if key.quantiles or key.edges is not None else plain_key(table, role)
